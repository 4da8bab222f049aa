"""Sizes past which a sweep is refused at once, instead of running out of memory or time."""

from dataclasses import dataclass
from typing import Annotated

from hbounds.core.errors import InputError
from hbounds.core.settings import Stage, key
from hbounds.core.validation import Count, whole


@dataclass(frozen=True)
class Limits:
    """The config's `limits`. It enters no stored id, so a key here must change no result."""

    values: Count = key(
        250_000_000, "rows × encoded features, and rows × classes", enters=Stage.NONE
    )
    classes: Annotated[int, whole(2)] = key(1000, "classes in a dataset", enters=Stage.NONE)
    cells: Count = key(200_000, "cells in a sweep", enters=Stage.NONE)
    parameters: Count = key(
        50_000_000, "parameters of one `linear` or `relu` model", enters=Stage.NONE
    )
    activations: Count = key(500_000_000, "`batch_size` × (features + units)", enters=Stage.NONE)
    trial_seconds: Count = key(
        600, "time for the trial of your own losses and networks", enters=Stage.NONE
    )

    def check(self, name: str, amount: int, what: str, cure: str) -> None:
        """Refuse an `amount` past the limit `name`. `what` says what was counted."""
        limit = getattr(self, name)
        if amount > limit:
            raise InputError(
                f"{what}, past the limit of {limit:,} {name}; {cure}, "
                f"or raise it with `limits: {{{name}: {amount}}}`"
            )

    def check_values(self, rows: int, columns: int, cure: str = "use less data") -> None:
        values = rows * columns
        if values > self.values:  # readers call this for each row, so the text is made only here
            what = f"{rows:,} rows × {columns:,} columns are {values:,}"
            self.check("values", values, what, cure)

    def check_classes(self, classes: int, cure: str = "use fewer classes") -> None:
        self.check("classes", classes, f"there are {classes:,} classes", cure)


UNLIMITED = Limits(values=2**53)
