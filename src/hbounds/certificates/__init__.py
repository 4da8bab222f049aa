"""What can be proved of a model over a ball: the upper ends of its robust risks."""
