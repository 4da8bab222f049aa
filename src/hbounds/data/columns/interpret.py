"""Giving a table's columns their roles: labels, features, or dropped."""

import json
from dataclasses import replace

import numpy as np

from hbounds.data.columns.kinds import numbers_in, typed
from hbounds.data.columns.labels import are_counts, distribution, one_hot
from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.lookup import find
from hbounds.data.raw import Raw, Rows
from hbounds.data.readers.table import Table, decimal_mark
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.values import as_text
from hbounds.errors import InputError, under, unknown


def interpret(tables: list[Table], spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Raw:
    """The labelled rows of a training table, and of a test table if there is one."""
    first = tables[0]
    if len(first.columns) < 2:
        raise InputError(
            f'{first.origin} came back as one column; name its separator, like `sep: ":"`, '
            "or add `format: spaces`"
        )
    labels = _label_columns(first, spec, remarks)
    dropped = find("drop", spec.drop, first.columns)
    if both := [name for name in labels if name in dropped]:
        raise InputError(f"drop: {both[0]!r} holds the labels; remove it, or set `label`")
    if dropped:
        remarks.notes.append(f"dropped as asked: {listed(dropped)}")
    features = [name for name in first.columns if name not in {*labels, *dropped}]
    if not features:
        raise InputError(f"{first.origin} has no column left for features; shorten `drop`")
    tables = [first, *(_aligned(test, first, features + labels, remarks) for test in tables[1:])]
    if len(labels) == 1:
        tables = _respelt_labels(tables, labels[0], spec, remarks)
    elif spec.rename:
        raise InputError("rename: it is for one column of labels; rename the columns instead")
    tables = [_labelled(table, labels, remarks) for table in tables]

    categorical = find("categorical", spec.categorical, first.columns)
    measured = [name for name in features + labels if name not in categorical]
    decimal = spec.decimal or decimal_mark(first, measured)
    if decimal == ",":
        remarks.notes.append("numbers read with a decimal comma")
    frames = typed(tables, features, categorical, decimal, remarks, spec.keep)
    if len(labels) == 1:
        classes, p = one_hot(tables, labels[0], labels[0] in categorical, decimal, limits, remarks)
        label_source = f"one-hot labels in column {labels[0]!r}"
    else:
        classes, p, label_source = _soft_labels(tables, labels, decimal, spec)
    train, *test = (Rows(*part) for part in zip(frames, p, strict=True))
    return Raw(
        train=train,
        test=test[0] if test else None,
        classes=classes,
        label_source=label_source,
        columns=first.columns,
        label_columns=tuple(labels),
        white=first.white,
        decimal=decimal,
        image=first.image,
    )


def _label_columns(table: Table, spec: DatasetSpec, remarks: Remarks) -> list[str]:
    key = "probabilities" if spec.probabilities else "counts" if spec.counts else "label"
    wanted = spec.probabilities or spec.counts or (() if spec.label is None else (spec.label,))
    if table.labels:
        if (
            wanted
            and not spec.labels_path
            and wanted not in ((-1,), table.labels)
            and not table.labels[0].startswith(str(spec.label))
        ):
            raise InputError(f"{key}: {table.origin} sets its labels apart itself; remove the key")
        return list(table.labels)
    if not wanted:
        if table.white is not None and not spec.needs_download:
            raise InputError(f"{table.origin} holds images without labels; add `labels_path`")
        remarks.notes.append("no `label` was given, so the last column is the label")
        return [table.columns[-1]]
    names = list(dict.fromkeys(find(key, wanted, table.columns)))
    if key != "label" and len(names) < 2:
        raise InputError(f"{key}: one column is not a distribution; list one for each class")
    return names


def _aligned(test: Table, train: Table, needed: list[str], remarks: Remarks) -> Table:
    """The test table under the training table's names: by name where both have them."""
    if test.named and train.named:
        if absent := [name for name in needed if name not in test.frame.columns]:
            raise InputError(
                f"{test.origin} lacks the column {listed(map(repr, absent))} of the training "
                "file; give both files the same header"
            )
        if extra := [name for name in test.columns if name not in train.frame.columns]:
            remarks.notes.append(f"ignored, as only the test file has them: {listed(extra)}")
        return test
    if len(test.columns) != len(train.columns):
        raise InputError(
            f"{test.origin} has {counted(len(test.columns), 'column')}, but {train.origin} has "
            f"{len(train.columns)}; give both files the same columns"
        )
    return replace(test, frame=test.frame.set_axis(train.columns, axis="columns"))


def _respelt_labels(
    tables: list[Table], name: str, spec: DatasetSpec, remarks: Remarks
) -> list[Table]:
    """With `keep` and `rename` applied, and without a full stop that only the test labels have."""
    renames = dict(spec.rename)
    texts = [as_text(table.frame[name], {*spec.keep, *renames}) for table in tables]
    seen = [set(text.dropna()) for text in texts]
    for old in renames.keys() - set.union(*seen):
        with under("rename"):
            raise unknown("label", old, sorted(set.union(*seen)))
    stopped = {f"{label}.": label for label in seen[0]}
    if not renames and len(seen) > 1 and seen[1] and seen[1] <= stopped.keys() - seen[0]:
        renames = stopped
        remarks.notes.append("the full stop that ends each test label was left out")
    if not (renames or spec.keep):
        return tables
    return [
        replace(table, frame=table.frame.assign(**{name: text.replace(renames).astype("category")}))
        for table, text in zip(tables, texts, strict=True)
    ]


def _labelled(table: Table, labels: list[str], remarks: Remarks) -> Table:
    """The table without the rows that have no hard label."""
    missing = np.zeros(len(table.frame), dtype=bool)
    if len(labels) == 1:
        missing = as_text(table.frame[labels[0]]).isna().to_numpy()
    if missing.all():
        raise InputError(f"{table.origin} has no row with a label in {labels[0]!r}; check `label`")
    if not missing.any():
        return table
    words = set(table.frame[labels[0]][missing].dropna().astype(str).str.strip()) - {"", "?"}
    remarks.warnings.append(
        f"dropped {counted(int(missing.sum()), 'row')} without a label: "
        f"{table.unit} {listed(table.frame.index[missing])}"
        + f"; if that is a class, add `keep: {json.dumps(sorted(words))}`"
        * bool(words)
    )
    return replace(table, frame=table.frame[~missing])


def _soft_labels(
    tables: list[Table], labels: list[str], decimal: str, spec: DatasetSpec
) -> tuple[tuple[str, ...], list[np.ndarray], str]:
    weights = [
        np.column_stack([numbers_in(table, name, decimal, "mend the cell") for name in labels])
        for table in tables
    ]
    counts = are_counts(weights[0]) if tables[0].labels else bool(spec.counts)
    p = [distribution(w, counts, table.place) for w, table in zip(weights, tables, strict=True)]
    # The columns of a label array are named "y 0", "y 1", …
    stem = labels[0].removesuffix("0") if tables[0].labels and labels[0].endswith(" 0") else ""
    classes = tuple(name.removeprefix(stem) for name in labels)
    return classes, p, f"the {'vote counts' if counts else 'probabilities'} in {listed(labels, 4)}"
