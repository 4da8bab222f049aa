"""From label columns to the class names, and the distribution p(y|x) of each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under
from hbounds.core.listing import listed
from hbounds.core.settings import short
from hbounds.data.columns.kinds import read_numbers
from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks, lookalikes
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import as_numbers, as_text, spellings_of_one_number

SUM_TOLERANCE = 0.015  # enough for three probabilities that were rounded to two decimals
_FEW_CLASSES = 20  # up to this many values are never suspected of being a measurement or an id
_FEW_FRACTIONAL_CLASSES = 10  # the same where some have fractions, as half-star ratings do


@dataclass(frozen=True)
class ClassLabels:
    """The class names in the order of a model's scores, and p [n, c] for each table."""

    classes: tuple[str, ...]
    p: list[np.ndarray]
    source: str  # where p comes from, in a few words
    order_in_doubt: bool = False  # the classes are folders, which torchvision would sort otherwise


@dataclass(frozen=True)
class _Classes:
    """The classes of a label column, over all tables."""

    names: tuple[str, ...]
    indices: np.ndarray  # [n], each row's class
    are_numbers: bool  # the labels were compared and sorted as numbers
    has_fractions: bool = False


def hard_labels(
    tables: list[Table],
    name: str,
    is_categorical: bool,
    decimal: str,
    spec: DatasetSpec,
    limits: Limits,
    remarks: Remarks,
) -> ClassLabels:
    """One-hot labels from the column `name`, in which none may be missing.

    A column that the spec lists as categorical is not suspected of being a measurement.
    """
    train = tables[0]
    text = pd.concat([as_text(table.frame[name]) for table in tables])
    classes = _sorted_classes(text, name, is_categorical or train.has_types, decimal, remarks)
    file_order = _order_in_file(train, name)
    if file_order is not None:
        names = tuple(dict.fromkeys([*file_order, *text]))
        classes = replace(classes, names=names, indices=pd.Index(names).get_indexer(text))

    # A class that is named 1 may be spelt 01, and it is the spellings that sort as text.
    spelling_of = dict(zip(classes.indices.tolist(), text, strict=True))
    spellings = [spelling_of.get(index, label) for index, label in enumerate(classes.names)]
    are_folders = train.unit == "file"
    order_in_doubt = are_folders and not spec.class_order and spellings != sorted(spellings)
    if spec.class_order:
        with under("class_order"):
            names = _in_requested_order(classes.names, spellings, spec.class_order)
        new_index = pd.Index(names).get_indexer(classes.names)
        classes = replace(classes, names=names, indices=new_index[classes.indices])

    where = f"{train.origin}: the label column {name!r}"
    if not is_categorical and file_order is None:
        _refuse_measurement(classes, where)
    if len(classes.names) < 2:
        raise InputError(
            f"{where} has the single class {classes.names[0]!r}; "
            "set `label` to a column with two or more"
        )
    limits.check_classes(len(classes.names), f"check that {name!r} is the `label`")
    limits.check_values(len(text), len(classes.names), "use fewer rows or classes")
    parts = [classes.indices]
    if len(tables) == 2:
        parts = np.split(classes.indices, [len(train.frame)])
        _require_a_shared_class(parts[0], parts[1], classes.names, where)
    _warn_of_doubtful_classes(classes, name, remarks)

    p = [np.eye(len(classes.names))[indices] for indices in parts]
    source = "from the folders' names" if are_folders else f"in column {name!r}"
    return ClassLabels(classes.names, p, f"one-hot labels {source}", order_in_doubt)


def _sorted_classes(
    text: pd.Series, name: str, may_be_codes: bool, decimal: str, remarks: Remarks
) -> _Classes:
    """The classes, sorted as numbers if all are, and otherwise as text.

    Spellings of one number, such as 250.1 and 250.10, are one class unless they `may_be_codes`.
    """
    numbers, _ = as_numbers(text, decimal)
    if np.isnan(numbers).any():
        indices, words = pd.factorize(text, sort=True)
        return _Classes(tuple(words), indices, are_numbers=False)

    merged = spellings_of_one_number(text, numbers)
    if merged and may_be_codes:
        by_number = sorted(zip(numbers, text, strict=True))
        names = tuple(dict.fromkeys(spelling for _, spelling in by_number))
        return _Classes(names, pd.Index(names).get_indexer(text), are_numbers=False)
    is_fraction = numbers != np.round(numbers)
    if (is_fraction & text.isin(merged).to_numpy()).any():
        remarks.warnings.append(
            f"the labels are read as numbers, which merges {listed(merged, 4)}; to keep them "
            f"apart, list {name!r} in `categorical`"
        )
    indices, values = pd.factorize(numbers + 0.0, sort=True)  # adding 0 turns -0.0 into 0.0
    names = tuple(short(float(value)) for value in values)
    return _Classes(names, indices, are_numbers=True, has_fractions=bool(is_fraction.any()))


def _order_in_file(table: Table, name: str) -> list[str] | None:
    """The classes in the order that the file declares, if it does."""
    dtype = table.frame[name].dtype
    if getattr(dtype, "ordered", False) and (table.image or name in table.class_columns):
        return list(as_text(pd.Series(dtype.categories, dtype=dtype)))
    return None


