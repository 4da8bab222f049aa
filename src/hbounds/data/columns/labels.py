"""Label columns to class names and the distribution p of each row."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks, listed, lookalikes
from hbounds.data.values import as_numbers, as_text, respelt
from hbounds.errors import InputError
from hbounds.settings import short

# Enough for three probabilities that were rounded to two decimals.
SUM_TOLERANCE = 0.015
_FEW_CLASSES = 20


def one_hot(
    tables: list[Table], name: str, declared: bool, decimal: str, limits: Limits, remarks: Remarks
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The sorted class names, and p [n, c] for each table. No label may be missing.

    A column that is `declared` categorical is not suspected of being a measurement.
    """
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
    if tables[0].image and getattr(kind := tables[0].frame[name].dtype, "ordered", False):
        classes = tuple(kind.categories)
        codes = pd.Index(classes).get_indexer(text)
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
    return classes, [np.eye(len(classes))[part] for part in parts]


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
