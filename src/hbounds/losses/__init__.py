"""Surrogate losses. They use tensor methods alone, so that planning never imports PyTorch."""
