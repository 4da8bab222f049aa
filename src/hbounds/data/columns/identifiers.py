"""Finding the columns that name rows or groups of rows. As features they can give the label away.

In a file that is sorted by class, a row's number tells its class, and a model that learns it looks
far better than it is. A column that surely is such an id is dropped with a warning. One that may
also be a measurement, or that names a group, is refused until the config says what it is.

A column is *nearly unique* if 90% of its values are distinct, without the copies of whole rows. All
rules but the first need 20 rows, and `keep_columns` overrides them all.

- A saved index, such as an unnamed first column or R's row names, is dropped.
- A nearly unique column is dropped if it is text, is named like `id` or `order_id`, or counts the
  rows.
- A column with repeats is refused until it is the `group` if it names a person, as `patient_id`
  does. So is one with a name like `plant_id` or `record_no` whose repeats mostly share a class.
  Either is dropped if it lies within the config's groups.
- Nearly unique whole numbers that sort the rows by class are refused if they look like a counter.
  They do if the name is like `case_no`, if the steps are more even than chance would make them, or
  if the values are spread uniformly and rise or fall down the file.

Any other column is a measurement, however well it tells the class. Fractions are never an id.
"""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.raw import Rows
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.values import FEW_ROWS, counts_rows, is_numeric

# Names, from the surest to the least sure.
# What pandas, R and readr call an index that was saved without a name.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|row\.?names|\.\.\.1")
# Such as `patient`, `subject_no` and `ID_user`.
_PEOPLE = "(patient|participant|subject|person|user|customer|speaker)"
_PERSON_ID = re.compile(
    rf"(?i)(patient|participant)s?|{_PEOPLE}[\W_]?(id|no|nr|num|number|code|key)\.?|id[\W_]?{_PEOPLE}"
)
# Such as `id`, `order_id` and `OrderID`.
_ID = re.compile(r"(?i:(.*[\W_])?id|index|idx)|.*[a-z]I[dD]")
# Such as `case_no`. These may also name a quantity or a category, as `reynolds_number` does.
_PERHAPS_ID = re.compile(
    r"(?i:(.*[\W_])?(no|nr|num|number|#|serial|accession|key|code|ref)\.?|id[\W_].*)"
    rf"|(?i:(.*[\W_])?(row|record|case|sample|{_PEOPLE})(id|no)?)|.*[a-z](No|Nr|Num|Number|Key|Code)"
)
# Enough for a warning about a column that stays a feature.
MENTIONS_ID = re.compile(r"(?i:(^|[\W_])(id|index|unnamed)($|[\W_]))|[a-z]I[dD]$")


@dataclass(frozen=True)
class IdThresholds:
    """Rules of thumb, none of them derived. tests/data/test_leaks.py holds cases on either side."""

    distinct_share: float = 0.9  # of an id's values, which leaves room for some repeats
    monotone_share: float = 0.9  # of a sorted column's steps down the file that go one way
    even_step_share: float = 0.7  # of a counter's steps that have one size; draws have far fewer
    standard_errors: float = 3.0  # beyond which a statistic is not put down to chance
    # A column tells the class if the labels differ this much as often as by chance, or less. It is
    # above 0 to leave room for some wrong labels.
    disagreement_ratio: float = 0.2


THRESHOLDS = IdThresholds()


class _Role(Enum):
    FEATURE = auto()
    ROW_ID = auto()  # dropped
    GROUP_ID = auto()  # refused, unless the config's groups already hold its rows together
    ID_OR_MEASUREMENT = auto()  # refused


