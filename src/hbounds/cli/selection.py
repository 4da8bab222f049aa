"""Telling a user who names a cell that `select` chose another."""

from pathlib import Path

import pandas as pd

from hbounds.core.errors import note


def note_if_rejected(results: Path, cell_id: str) -> None:
    """By the sweep's latest tables, since the choice is made when they are built."""
    table = results / "tables" / "parquet" / "cells.parquet"
    if not table.exists():
        return
    for cell in pd.read_parquet(table, filters=[("cell_id", "==", cell_id)]).to_dict("records")[:1]:
        if cell.get("selected") is False:
            note(
                f"cell {cell_id} is a candidate that `select` rejected in favour of "
                f"{cell['chosen']}; take one that is `selected` in cells.csv"
            )
