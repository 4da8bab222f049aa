"""R*, the least risk in a set: members that bound it from above, and certificates from below."""
