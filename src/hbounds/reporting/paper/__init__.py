"""Tables for reading and for a paper, in each format."""
