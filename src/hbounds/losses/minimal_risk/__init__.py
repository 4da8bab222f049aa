"""How each loss finds its C*. Imported on first use, since it needs PyTorch."""
