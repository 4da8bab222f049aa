"""Columns that name rows or groups of rows. As features they can give the label away."""

import json
import math
import re
from collections.abc import Collection
from enum import Enum, auto

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.raw import Rows
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks, listed
from hbounds.data.values import FEW_ROWS, counts_rows, is_numeric

MENTIONS_ID = re.compile(r"(?i:(^|[\W_])(id|index|unnamed)($|[\W_]))|[a-z]I[dD]$")
# What pandas, R and readr call an index that was saved without a name.
_SAVED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|row\.?names|\.\.\.1")
_ID = re.compile(r"(?i:(.*[\W_])?id|index|idx)|.*[a-z]I[dD]")
_PEOPLE = "(patient|participant|subject|person|user|customer|speaker)"
_PERSON = re.compile(
    rf"(?i)(patient|participant)s?|{_PEOPLE}[\W_]?(id|no|nr|num|number|code|key)\.?|id[\W_]?{_PEOPLE}"
)
# These may also name a quantity or a category, as `reynolds_number` and `subject` do.
_PERHAPS_ID = re.compile(
    r"(?i:(.*[\W_])?(no|nr|num|number|#|serial|accession|key|code|ref)\.?|id[\W_].*)"
    rf"|(?i:(.*[\W_])?(row|record|case|sample|{_PEOPLE})(id|no)?)|.*[a-z](No|Nr|Num|Number|Key|Code)"
)
_NEARLY_UNIQUE = 0.9  # the share of distinct values that leaves an id some repeats
_MOSTLY = 0.7  # the share of a counter's steps that have one size, far more than among draws
_DEVIATIONS = 3  # beyond which a statistic is not put down to chance
_MUCH_LESS = 0.2  # a factor that leaves room for some wrong labels


class Role(Enum):
    FEATURE = auto()
    ROW_ID = auto()
    GROUP_ID = auto()
    ID_OR_MEASUREMENT = auto()


def id_columns(
    parts: list[Rows], table: Table, kept: Collection[str], remarks: Remarks
) -> list[str]:
    """The columns of the training part to drop. One that only the user can settle is refused."""
    train = parts[0]
    suspects = [n for n, column in train.features.items() if n not in kept and _may_be_id(column)]
    if not suspects:
        return []
    all_rows = sum(map(len, parts))
    feature_count = train.features.shape[1]
    if feature_count > 1:  # a copy of a whole row repeats its id too
        copies = train.features.duplicated().to_numpy()
        train = train[~copies] if copies.any() else train
    labels = train.p.argmax(axis=1)
    dropped = []
    for name in suspects:
        column = train.features[name]
        role = _role(column, labels, all_rows)
        key = _key(name, table)
        if role is Role.GROUP_ID and not _within_groups(column, train.groups):
            raise InputError(
                f"column {name!r} repeats like the id of a group of rows, which a split would "
                f"divide; add `group: {key}` to keep each group whole, or "
                f"if it is a feature, `keep_columns: [{key}]`"
            )
        if role is Role.ID_OR_MEASUREMENT:
            raise InputError(
                f"column {name!r} sorts the rows by class, as an id would in a sorted file; add "
                f"`drop: [{key}]`, or if it is a measurement, "
                f"`keep_columns: [{key}]`"
            )
        if role is not Role.FEATURE:
            dropped.append(name)
    keys = ", ".join(_key(name, table) for name in dropped)
    cure = f"if it is a feature, add `keep_columns: [{keys}]`"
    if len(dropped) == feature_count:
        raise InputError(f"{table.origin} has only a row index or an id beside its labels; {cure}")
    if dropped:
        names = listed(map(repr, dropped))
        remarks.warnings.append(f"dropped as a row index or an id: {names}; {cure}")
    return dropped


def _key(name: str, table: Table) -> str:
    """The column as a config names it."""
    return json.dumps(name, ensure_ascii=False) if table.named else name


def _may_be_id(column: pd.Series) -> bool:
    """Numbers with fractions are none, unless their name says that they are a saved index."""
    if _SAVED.fullmatch(str(column.name)) or not is_numeric(column):
        return True
    values = column.to_numpy(dtype=float, na_value=0.0)
    return bool((values == values.round()).all())


def _within_groups(column: pd.Series, groups: np.ndarray | None) -> bool:
    """Whether the config's groups already hold together all rows with one value."""
    if groups is None:
        return False
    return bool(pd.Series(groups).groupby(column.to_numpy()).nunique().max() == 1)


