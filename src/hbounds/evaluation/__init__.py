"""A model's risks on a finite distribution, as intervals."""
