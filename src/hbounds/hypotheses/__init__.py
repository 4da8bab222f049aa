"""Hypothesis sets, the balls of their norms, and stacks of their members."""
