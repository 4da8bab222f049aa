"""A target as a config names it, before the data's classes are known.

To add a target, put a subclass of `TargetSpec` in a file of this folder. It needs a `name` and
`build`; if it takes a value, also `form`, `value_type` and `read`. `abstain.py` is a short example.
Then run `python -m hbounds.config.schema`, which rewrites the schema and `config/README.md`. A
config names it under a dataset: `datasets: {mine: {source: iris, target: {abstain: 0.2}}}`.
"""

import ast
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

from hbounds.core.errors import InputError, under
from hbounds.core.files import digest
from hbounds.core.validation import Range
from hbounds.targets.base import Target

# These are settled, and keep their stored results when their files are edited. The id of any other
# target holds its file's code, so that an edit to its costs retrains its cells.
_SETTLED = ("zero_one", "balanced", "weights", "costs", "abstain", "defer", "top_k")

# From the path of a file, as the user gave it, to a data frame of its table.
TableReader = Callable[[str | os.PathLike[str]], Any]

Cost = Annotated[
    float, Range("is negative or out of range; use 0, or 1e-6 to 1e6", ge=1e-6, le=1e6, also=(0,))
]
Fee = Annotated[float, Range("is out of range; an error costs 1, so use 0 to 1", ge=0, le=1)]


@dataclass(frozen=True)
class Labels:
    """What a target is built for: the classes, and the label distributions p of some points.

    The `classes` are in the order of a model's scores. A file's are sorted, unless the dataset
    has a `class_order`: low, medium and high come as high, low, medium.

    Where the points are one fold of several, `repeats` says how often each class counts.
    """

    classes: Sequence[str]
    p: np.ndarray
    repeats: Sequence[float] = ()


@dataclass(frozen=True)
class TargetSpec:
    """All that the user chose is in `values`, and in `classes` where they go by name.

    These two and the `name` are stored, and enter a model's id. They hold numbers, texts and tuples
    of them, and a subclass adds no field. The defaults below are those of a cost matrix.
    """

    classes: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()

    name: ClassVar[str]  # in a config, and in the tables' column `target`
    form: ClassVar[str] = ""  # of its value, as messages show it; without one it is a bare name
    value_type: ClassVar[Any] = Any  # what that value is checked against

    quantity: ClassVar[str] = "mean cost"  # what the report calls its risk
    is_rate: ClassVar[bool] = False  # the risk is a share of the rows, and is shown in percent
    weighs: ClassVar[bool] = True  # a loss's weighted form differs from its plain one
    is_zero_one: ClassVar[bool] = False
    ignores_class_shares: ClassVar[bool] = False  # its risk is the same whatever they are
    # An adversary is priced as if it turned a decision into the dearest one. That is the truth
    # only where all wrong decisions cost the same, so a target must say that it is.
    allows_adversary: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if added := set(vars(cls).get("__annotations__", ())) - set(TargetSpec.__annotations__):
            raise TypeError(f"{cls.__name__} adds {sorted(added)}, which no id holds; use `values`")

    @classmethod
    def read(cls, value: Any, read_table: TableReader) -> dict[str, "TargetSpec"]:
        """From the checked `value`, a target for each point of its axis, under a label like `k=5`.

        The label is `word=value`, and ends the dataset's name if there are several targets.
        """
        if cls.form:
            raise NotImplementedError(f"{cls.__name__} takes a value, and so needs `read`")
        return {"": cls()}

    @classmethod
    def without_data(cls, value: Any) -> Any:
        """The value as `hbounds check` reads it, which has no dataset."""
        return value

    def build(self, labels: Labels) -> Target:
        """Usually `Target.of_costs`, from a matrix with a row for each of the classes."""
        raise NotImplementedError

    @property
    def actions(self) -> tuple[str, ...]:
        """Those past the labels, each of which has a score."""
        return ()

    @property
    def experts(self) -> tuple[str | int, ...]:
        """The data's columns that hold experts' answers."""
        return ()

    @property
    def picks(self) -> int:
        """How many of the highest scores make a decision."""
        return 1

    @property
    def fee(self) -> float | None:
        """What handing a row over costs, where a model may do that."""
        return None

    def obstacle(self, gamma: float) -> str:
        """Why a cell at this γ cannot run, or nothing."""
        if not gamma or self.allows_adversary:
            return ""
        return f"the target `{self.name}` has no bound under an adversary; use γ = 0"

    def identity(self) -> tuple[Any, ...]:
        """Its part in the ids of stored records."""
        chosen = (self.name, self.classes, self.values)
        if self.name in _SETTLED:
            return chosen
        return (*chosen, _code_in(inspect.getfile(type(self))))

    def on(self, classes: Sequence[str], p: np.ndarray, repeats: Sequence[float] = ()) -> Target:
        """The target for these classes, and for points with the label distributions p."""
        with under(f"target: {self.name}"):
            for action in self.actions:
                if action in classes:
                    raise InputError(f"{action!r} is both a class and an action; rename one")
            target = self.build(Labels(classes, p, repeats))
            if target.costs is not None and not target.balances_classes:
                self._check_costs(target.costs)
        return target

    def _check_costs(self, costs: np.ndarray) -> None:
        if not np.ptp(costs, axis=1).any():
            raise InputError("every prediction costs the same; make some errors cost more")
        below_dearest = (costs < costs.max(1, keepdims=True)).sum(1)
        if self.allows_adversary and (below_dearest > 1).any():
            raise TypeError(
                f"{type(self).__name__} allows an adversary, but its wrong decisions differ in cost"
            )


@cache
def _code_in(file: str) -> str:
    """A digest of a source file, without its comments and its layout."""
    source = Path(file).read_text(encoding="utf-8")
    return digest(ast.unparse(ast.parse(source)))
