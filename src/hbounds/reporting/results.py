"""A sweep's tables as data frames."""

from pathlib import Path

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.store.records import Store


class Results(dict[str, pd.DataFrame]):
    """Tables by name: `results["cells"]`, or `results.cells`."""

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise AttributeError(f"no table {name!r}; there are {', '.join(self)}")
        return self[name]


def load_results(path: str | Path) -> Results:
    """The tables of a sweep's folder, such as `results/demo`, with names exactly as configured."""
    Store(Path(path))  # refuses a format from a later release
    files = sorted((Path(path) / "tables" / "parquet").glob("*.parquet"))
    if not files:
        raise InputError(f"{path} has no tables; give <output>/<name>, after `hbounds run`")
    return Results({file.stem: pd.read_parquet(file) for file in files})