def _role(column: pd.Series, labels: np.ndarray, all_rows: int) -> Role:
    name = str(column.name)
    if _SAVED.fullmatch(name):
        return Role.ROW_ID
    labels = labels[column.notna().to_numpy()]
    column = column.dropna()
    distinct = column.nunique()
    if len(column) < FEW_ROWS or distinct < 2:
        return Role.FEATURE
    if _PERSON.fullmatch(name):
        return Role.ROW_ID if distinct == len(column) else Role.GROUP_ID
    if distinct < _NEARLY_UNIQUE * len(column):
        return _role_of_repeats(column, labels)
    if _ID.fullmatch(name) or not is_numeric(column):
        return Role.ROW_ID
    return _role_of_whole_numbers(column, labels, all_rows)


def _role_of_repeats(column: pd.Series, labels: np.ndarray) -> Role:
    """Of a column with many repeats. Only its name can raise a doubt."""
    name, distinct = str(column.name), column.nunique()
    # A few values under a name such as `error_code` are categories.
    if not (_ID.fullmatch(name) or (_PERHAPS_ID.fullmatch(name) and distinct >= FEW_ROWS)):
        return Role.FEATURE
    if _repeats_share_a_class(column, labels):
        return Role.GROUP_ID
    mostly_unique = is_numeric(column) and 2 * distinct > len(column)
    if mostly_unique and _sorts_by_class(labels[column.to_numpy().argsort()]):
        return Role.ID_OR_MEASUREMENT
    return Role.FEATURE


def _role_of_whole_numbers(column: pd.Series, labels: np.ndarray, all_rows: int) -> Role:
    """Of a column of nearly unique whole numbers, whose name does not say that it is an id."""
    values = column.to_numpy(dtype=float)
    order = values.argsort(stable=True)
    gaps = np.diff(values[order])
    if counts_rows(column, all_rows) or np.mean(gaps == 1) > _MOSTLY:
        return Role.ROW_ID
    if not _sorts_by_class(labels[order]):
        return Role.FEATURE
    unevenness = _unevenness(gaps[np.diff(labels[order]) == 0])
    one_step = np.mean(gaps == np.median(gaps)) > _MOSTLY
    if _PERHAPS_ID.fullmatch(str(column.name)) or one_step or unevenness < -_DEVIATIONS:
        return Role.ID_OR_MEASUREMENT
    # The ids of a random sample of rows are uniform, as few measurements are.
    steps = np.diff(values)
    in_file_order = max(np.mean(steps > 0), np.mean(steps < 0)) >= _NEARLY_UNIQUE
    like_a_sample = in_file_order and unevenness < _DEVIATIONS and not _repeats_by_chance(gaps)
    return Role.ID_OR_MEASUREMENT if like_a_sample else Role.FEATURE


def _repeats_by_chance(gaps: np.ndarray) -> bool:
    """Whether values repeat about as often as n uniform draws from a span s do, n²/2s times.

    An id may have a repeat by mistake, so it takes two, and a third of the expected number.
    """
    expected = len(gaps) ** 2 / (2 * gaps.sum())
    return bool(expected >= 2 and np.count_nonzero(gaps == 0) >= max(2, expected / 3))


def _unevenness(gaps: np.ndarray) -> float:
    """By how many standard errors the gaps between sorted values vary more than uniform draws'.

    Those have a coefficient of variation of 1. A counter's is lower, and a bell curve's higher.
    """
    if not gaps.any():
        return 0.0
    return float((gaps.std() / gaps.mean() - 1) * math.sqrt(len(gaps)))


def _sorts_by_class(sorted_labels: np.ndarray) -> bool:
    """Whether neighbours differ in their class much less often than by chance."""
    needed = len(np.unique(sorted_labels)) - 1  # from one class to the next
    changes = np.count_nonzero(np.diff(sorted_labels))
    by_chance = _chance_of_differing(sorted_labels) * (len(sorted_labels) - 1)
    return bool(changes - needed < _MUCH_LESS * (by_chance - needed))


def _repeats_share_a_class(column: pd.Series, labels: np.ndarray) -> bool:
    """Whether two rows with one value differ in their class much less often than by chance."""
    counts = pd.Series(labels).groupby([column.to_numpy(), labels]).size()
    totals = counts.groupby(level=0).sum()
    differing = 1 - (counts * (counts - 1)).sum() / (totals * (totals - 1)).sum()
    return differing < _MUCH_LESS * _chance_of_differing(labels)


def _chance_of_differing(labels: np.ndarray) -> float:
    shares = np.bincount(labels) / len(labels)
    return float(1 - (shares**2).sum())
