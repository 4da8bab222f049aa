"""Generators, bundled sets and files, turned into points with p(y|x)."""
