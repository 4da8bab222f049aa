"""The class shares π of a training set, as a user gives them."""

from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.validation import Magnitude, validate

_ROUNDING = 1e-12  # shares that miss a sum of 1 by less are kept as they are


def read_priors(given: Any) -> tuple[float, ...]:
    """From a share or a count for each class: in a list, in an array, or as `900,90,10`."""
    if given is None:
        return ()
    values: Any = given.split(",") if isinstance(given, str) else given
    if hasattr(values, "to_dict"):  # `value_counts` would give the commonest class first
        values = values.sort_index()
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple) or len(values) < 2:
        raise InputError("priors: give a share or a count for each class, as in 900,90,10")
    counts = [validate(Magnitude, value, f"priors[{index}]") for index, value in enumerate(values)]
    total = sum(counts)
    if abs(total - 1) < _ROUNDING:
        return tuple(counts)
    return tuple(count / total for count in counts)
