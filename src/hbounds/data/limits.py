"""Sizes past which a sweep is refused at once, instead of running out of memory or time."""

from dataclasses import dataclass

from hbounds.core.errors import InputError
from hbounds.core.settings import key, whole


@dataclass(frozen=True)
class Limits:
    """The config's `limits`."""

    values: int = key(whole(1), "rows × encoded features, and rows × classes", 250_000_000)
    classes: int = key(whole(2), "in a dataset", 1000)
    cells: int = key(whole(1), "in a sweep", 200_000)
    parameters: int = key(whole(1), "of one `linear` or `relu` model", 50_000_000)
    activations: int = key(whole(1), "`batch_size` × (features + units)", 500_000_000)
    trial_seconds: int = key(whole(1), "for the trial of your own losses and networks", 600)

    def check(self, name: str, amount: int, what: str, cure: str) -> None:
        """Refuse an `amount` past the limit `name`. `what` says what was counted."""
        limit = getattr(self, name)
        if amount > limit:
            raise InputError(
                f"{what}, past the limit of {limit:,} {name}; {cure}, "
                f"or raise it with `limits: {{{name}: {amount}}}`"
            )

    def check_values(self, rows: int, columns: int, cure: str = "use less data") -> None:
        if (values := rows * columns) > self.values:
            what = f"{rows:,} rows × {columns:,} columns are {values:,}"
            self.check("values", values, what, cure)

    def check_classes(self, classes: int, cure: str = "use fewer classes") -> None:
        self.check("classes", classes, f"there are {classes:,} classes", cure)


UNLIMITED = Limits(values=2**53)
