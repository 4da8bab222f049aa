"""Labelled rows to scaled points: split, encoded and relabelled."""
