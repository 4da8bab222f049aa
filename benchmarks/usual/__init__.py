"""The baseline: a plain PyTorch loop for each model, a library's PGD, and MLflow calls."""
