"""A model's scores and the labels to audit them against, from files or from memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under
from hbounds.data.columns.kinds import numbers_in
from hbounds.data.columns.labels import are_counts, distribution
from hbounds.data.dataset import Points
from hbounds.data.limits import UNLIMITED
from hbounds.data.lookup import find
from hbounds.data.raw import numbered
from hbounds.data.readers.arrays import from_array
from hbounds.data.readers.detection import read_file
from hbounds.data.readers.table import Table, decimal_mark, from_frame
from hbounds.data.remarks import Remarks, listed
from hbounds.data.spec import DatasetSpec
from hbounds.data.targets import TargetSpec
from hbounds.data.values import as_numbers, as_text

# An audit has no config in which to raise a limit, and makes nothing larger than its inputs.


def read_target(given: Any) -> tuple[TargetSpec, list[Any]]:
    """With its experts as they were given: each a column of the labels, a file or an array."""
    deferral = given.get("defer") if isinstance(given, Mapping) else None
    if not isinstance(deferral, Mapping) or (experts := deferral.get("expert")) is None:
        return TargetSpec.read(given), []
    if getattr(experts, "ndim", 1) == 2:
        experts = [column for _, column in _table(experts, "expert").frame.items()]
    experts = list(experts) if isinstance(experts, list | tuple) else [experts]
    names = [
        getattr(e, "name", None) or f"expert {i}" if np.ndim(e) else e
        for i, e in enumerate(experts)
    ]
    if len(set(names)) < len(names):
        raise InputError("defer: an expert is listed twice; give a list of answers as an array")
    return TargetSpec.read({**given, "defer": {**deferral, "expert": names}}), experts


def read_with_classes(
    scores: Any, labels: Any, actions: Sequence[str] = (), experts: Sequence[Any] = ()
) -> tuple[np.ndarray, Points, tuple[str, ...]]:
    """Scores in float64, the labels and answers as points without features, and the classes.

    Each argument is a path, an array, a tensor or a DataFrame. Labels are class indices from 0,
    the names of the score columns, or a column of probabilities or of votes for each class. The
    scores of the further `actions` come last, or are named for them.
    """
    scored = _table(scores, "scores")
    if scored.named and set(actions) <= set(scored.columns):
        order = [*(name for name in scored.columns if name not in actions), *actions]
        scored = replace(scored, frame=scored.frame[order])
    if actions and len(scored.columns) < 2 + len(actions):
        raise InputError(
            f"{scored.origin} has {len(scored.columns)} columns; give a score for each class, and "
            f"then for {listed(actions)}"
        )
    if len(scored.columns) < 2:
        raise InputError(
            f"{scored.origin} has one column; give a score for each class, "
            "such as (0, s) for a binary model's logit s"
        )
    matrix = _matrix(scored)
    if len(missing := np.flatnonzero(np.isnan(matrix).any(axis=1))):
        raise InputError(f"{scored.place(missing[0])}: a score is missing or NaN; fill it in")
    scored = replace(scored, frame=scored.frame.iloc[:, : len(scored.columns) - len(actions)])
    if actions:
        scored = replace(scored, origin=f"{scored.origin}, without the last {len(actions)},")
    whole = _with_rows(len(matrix), _table(labels, "labels"), labels, scored)
    answers = [_answers(expert, whole, scored) for expert in experts]
    others = [name for name in whole.columns if name not in {name for name, _ in answers}]
    labelled, classes = replace(whole, frame=whole.frame[others]), scored.columns
    if len(others) == 1:
        p = np.zeros(scored.frame.shape)
        p[np.arange(len(p)), _indices(labelled, scored)] = 1
    else:
        weights = _matrix(ordered := _by_class(labelled, scored))
        classes = (scored if scored.named else ordered).columns
        p = distribution(weights, are_counts(weights), labelled.place)
    named = replace(scored, frame=scored.frame.set_axis(classes, axis=1))
    with under("target: defer: expert"):
        said = (
            np.column_stack([_indices(table, named) for _, table in answers]) if experts else None
        )
    return matrix, Points(p[:, :0], p, answers=said), classes


def _answers(expert: Any, labelled: Table, scored: Table) -> tuple[str, Table]:
    """Its column's name if it is among the labels, and its answers."""
    with under("target: defer: expert"):
        if not np.ndim(expert) and (expert in labelled.columns or not Path(str(expert)).is_file()):
            if len(labelled.columns) < 2:
                raise InputError(f"{expert} is neither a file nor a further column of the labels")
            with under("no such file"):
                (name,) = find("in the labels", [expert], labelled.columns)
            return name, replace(labelled, frame=labelled.frame[[name]])
        table = _with_rows(len(scored.frame), _table(expert, "expert"), expert, scored)
        if len(table.columns) > 1:
            raise InputError(f"{table.origin} has several columns; give one answer for each row")
        return "", table


def _table(given: Any, role: str, header: bool | None = None) -> Table:
    if isinstance(given, str | os.PathLike):
        if not Path(given).is_file():
            raise InputError(f"{role}: {given} is not a file; check the path")
        table = read_file(os.fspath(given), DatasetSpec(header=header), UNLIMITED, Remarks())[0]
        if table.labels:
            raise InputError(f"{given} holds several arrays; save the {role} alone, as .npy")
    elif isinstance(given, pd.DataFrame | pd.Series):
        table = from_frame(pd.DataFrame(given), role)
    else:
        table = from_array(_array(given, role), role, UNLIMITED)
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
    fault = f"{text.iloc[row]!r} is not a class" if text.iloc[row] else "the class is missing"
    raise InputError(f"{labelled.place(row)}: {fault}; use indices from 0 to {classes - 1}{names}")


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
