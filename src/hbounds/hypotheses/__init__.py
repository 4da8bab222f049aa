"""Hypothesis sets, and stacks of their members."""
