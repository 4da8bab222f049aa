"""The target losses, by which a model is judged.

`base.py` has the mathematics, and `spec.py` what a config says. Each target is one file beside
them, such as `abstain.py`, which `catalog.py` finds by itself.
"""
