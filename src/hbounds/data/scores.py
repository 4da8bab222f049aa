"""A model's scores and the labels to audit them against, from files or from memory."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbounds.data.columns.kinds import numbers_in
from hbounds.data.columns.labels import are_counts, distribution
from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.raw import numbered
from hbounds.data.readers.arrays import from_array
from hbounds.data.readers.detection import read_file
from hbounds.data.readers.table import Table, decimal_mark, from_frame
from hbounds.data.remarks import Remarks, listed
from hbounds.data.values import as_numbers, as_text
from hbounds.errors import InputError

# An audit has no config in which to raise a limit, and makes nothing larger than its inputs.
_UNLIMITED = Limits(values=2**53)


def read_with_classes(scores: Any, labels: Any) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Scores [n, c] and the label distribution p [n, c], in float64, and the classes' names.

    Each argument is a path, an array, a tensor or a DataFrame. Labels are class indices from 0,
    the names of the score columns, or a column of probabilities or of votes for each class.
    """
    scored = _table(scores, "scores")
    if len(scored.columns) < 2:
        raise InputError(
            f"{scored.origin} has one column; give a score for each class, "
            "such as (0, s) for a binary model's logit s"
        )
    matrix = _matrix(scored)
    if len(missing := np.flatnonzero(np.isnan(matrix).any(axis=1))):
        raise InputError(f"{scored.place(missing[0])}: a score is missing or NaN; fill it in")
    labelled = _with_rows(len(matrix), _table(labels, "labels"), labels, scored)
    if len(labelled.columns) == 1:
        p = np.zeros_like(matrix)
        p[np.arange(len(p)), _indices(labelled, scored)] = 1
        return matrix, p, scored.columns
    weights = _matrix(ordered := _by_class(labelled, scored))
    classes = (scored if scored.named else ordered).columns
    return matrix, distribution(weights, are_counts(weights), labelled.place), classes


def _table(given: Any, role: str, header: bool | None = None) -> Table:
    if isinstance(given, str | os.PathLike):
        if not Path(given).is_file():
            raise InputError(f"{role}: {given} is not a file; check the path")
        table = read_file(os.fspath(given), DatasetSpec(header=header), _UNLIMITED, Remarks())[0]
        if table.labels:
            raise InputError(f"{given} holds several arrays; save the {role} alone, as .npy")
    elif isinstance(given, pd.DataFrame | pd.Series):
        table = from_frame(pd.DataFrame(given), role)
    else:
        table = from_array(_array(given, role), role, _UNLIMITED)
    if table.frame.empty:
        raise InputError(f"{table.origin} has no rows; give one for each point")
    if table.columns[0] == "Unnamed: 0" and len(table.columns) > 1:  # pandas' or R's row names
        table = replace(table, frame=table.frame.iloc[:, 1:])
    return replace(table, named=table.columns != numbered(len(table.columns)))


def _array(given: Any, role: str) -> np.ndarray:
    if hasattr(given, "detach"):  # a tensor may be on a GPU, or of a type that NumPy lacks
        given = given.detach().cpu().double()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{role}: the rows differ in length; give an array") from None
    if array.ndim > 2:
        raise InputError(f"{role}: the shape is {array.shape}; give an array [rows, classes]")
    return array


def _matrix(table: Table) -> np.ndarray:
    decimal = decimal_mark(table, list(table.columns))
    cure = "keep only a column of numbers for each class"
    return np.column_stack([numbers_in(table, name, decimal, cure) for name in table.columns])


def _with_rows(rows: int, labelled: Table, given: Any, scored: Table) -> Table:
    """The labels, with one row for each row of scores.

    A first line of class names or of 0, 1, … reads as a header or as data; the count settles it.
    """
    if labelled.unit == "line" and abs(len(labelled.frame) - rows) == 1:
        top = tuple(as_text(_table(given, "labels", header=False).frame.iloc[0]))
        if len(labelled.frame) > rows and top == numbered(len(top)) and len(top) > 1:
            labelled = _table(given, "labels", header=True)
        elif len(labelled.frame) < rows and set(top) <= set(scored.columns):
            labelled = _table(given, "labels", header=False)
    if len(labelled.frame) != rows:
        raise InputError(
            f"{scored.origin} has {rows:,} rows, but {labelled.origin} has "
            f"{len(labelled.frame):,}; give one row of each for every point, "
            "and name a header's columns with words"
        )
    return labelled


def _indices(labelled: Table, scored: Table) -> np.ndarray:
    text = as_text(labelled.frame.iloc[:, 0]).fillna("")
    by_name = pd.Index(scored.columns).get_indexer(text)
    if (by_name >= 0).all():
        return by_name
    classes = len(scored.columns)
    numbers, _ = as_numbers(text, ".")
    valid = np.isin(numbers, np.arange(classes))
    if valid.all():
        return numbers.astype(int)
    row = int((by_name < 0 if (by_name >= 0).sum() > valid.sum() else ~valid).argmax())
    names = f", or the names {listed(scored.columns)}" if scored.named else ""
    if not scored.named and np.isnan(numbers[row]):
        names = ", or head the score columns with the class names"
    raise InputError(
        f"{labelled.place(row)}: {text.iloc[row]!r} is not a class; "
        f"use indices from 0 to {classes - 1}{names}"
    )


def _by_class(labelled: Table, scored: Table) -> Table:
    """Soft labels in the order of the score columns: by name if they share any, else as given."""
    if len(labelled.columns) != len(scored.columns):
        raise InputError(
            f"{scored.origin} has {len(scored.columns)} columns, but {labelled.origin} has "
            f"{len(labelled.columns)}; give one column of labels, or one for each class"
        )
    shared = set(labelled.columns) & set(scored.columns)
    if not (labelled.named and scored.named and shared):
        return labelled
    if len(shared) < len(scored.columns):
        raise InputError(
            f"{scored.origin} has the classes {listed(scored.columns)}, but {labelled.origin} has "
            f"{listed(labelled.columns)}; name them alike"
        )
    return replace(labelled, frame=labelled.frame[list(scored.columns)])
