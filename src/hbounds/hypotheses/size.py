"""How large one member of a set is. The planner reads this without PyTorch."""

from typing import NamedTuple


class Size(NamedTuple):
    """What one member costs in time and memory."""

    products: int  # the multiplications for one row's scores
    width: int  # the values that are kept for one row's gradient
    parameters: int  # the member's own values
