"""Snakemake, SLURM and the machine."""
