"""Sizes past which a sweep is refused at once, instead of running out of memory or time."""

from dataclasses import dataclass

from hbounds.errors import InputError
from hbounds.settings import setting, whole


@dataclass(frozen=True)
class Limits:
    """The config's `limits`."""

    values: int = setting(
        whole(1),
        250_000_000,
        "rows × features after encoding, and rows × classes; CIFAR-10 has 184 million",
    )
    classes: int = setting(whole(2), 1000, "in a dataset")
    cells: int = setting(whole(1), 200_000, "in a sweep")
    parameters: int = setting(whole(1), 50_000_000, "of one `linear` or `relu` model")
    activations: int = setting(whole(1), 500_000_000, "`batch_size` × (features + units)")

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
        self.check("values", values, f"{rows:,} rows × {columns:,} columns are {values:,}", cure)

    def check_classes(self, classes: int, cure: str = "use fewer classes") -> None:
        self.check("classes", classes, f"there are {classes:,} classes", cure)
