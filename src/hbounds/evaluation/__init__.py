"""A model's risks on a finite distribution, as intervals.

`measure.py` is the entry. It takes a stack and a `Distribution`, and returns the typed values of
`results.py`. The budgets are the config's keys, in `settings.py`.
"""
