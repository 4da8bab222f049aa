"""Surrogate losses, and their minimal conditional risk C*.

Planning builds losses but must not import PyTorch. So the files that define them use tensor
methods, and import `torch` or a solver only inside the function that needs it.
"""