def id_columns(
    parts: list[Rows], table: Table, stated_features: Collection[str], remarks: Remarks
) -> list[str]:
    """The columns to drop, judged on the training part. One that is in doubt is refused."""
    train = parts[0]
    suspects = [
        name
        for name, column in train.features.items()
        if name not in stated_features and _may_be_id(column)
    ]
    if not suspects:
        return []
    total_rows = sum(len(part) for part in parts)
    feature_count = train.features.shape[1]
    if feature_count > 1:
        train = _without_copies(train)
    labels = train.p.argmax(axis=1)

    dropped = []
    for name in suspects:
        column = train.features[name]
        role = _role(column, labels, total_rows)
        key = _as_in_config(name, table)
        if role is _Role.GROUP_ID and not _lies_within_groups(column, train.groups):
            raise InputError(
                f"column {name!r} repeats like the id of a group of rows, which a split would "
                f"divide; add `group: {key}` to keep each group whole, or "
                f"if it is a feature, `keep_columns: [{key}]`"
            )
        if role is _Role.ID_OR_MEASUREMENT:
            raise InputError(
                f"column {name!r} sorts the rows by class, as an id would in a sorted file; add "
                f"`drop: [{key}]`, or if it is a measurement, `keep_columns: [{key}]`"
            )
        if role is not _Role.FEATURE:
            dropped.append(name)

    keys = ", ".join(_as_in_config(name, table) for name in dropped)
    cure = f"if it is a feature, add `keep_columns: [{keys}]`"
    if len(dropped) == feature_count:
        raise InputError(f"{table.origin} has only a row index or an id beside its labels; {cure}")
    if dropped:
        names = listed(repr(name) for name in dropped)
        remarks.warnings.append(f"dropped as a row index or an id: {names}; {cure}")
    return dropped


def _as_in_config(name: str, table: Table) -> str:
    """The column as a config would give it: its quoted name, or its index."""
    return json.dumps(name, ensure_ascii=False) if table.has_names else name


def _may_be_id(column: pd.Series) -> bool:
    """Text and whole numbers may be. Fractions are not, unless they are named as a saved index."""
    if _SAVED_INDEX.fullmatch(str(column.name)) or not is_numeric(column):
        return True
    values = column.to_numpy(dtype=float, na_value=0.0)
    return bool((values == values.round()).all())


def _without_copies(rows: Rows) -> Rows:
    """A copy of a whole row repeats its id too, which would hide that the id is unique."""
    is_copy = rows.features.duplicated().to_numpy()
    return rows[~is_copy] if is_copy.any() else rows


def _lies_within_groups(column: pd.Series, groups: np.ndarray | None) -> bool:
    """Whether all the rows with one value of the column are in one group."""
    if groups is None:
        return False
    groups_per_value = pd.Series(groups).groupby(column.to_numpy()).nunique()
    return bool(groups_per_value.max() == 1)


def _role(column: pd.Series, labels: np.ndarray, total_rows: int) -> _Role:
    name = str(column.name)
    if _SAVED_INDEX.fullmatch(name):
        return _Role.ROW_ID
    labels = labels[column.notna().to_numpy()]
    column = column.dropna()
    distinct = column.nunique()
    if len(column) < FEW_ROWS or distinct < 2:
        return _Role.FEATURE
    if _PERSON_ID.fullmatch(name):
        return _Role.ROW_ID if distinct == len(column) else _Role.GROUP_ID
    if distinct < THRESHOLDS.distinct_share * len(column):
        return _role_of_repeating_column(column, labels)
    if _ID.fullmatch(name) or not is_numeric(column):
        return _Role.ROW_ID
    return _role_of_distinct_numbers(column, labels, total_rows)


def _role_of_repeating_column(column: pd.Series, labels: np.ndarray) -> _Role:
    """A column with many repeats is a feature, unless both its name and values raise a doubt."""
    name = str(column.name)
    distinct = column.nunique()
    # A few values under a name such as `error_code` are categories.
    perhaps_id = _PERHAPS_ID.fullmatch(name) and distinct >= FEW_ROWS
    if not _ID.fullmatch(name) and not perhaps_id:
        return _Role.FEATURE
    if _repeats_share_a_class(column, labels):
        return _Role.GROUP_ID
    if is_numeric(column) and distinct > len(column) / 2:
        sorted_labels = labels[column.to_numpy().argsort()]
        if _sorts_by_class(sorted_labels):
            return _Role.ID_OR_MEASUREMENT
    return _Role.FEATURE


