"""The target losses, by which a model is judged."""
