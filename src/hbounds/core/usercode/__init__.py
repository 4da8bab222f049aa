"""A user's own Python: frozen, identified and run."""
