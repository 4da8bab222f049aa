"""The tables of numbers, from the store."""
