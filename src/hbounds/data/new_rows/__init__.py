"""Rows to predict, from a file or from Python, given the meaning that the training rows had."""
