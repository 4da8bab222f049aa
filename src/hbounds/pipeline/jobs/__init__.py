"""What one scheduled job does: train, evaluate, store."""
