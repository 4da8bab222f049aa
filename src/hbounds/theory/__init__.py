"""Minimal conditional risks, bounds and their conditions, witnesses, calibration."""
