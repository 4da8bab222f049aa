"""What all other folders use: errors, intervals, files, settings and a user's frozen code."""
