"""One training loop for a whole stack of models."""
