"""The class shares π of a training set, as a user gives them."""

from collections.abc import Sequence
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.core.validation import Magnitude, validate

_ROUNDING = 1e-12  # shares that miss a sum of 1 by less are kept as they are
_LISTED_CLASSES = 10


def read_priors(given: Any, classes: Sequence[str] = ()) -> tuple[float, ...]:
    """From a share or a count for each class: in a list, in an array, or as `900,90,10`.

    A dict or a series is matched by name to the `classes`, which by default are numbered from 0.
    """
    if given is None:
        return ()
    values: Any = given.split(",") if isinstance(given, str) else given
    if hasattr(values, "items"):
        values = _in_order(values, classes)
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple) or len(values) < 2:
        raise InputError("priors: give a share or a count for each class, as in 900,90,10")
    counts = [validate(Magnitude, value, f"priors[{index}]") for index, value in enumerate(values)]
    total = sum(counts)
    if abs(total - 1) < _ROUNDING:
        return tuple(counts)
    return tuple(count / total for count in counts)


def _in_order(named: Any, classes: Sequence[str]) -> list[Any]:
    by_name = {str(name): value for name, value in named.items()}
    order = classes or [str(index) for index in range(len(by_name))]
    if set(by_name) != set(order):
        raise InputError(
            f"priors: they are named {listed(by_name, _LISTED_CLASSES)}, but the classes are "
            f"{listed(order, _LISTED_CLASSES)}; give a list, in the order of the scores"
        )
    return [by_name[name] for name in order]
