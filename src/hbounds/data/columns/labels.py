"""Label columns to class names and the distribution p of each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under
from hbounds.core.settings import short
from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks, listed, lookalikes
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import as_numbers, as_text, respelt

# Enough for three probabilities that were rounded to two decimals.
SUM_TOLERANCE = 0.015
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Labels:
    """The class names in the order of a model's scores, and p [n, c] for each table."""

    classes: tuple[str, ...]
    p: list[np.ndarray]
    source: str
    order_in_doubt: bool = False


def one_hot(
    tables: list[Table],
    name: str,
    declared: bool,
    decimal: str,
    order: str | tuple[str, ...] | None,
    limits: Limits,
    remarks: Remarks,
) -> Labels:
    """No label may be missing. A `declared` category is not suspected of being a measurement."""
    text = pd.concat([as_text(table.frame[name]) for table in tables])
    numbers, _ = as_numbers(text, decimal)
    numeric = not np.isnan(numbers).any()
    codes, values = pd.factorize(numbers + 0.0 if numeric else text, sort=True)
    classes = tuple(short(float(value)) if numeric else value for value in values)
    if numeric and (alike := respelt(text, numbers)):
        if declared or tables[0].typed:
            classes = tuple(
                dict.fromkeys(name for _, name in sorted(zip(numbers, text, strict=True)))
            )
            codes, numeric = pd.Index(classes).get_indexer(text), False
        elif any(number % 1 for number in as_numbers(as_text(pd.Series(alike)), decimal)[0]):
            remarks.warnings.append(
                f"the labels are read as numbers, which merges {listed(alike, 4)}; to keep them "
                f"apart, list {name!r} in `categorical`"
            )
    kind = tables[0].frame[name].dtype
    if getattr(kind, "ordered", False) and (tables[0].image or name in tables[0].declared):
        classes = tuple(dict.fromkeys([*as_text(pd.Series(kind.categories, dtype=kind)), *text]))
        codes, declared = pd.Index(classes).get_indexer(text), True
    spelt = dict(zip(codes.tolist(), text, strict=True))
    spellings = [spelt.get(code, other) for code, other in enumerate(classes)]
    in_doubt = tables[0].unit == "file" and not order and spellings != sorted(spellings)
    if order:
        with under("class_order"):
            ordered = _ordered(classes, spellings, order)
        classes, codes = ordered, pd.Index(ordered).get_indexer(classes)[codes]
    where = f"{tables[0].origin}: the label column {name!r}"
    fractional = numeric and bool((numbers != np.round(numbers)).any())
    if not declared and len(classes) > (10 if fractional else max(_FEW_CLASSES, len(text) / 2)):
        raise InputError(
            f"{where} has {len(classes):,} values in {len(text):,} rows, like a continuous target "
            "or an id; set `label` to a column of classes, bin this one, "
            "or list it in `categorical`"
        )
    if len(classes) < 2:
        raise InputError(
            f"{where} has the single class {classes[0]!r}; set `label` to a column with two or more"
        )
    limits.check_classes(len(classes), f"check that {name!r} is the `label`")
    limits.check_values(len(text), len(classes), "use fewer rows or classes")
    parts = np.split(codes, [len(tables[0].frame)])[: len(tables)]
    if len(parts) == 2 and not np.isin(parts[1], parts[0]).any():
        first, second = (listed(classes[k] for k in np.unique(part)) for part in parts)
        raise InputError(
            f"{where} holds {first}, but the test file's holds {second}; map one spelling "
            "to the other, as in `rename: {old: new}`"
        )
    if alike := lookalikes(classes):
        remarks.warnings.append(f"these look alike, but are separate classes: {listed(alike)}")
    if numeric and (fractional or (len(classes) > _FEW_CLASSES and np.bincount(codes).min() == 1)):
        remarks.warnings.append(f"the label {name!r} may be a measurement; each value is a class")
    p = [np.eye(len(classes))[part] for part in parts]
    source = "from the folders' names" if tables[0].unit == "file" else f"in column {name!r}"
    return Labels(classes, p, f"one-hot labels {source}", in_doubt)


def _ordered(
    classes: tuple[str, ...], spellings: list[str], order: str | tuple[str, ...]
) -> tuple[str, ...]:
    """A list may name classes that the data lacks, as a network trained elsewhere may score."""
    if order == "text":
        return tuple(name for _, name in sorted(zip(spellings, classes, strict=True)))
    if order == "number":
        numbers, _ = as_numbers(as_text(pd.Series(classes)), ".")
        if np.isnan(numbers).any():
            raise InputError(f"{listed(classes)} are not all numbers; use `text`, or list them")
        return tuple(classes[k] for k in np.argsort(numbers, kind="stable"))
    known = dict(zip(spellings, classes, strict=True))
    given = as_text(pd.Series(order, dtype="category"))
    ordered = tuple(dict.fromkeys(known.get(name, name) for name in given))
    if missing := [name for name in classes if name not in ordered]:
        raise InputError(f"it lacks {listed(map(repr, missing))}; list every class")
    return ordered


def answers_in(
    table: Table, names: list[str], classes: tuple[str, ...], spec: DatasetSpec, decimal: str
) -> np.ndarray | None:
    """The class that each of these columns names in each row, [n, columns]."""
    found = []
    for name in names:
        text = as_text(table.frame[name], {*classes, *dict(spec.rename)}).replace(dict(spec.rename))
        numbers = pd.Series(as_numbers(text, decimal)[0] + 0.0).map(short)
        by_text, by_number = (pd.Index(classes).get_indexer(a) for a in (text.fillna(""), numbers))
        found.append(np.where(by_text >= 0, by_text, by_number))
        for row in np.flatnonzero(found[-1] < 0)[:1]:
            fault = "no answer" if pd.isna(text.iloc[row]) else f"the answer {text.iloc[row]!r}"
            raise InputError(
                f"{table.place(row)} has {fault} in {name!r}; every row needs one of the classes "
                f"{listed(classes)}, so mend or delete it"
            )
    return np.column_stack(found) if found else None


def are_counts(weights: np.ndarray) -> bool:
    """Whether unexplained `weights` [n, c] are votes, and not probabilities."""
    return bool((np.isnan(weights) | (weights == np.round(weights))).all())


def distribution(weights: np.ndarray, counts: bool, place: Callable[[int], str]) -> np.ndarray:
    """Probabilities or vote `counts` [n, c], checked, with each row divided by its sum."""
    total = weights.sum(axis=1)
    faults = {
        "lack a value; fill it in, with 0 if need be": ~np.isfinite(total),
        "include a negative value; use 0 or more": (weights < 0).any(axis=1),
        "are all 0; delete the row": total == 0,
        "sum to {total:.6g}, not 1; list every class's column, or give votes as `counts`": (
            (np.abs(total - 1) > SUM_TOLERANCE) & (not counts)
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            row, kind = int(rows.argmax()), "counts" if counts else "probabilities"
            raise InputError(f"{place(row)}: the {kind} {fault.format(total=total[row])}")
    return weights / total[:, None]