def _role_of_distinct_numbers(column: pd.Series, labels: np.ndarray, total_rows: int) -> _Role:
    """The role of nearly unique whole numbers, whose name does not say that they are an id."""
    values = column.to_numpy(dtype=float)
    order = values.argsort(stable=True)
    gaps = np.diff(values[order])
    if counts_rows(column, total_rows) or np.mean(gaps == 1) > THRESHOLDS.even_step_share:
        return _Role.ROW_ID
    sorted_labels = labels[order]
    if not _sorts_by_class(sorted_labels):
        return _Role.FEATURE

    # A counter may jump between classes, so only the gaps within a class are judged.
    unevenness = _unevenness(gaps[np.diff(sorted_labels) == 0])
    has_one_step = np.mean(gaps == np.median(gaps)) > THRESHOLDS.even_step_share
    like_a_counter = has_one_step or unevenness < -THRESHOLDS.standard_errors
    if like_a_counter or _PERHAPS_ID.fullmatch(str(column.name)):
        return _Role.ID_OR_MEASUREMENT

    # The ids of a random sample of rows are uniform, as few measurements are, and do not repeat.
    steps = np.diff(values)
    is_monotone = max(np.mean(steps > 0), np.mean(steps < 0)) >= THRESHOLDS.monotone_share
    is_uniform = unevenness < THRESHOLDS.standard_errors
    if is_monotone and is_uniform and not _repeats_like_draws(gaps):
        return _Role.ID_OR_MEASUREMENT
    return _Role.FEATURE


def _unevenness(gaps: np.ndarray) -> float:
    """By how many standard errors the gaps between sorted values vary more than uniform draws'.

    The m gaps between uniform draws are about exponential, so their coefficient of variation is
    1 ± 1/√m. A counter's is lower, and a bell curve's higher.
    """
    if not gaps.any():
        return 0.0
    coefficient_of_variation = gaps.std() / gaps.mean()
    return float((coefficient_of_variation - 1) * math.sqrt(len(gaps)))


def _repeats_like_draws(gaps: np.ndarray) -> bool:
    """Whether values repeat about as often as n uniform draws from a span s do, n²/2s times.

    An id may have a repeat by mistake, so it takes two, and a third of the expected number.
    """
    expected = len(gaps) ** 2 / (2 * gaps.sum())
    repeats = np.count_nonzero(gaps == 0)
    return bool(expected >= 2 and repeats >= max(2, expected / 3))


def _sorts_by_class(sorted_labels: np.ndarray) -> bool:
    """Whether neighbours differ in their class much less often than in a random order."""
    fewest_changes = len(np.unique(sorted_labels)) - 1
    changes = np.count_nonzero(np.diff(sorted_labels))
    chance_changes = _chance_of_differing(sorted_labels) * (len(sorted_labels) - 1)
    allowed = THRESHOLDS.disagreement_ratio * (chance_changes - fewest_changes)
    return bool(changes - fewest_changes < allowed)


def _repeats_share_a_class(column: pd.Series, labels: np.ndarray) -> bool:
    """Whether two rows with one value differ in their class much less often than any two rows."""
    by_value_and_class = pd.Series(labels).groupby([column.to_numpy(), labels]).size()
    by_value = by_value_and_class.groupby(level=0).sum()
    agreeing_pairs = (by_value_and_class * (by_value_and_class - 1)).sum()
    all_pairs = (by_value * (by_value - 1)).sum()
    disagreement = 1 - agreeing_pairs / all_pairs
    return bool(disagreement < THRESHOLDS.disagreement_ratio * _chance_of_differing(labels))


def _chance_of_differing(labels: np.ndarray) -> float:
    """The chance that two random rows differ in their class: 1 − Σ_y share_y²."""
    shares = np.bincount(labels) / len(labels)
    return float(1 - (shares**2).sum())
