"""A model's scores and the labels to audit them against, from files or from memory.

A config's limits on a file's size do not apply: an audit has no config in which to raise them, and
reading makes nothing larger than the inputs.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under
from hbounds.core.listing import listed
from hbounds.data.columns.kinds import read_numbers
from hbounds.data.columns.labels import are_counts, normalized
from hbounds.data.cost_file import table_reader
from hbounds.data.dataset import Points
from hbounds.data.limits import UNLIMITED
from hbounds.data.lookup import find_columns
from hbounds.data.raw import numbered
from hbounds.data.readers.arrays import from_array
from hbounds.data.readers.detection import read_file
from hbounds.data.readers.table import Table, decimal_mark, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import as_numbers, as_text
from hbounds.targets import catalog
from hbounds.targets.spec import TargetSpec

_EXPERT_KEY = "target: defer: expert"


def read_target(given: Any) -> tuple[TargetSpec, list[Any]]:
    """The target, and its experts as they were given.

    Each is a column of the labels, a file or an array. The target knows them only by a name.
    """
    deferral = given.get("defer") if isinstance(given, Mapping) else None
    if not isinstance(deferral, Mapping) or deferral.get("expert") is None:
        return catalog.read_target(given, table_reader()), []
    experts = _list_of_experts(deferral["expert"])
    names = [_expert_name(expert, index) for index, expert in enumerate(experts)]
    if len(set(names)) < len(names):
        raise InputError("defer: an expert is listed twice; give a list of answers as an array")
    by_name = {**given, "defer": {**deferral, "expert": names}}
    return catalog.read_target(by_name, table_reader()), experts


def _list_of_experts(given: Any) -> list[Any]:
    if getattr(given, "ndim", 1) == 2:  # a column for each expert
        return [column for _, column in _as_table(given, "expert").frame.items()]
    if isinstance(given, list | tuple):
        return list(given)
    return [given]


def _expert_name(expert: Any, index: int) -> Any:
    if np.ndim(expert) == 0:  # a column's name or index, or a path
        return expert
    return getattr(expert, "name", None) or f"expert {index}"


def read_scores_and_labels(
    scores: Any, labels: Any, actions: Sequence[str] = (), experts: Sequence[Any] = ()
) -> tuple[np.ndarray, Points, tuple[str, ...]]:
    """The scores [n, c + actions], the labels as points without features, and the class names.

    `scores` and `labels` are each a path, an array, a tensor or a data frame. Labels are class
    indices from 0, the names of the score columns, or a column of probabilities or of votes for
    each class. The scores of the further `actions` come last, or are named for them. `experts` are
    as `read_target` gives them.
    """
    matrix, class_scores = _read_scores(scores, actions)
    label_table = _read_one_row_each(labels, "labels", class_scores)
    with under(_EXPERT_KEY):
        answer_columns = [_answer_column(expert, label_table) for expert in experts]
        answer_tables = [
            _read_answers(expert, class_scores) if column is None else label_table.select([column])
            for expert, column in zip(experts, answer_columns, strict=True)
        ]
    label_table = label_table.select(
        name for name in label_table.columns if name not in answer_columns
    )
    p, classes = _label_distribution(label_table, class_scores)

    answers = None
    if experts:
        by_class = replace(class_scores, frame=class_scores.frame.set_axis(classes, axis="columns"))
        with under(_EXPERT_KEY):
            answers = np.column_stack([_class_indices(table, by_class) for table in answer_tables])
    no_features = np.empty((len(p), 0))
    return matrix, Points(no_features, p, answers=answers), classes


def _read_scores(given: Any, actions: Sequence[str]) -> tuple[np.ndarray, Table]:
    """All the scores in float64, with the actions' last, and the table of the classes' alone."""
    table = _as_table(given, "scores")
    if table.has_names and set(actions) <= set(table.columns):
        class_columns = [name for name in table.columns if name not in actions]
        table = table.select([*class_columns, *actions])
    class_count = len(table.columns) - len(actions)
    if class_count < 2 and actions:
        raise InputError(
            f"{table.origin} has {len(table.columns)} columns; give a score for each class, and "
            f"then for {listed(actions)}"
        )
    if class_count < 2:
        raise InputError(
            f"{table.origin} has one column; give a score for each class, "
            "such as (0, s) for a binary model's logit s"
        )
    matrix = _as_matrix(table)
    has_gap = np.isnan(matrix).any(axis=1)
    if has_gap.any():
        place = table.place(int(has_gap.argmax()))
        raise InputError(f"{place}: a score is missing or NaN; fill it in")

    class_scores = table.select(table.columns[:class_count])
    if actions:
        origin = f"{table.origin}, without the last {len(actions)},"
        class_scores = replace(class_scores, origin=origin)
    return matrix, class_scores


def _as_table(given: Any, role: str, header: bool | None = None) -> Table:
    """A path, a data frame, an array or a tensor as a table. Messages call it by its `role`."""
    if isinstance(given, str | os.PathLike):
        if not Path(given).is_file():
            raise InputError(f"{role}: {given} is not a file; check the path")
        table = read_file(os.fspath(given), DatasetSpec(header=header), UNLIMITED, Remarks())[0]
        if table.label_columns:
            raise InputError(f"{given} holds several arrays; save the {role} alone, as .npy")
    elif isinstance(given, pd.DataFrame | pd.Series):
        table = from_frame(pd.DataFrame(given), role)
    else:
        table = from_array(_as_array(given, role), role, UNLIMITED)
    if table.frame.empty:
        raise InputError(f"{table.origin} has no rows; give one for each point")
    if table.columns[0] == "Unnamed: 0" and len(table.columns) > 1:  # pandas' or R's row names
        table = table.select(table.columns[1:])
    return replace(table, has_names=table.columns != numbered(len(table.columns)))


def _as_array(given: Any, role: str) -> np.ndarray:
    if hasattr(given, "detach"):  # a tensor may be on a GPU, or of a type that NumPy lacks
        given = given.detach().cpu().double()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{role}: the rows differ in length; give an array") from None
    if array.ndim > 2:
        raise InputError(f"{role}: the shape is {array.shape}; give an array [rows, classes]")
    return array


def _as_matrix(table: Table) -> np.ndarray:
    names = list(table.columns)
    cure = "keep only a column of numbers for each class"
    numbers = read_numbers(table, names, decimal_mark(table, names), cure)
    return np.array(numbers, order="C")  # a copy, so that it is never the caller's own array


def _read_one_row_each(given: Any, role: str, scores: Table) -> Table:
    """The table of labels or answers, with one row for each row of scores.

    A first line of class names or of 0, 1, … may be a header or data, and the count settles which.
    """
    table = _as_table(given, role)
    rows = len(scores.frame)
    surplus = len(table.frame) - rows
    if table.unit == "line" and abs(surplus) == 1:
        without_header = _as_table(given, role, header=False)
        first_line = tuple(as_text(without_header.frame.iloc[0]))
        if surplus == 1 and len(first_line) > 1 and first_line == numbered(len(first_line)):
            table = _as_table(given, role, header=True)
        elif surplus == -1 and set(first_line) <= set(scores.columns):
            table = without_header
    if len(table.frame) != rows:
        raise InputError(
            f"{scores.origin} has {rows:,} rows, but {table.origin} has "
            f"{len(table.frame):,}; give one row of each for every point, "
            "and name a header's columns with words"
        )
    return table


def _answer_column(expert: Any, labels: Table) -> str | None:
    """The column of the labels that holds this expert's answers; None for a file or an array."""
    if np.ndim(expert) > 0:
        return None
    if expert not in labels.columns and Path(str(expert)).is_file():
        return None
    if len(labels.columns) < 2:
        raise InputError(f"{expert} is neither a file nor a further column of the labels")
    with under("no such file"):
        (name,) = find_columns("in the labels", [expert], labels.columns)
    return name


