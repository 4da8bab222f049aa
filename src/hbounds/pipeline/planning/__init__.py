"""From cells to jobs, with every check that can precede training."""
