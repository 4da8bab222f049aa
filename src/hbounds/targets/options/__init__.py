"""The options that each way of deciding has in the distribution bound. This needs PyTorch."""
