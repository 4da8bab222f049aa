"""A table's columns, given their roles and kinds."""
