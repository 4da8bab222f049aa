"""Perturbation sets, attacks and certificates."""
