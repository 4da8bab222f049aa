"""From cells to finished jobs, on one machine or on SLURM. It holds no mathematics."""
