"""A sweep's folder: its records, its plan, and who may write to it."""
