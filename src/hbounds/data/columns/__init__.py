"""Giving a table's columns their meaning.

`interpret.py` assigns each its role. `labels.py` reads the labels, `kinds.py` tells numbers from
categories, and `identifiers.py` finds the ids that could give the label away.
"""
