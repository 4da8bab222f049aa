"""The tables of numbers. Each file declares its table's columns; `catalog.py` lists the tables."""