def _in_requested_order(
    names: tuple[str, ...], spellings: list[str], order: str | tuple[str, ...]
) -> tuple[str, ...]:
    """The class names as `class_order` asks.

    A list may add classes that the data lacks, since a network trained elsewhere may score them.
    """
    if order == "text":
        return tuple(name for _, name in sorted(zip(spellings, names, strict=True)))
    if order == "number":
        numbers, _ = as_numbers(as_text(pd.Series(names)), ".")
        if np.isnan(numbers).any():
            raise InputError(f"{listed(names)} are not all numbers; use `text`, or list them")
        return tuple(names[index] for index in np.argsort(numbers, kind="stable"))

    name_of = dict(zip(spellings, names, strict=True))
    requested = as_text(pd.Series(order, dtype="category"))
    ordered = tuple(dict.fromkeys(name_of.get(text, text) for text in requested))
    absent = [repr(name) for name in names if name not in ordered]
    if absent:
        raise InputError(f"it lacks {listed(absent)}; list every class")
    return ordered


def _refuse_measurement(classes: _Classes, where: str) -> None:
    rows = len(classes.indices)
    most = _FEW_FRACTIONAL_CLASSES if classes.has_fractions else max(_FEW_CLASSES, rows / 2)
    if len(classes.names) > most:
        raise InputError(
            f"{where} has {len(classes.names):,} values in {rows:,} rows, like a continuous target "
            "or an id; set `label` to a column of classes, bin this one, "
            "or list it in `categorical`"
        )


def _require_a_shared_class(
    train: np.ndarray, test: np.ndarray, names: tuple[str, ...], where: str
) -> None:
    if not np.isin(test, train).any():
        train_names = listed(names[index] for index in np.unique(train))
        test_names = listed(names[index] for index in np.unique(test))
        raise InputError(
            f"{where} holds {train_names}, but the test file's holds {test_names}; map one "
            "spelling to the other, as in `rename: {old: new}`"
        )


def _warn_of_doubtful_classes(classes: _Classes, name: str, remarks: Remarks) -> None:
    alike = lookalikes(classes.names)
    if alike:
        remarks.warnings.append(f"these look alike, but are separate classes: {listed(alike)}")
    many_and_rare = len(classes.names) > _FEW_CLASSES and np.bincount(classes.indices).min() == 1
    if classes.are_numbers and (classes.has_fractions or many_and_rare):
        remarks.warnings.append(f"the label {name!r} may be a measurement; each value is a class")


def soft_labels(
    tables: list[Table], names: list[str], decimal: str, spec: DatasetSpec
) -> ClassLabels:
    """Probabilities or vote counts, from a column for each class."""
    weights = [read_numbers(table, names, decimal, "mend the cell") for table in tables]
    from_array = bool(tables[0].label_columns)  # of which the spec does not say what it holds
    is_counts = are_counts(weights[0]) if from_array else bool(spec.counts)
    p = [
        normalized(part, is_counts, table.place)
        for part, table in zip(weights, tables, strict=True)
    ]
    classes = tuple(names)
    if from_array and names[0].endswith(" 0"):  # "y 0", "y 1", … are the classes 0, 1, …
        prefix = names[0].removesuffix("0")
        classes = tuple(name.removeprefix(prefix) for name in names)
    kind = "vote counts" if is_counts else "probabilities"
    return ClassLabels(classes, p, f"the {kind} in {listed(names, 4)}")


def are_counts(weights: np.ndarray) -> bool:
    """Whether `weights` [n, c] are all whole numbers, and so votes and not probabilities."""
    is_whole = weights == np.round(weights)
    return bool((is_whole | np.isnan(weights)).all())


def normalized(weights: np.ndarray, is_counts: bool, place: Callable[[int], str]) -> np.ndarray:
    """Probabilities or vote counts [n, c], checked, with each row divided by its sum.

    `place` tells where a row is in its file.
    """
    weights = np.ascontiguousarray(weights)  # so that the sums round alike in every format
    totals = weights.sum(axis=1)
    kind = "counts" if is_counts else "probabilities"

    def refuse(is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise InputError(f"{place(row)}: the {kind} {fault.format(total=totals[row])}")

    refuse(~np.isfinite(totals), "lack a value; fill it in, with 0 if need be")
    refuse(weights.min(axis=1) < 0, "include a negative value; use 0 or more")
    refuse(totals == 0, "are all 0; delete the row")
    if not is_counts:
        refuse(
            np.abs(totals - 1) > SUM_TOLERANCE,
            "sum to {total:.6g}, not 1; list every class's column, or give votes as `counts`",
        )
    return weights / totals[:, None]


def expert_answers(
    table: Table, names: list[str], classes: tuple[str, ...], spec: DatasetSpec, decimal: str
) -> np.ndarray | None:
    """The class that each of these columns names in each row, [n, columns]; None without any."""
    if not names:
        return None
    renames = dict(spec.rename)
    known = pd.Index(classes)
    answers = []
    for name in names:
        text = as_text(table.frame[name], kept={*classes, *renames}).replace(renames)
        numbers, _ = as_numbers(text, decimal)
        by_text = known.get_indexer(text.fillna(""))
        by_number = known.get_indexer(pd.Series(numbers + 0.0).map(short))
        indices = np.where(by_text >= 0, by_text, by_number)
        if (indices < 0).any():
            row = int(np.argmax(indices < 0))
            fault = "no answer" if pd.isna(text.iloc[row]) else f"the answer {text.iloc[row]!r}"
            raise InputError(
                f"{table.place(row)} has {fault} in {name!r}; every row needs one of the classes "
                f"{listed(classes)}, so mend or delete it"
            )
        answers.append(indices)
    return np.column_stack(answers)
