"""The error of each loss at each value of a number that varies."""

from functools import partial
from typing import Any

import pandas as pd

from hbounds.core.settings import short
from hbounds.reporting.paper.blocks import Block, BlockTable, DisplayColumn
from hbounds.reporting.prose.wording import target_risk
from hbounds.reporting.varied import VariedNumber

_LEAST = "*"
_ATTACKED = "≈"

ByValue = dict[float, Any]  # one line's rows of `VariedNumber.errors`


def varied_table(number: VariedNumber) -> BlockTable:
    """It marks the best loss at each value, or for a loss's own number, the best value."""
    errors = number.errors
    rivals = "line" if number.column == "loss" else "value"
    is_least = errors["mean"] == errors.groupby(["setting", rivals])["mean"].transform("min")
    errors = errors.assign(is_least=is_least)

    columns = [DisplayColumn(number.compared.capitalize(), "", _line)]
    for value in sorted(errors.value.unique()):
        text = partial(_error, value)
        columns.append(DisplayColumn(short(float(value)), "", text, number.key, flush_right=True))
    blocks = []
    for setting, of_setting in errors.groupby("setting", sort=False):
        lines = [_by_value(rows) for _, rows in of_setting.groupby("line", sort=False)]
        blocks.append(Block.of(setting, lines, columns))

    caption = f"{number.quantity.capitalize()} on the evaluation points, against {number.title}."
    if errors["std"].count():
        caption += " Each is a mean ± the standard deviation over the seeds."
    notes = f"{_LEAST} The least in its {'row' if number.column == 'loss' else 'column'}."
    if errors.attacked.any():
        notes += f" {_ATTACKED} Found by attacks alone."
    return BlockTable(f"error_against-{number.name}", caption, columns, blocks, notes)


def _by_value(rows: pd.DataFrame) -> ByValue:
    return {row.value: row for row in rows.itertuples()}


def _line(rows: ByValue) -> str:
    return next(iter(rows.values())).line


def _error(value: float, rows: ByValue) -> str:
    if value not in rows:
        return ""
    row = rows[value]
    spread = f" ± {target_risk(row, row.std)}" if pd.notna(row.std) else ""
    least = _LEAST if row.is_least else ""
    attacked = _ATTACKED if row.attacked else ""
    return least + attacked + target_risk(row, row.mean) + spread
