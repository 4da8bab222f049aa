"""Risks as intervals, best-in-class risks and verdicts."""
