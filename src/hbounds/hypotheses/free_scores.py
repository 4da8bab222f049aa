"""Members of the set of all functions, each a table of scores at the evaluation points."""

from typing import Any

import torch
from torch import Tensor

from hbounds.core.errors import InputError
from hbounds.hypotheses.stack import Constraint, Geometry, Stack


class TableStack(Stack):
    """Its one parameter is `table`, [cells, n, c]. Its only input is all n points, in order."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        # No noise, so that identical points keep identical scores.
        table = torch.zeros(geometry.rows, geometry.classes, dtype=torch.float64, device="cpu")
        return {"table": table}

    @classmethod
    def default_rate(cls, hypothesis: Any, geometry: Geometry) -> float:
        return 0.1

    def scores(self, x: Tensor) -> Tensor:
        table = self.parameters["table"]
        if x.shape[1] != table.shape[1]:
            raise InputError(
                "a model of kind `all` has scores at its evaluation points alone; "
                "use another kind to score new rows"
            )
        return table

    def constraints(self) -> dict[str, Constraint]:
        """None that a risk can feel: a zero-sum loss centres the scores itself."""
        return {}

    def project_(self) -> None:
        for table, zero_sum in zip(self.parameters["table"], self.zero_sum, strict=True):
            if zero_sum:
                table.sub_(table.mean(-1, keepdim=True))
