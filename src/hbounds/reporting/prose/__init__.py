"""Numbers, names and findings as a reader sees them."""
