"""How large one member of a set is, which the planner reads without PyTorch."""

from typing import NamedTuple


class Size(NamedTuple):
    """Its multiplications and the values that it keeps for a row, and its own values."""

    products: int
    width: int
    parameters: int
