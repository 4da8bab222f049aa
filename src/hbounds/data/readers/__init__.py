"""Files and downloads, each read into a plain table."""