def _read_answers(expert: Any, scores: Table) -> Table:
    table = _read_one_row_each(expert, "expert", scores)
    if len(table.columns) > 1:
        raise InputError(f"{table.origin} has several columns; give one answer for each row")
    return table


def _label_distribution(labels: Table, scores: Table) -> tuple[np.ndarray, tuple[str, ...]]:
    """p [n, c] in the order of the score columns, and the names of the classes."""
    if len(labels.columns) == 1:
        one_hot_labels = np.zeros(scores.frame.shape)
        one_hot_labels[np.arange(len(one_hot_labels)), _class_indices(labels, scores)] = 1
        return one_hot_labels, scores.columns
    labels = _in_score_order(labels, scores)
    weights = _as_matrix(labels)
    classes = scores.columns if scores.has_names else labels.columns
    return normalized(weights, are_counts(weights), labels.place), classes


def _class_indices(labels: Table, scores: Table) -> np.ndarray:
    """A column of the score columns' names, or else of their indices, as indices [n]."""
    text = as_text(labels.frame.iloc[:, 0]).fillna("")
    by_name = pd.Index(scores.columns).get_indexer(text)
    is_name = by_name >= 0
    if is_name.all():
        return by_name
    class_count = len(scores.columns)
    numbers, _ = as_numbers(text, ".")
    is_index = np.isin(numbers, np.arange(class_count))
    if is_index.all():
        return numbers.astype(int)

    # The fault is the first cell that does not fit the commoner reading.
    fits = is_name if is_name.sum() > is_index.sum() else is_index
    row = int(fits.argmin())
    fault = f"{text.iloc[row]!r} is not a class" if text.iloc[row] else "the class is missing"
    cure = f"use indices from 0 to {class_count - 1}"
    if scores.has_names:
        cure += f", or the names {listed(scores.columns)}"
    elif np.isnan(numbers[row]):
        cure += ", or head the score columns with the class names"
    raise InputError(f"{labels.place(row)}: {fault}; {cure}")


def _in_score_order(labels: Table, scores: Table) -> Table:
    """Soft labels in the order of the score columns: by name if they share any, else as given."""
    if len(labels.columns) != len(scores.columns):
        raise InputError(
            f"{scores.origin} has {len(scores.columns)} columns, but {labels.origin} has "
            f"{len(labels.columns)}; give one column of labels, or one for each class"
        )
    shared = set(labels.columns) & set(scores.columns)
    if not (labels.has_names and scores.has_names and shared):
        return labels
    if len(shared) < len(scores.columns):
        raise InputError(
            f"{scores.origin} has the classes {listed(scores.columns)}, but {labels.origin} has "
            f"{listed(labels.columns)}; name them alike"
        )
    return labels.select(scores.columns)
