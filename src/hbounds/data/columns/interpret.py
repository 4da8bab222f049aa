"""Giving a table's columns their roles: labels, features, or dropped."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under, unknown
from hbounds.data.categories import category_codes, spellings
from hbounds.data.columns.identifiers import id_columns
from hbounds.data.columns.kinds import numbers_in, typed
from hbounds.data.columns.labels import Labels, answers_in, are_counts, distribution, one_hot
from hbounds.data.limits import Limits
from hbounds.data.lookup import find, likely_label
from hbounds.data.raw import Raw, Rows
from hbounds.data.readers.table import Table, decimal_mark
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import as_text


def interpret(tables: list[Table], spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Raw:
    """The labelled rows of a training table, and of a test table if there is one."""
    first = tables[0]
    if len(first.columns) < 2:
        raise InputError(
            f'{first.origin} came back as one column; name its separator, like `sep: ":"`, '
            "or add `format: spaces`"
        )
    dropped = find("drop", spec.drop, first.source or first.columns)
    group = find("group", spec.group_columns, first.source or first.columns)
    experts = find("target.defer.expert", spec.experts, first.source or first.columns)
    labels = _label_columns(first, spec, group + experts, remarks)
    for key, names in (("group", group), ("target.defer.expert", experts)):
        for name in set(names) & set(labels):
            cure = "name another column" + ("" if spec.label_columns else ", or set `label`")
            raise InputError(f"{key}: {name!r} holds the labels; {cure}")
    if both := [name for name in labels if name in dropped]:
        raise InputError(f"drop: {both[0]!r} holds the labels; remove it, or set `label`")
    if dropped:
        remarks.notes.append(f"dropped as asked: {listed(dropped)}")
    aside = {*labels, *dropped, *group, *experts}
    features = [name for name in first.columns if name not in aside]
    if not features:
        raise InputError(f"{first.origin} has no column left for features; shorten `drop`")
    needed = features + labels + group + experts
    tables = [first, *(_aligned(test, first, needed, remarks) for test in tables[1:])]
    if len(labels) == 1:
        tables = _respelt_labels(tables, labels[0], spec, remarks)
    elif spec.rename:
        raise InputError("rename: it is for one column of labels; rename the columns instead")
    tables = [_labelled(table, labels, remarks) for table in tables]

    categorical = find("categorical", spec.categorical, first.columns)
    measured = [name for name in features + labels if name not in categorical]
    decimal = spec.decimal or first.decimal or decimal_mark(first, measured)
    if decimal == ",":
        remarks.notes.append("numbers read with a decimal comma")
    frames = typed(tables, features, categorical, decimal, remarks, spec.keep)
    if len(labels) == 1:
        declared = labels[0] in categorical
        found = one_hot(tables, labels[0], declared, decimal, spec.class_order, limits, remarks)
    else:
        found = _soft_labels(tables, labels, decimal, spec)
    groups: Sequence[np.ndarray | None] = [None] * len(tables)
    if group:
        groups = _groups(tables, group[0], decimal, declared=group[0] in categorical)
    with under("target.defer.expert"):
        answers = [answers_in(t, experts, found.classes, spec, decimal) for t in tables]
    if experts:
        remarks.notes.append(f"an expert's answers, and no feature: {listed(experts)}")
    parts = [Rows(*part) for part in zip(frames, found.p, groups, answers, strict=True)]
    if not (first.image or first.white):
        ids = id_columns(parts, first, _stated_features(first, spec), remarks)
        parts = [replace(part, features=part.features.drop(columns=ids)) for part in parts]
    used = {*parts[0].features.columns, *labels}
    source = Source(
        columns=first.columns,
        classes=found.classes,
        label_columns=tuple(labels),
        dropped=tuple(name for name in first.columns if name not in used),
        other_labels=tuple(old for old, _ in spec.rename),
        decimal=decimal,
        separator=first.separator,
        first_index=first.first_index,
        image=first.image,
        white=first.white,
    )
    test = parts[1] if len(parts) > 1 else None
    return Raw(parts[0], test, source, found.source, order_in_doubt=found.order_in_doubt)


def _stated_features(table: Table, spec: DatasetSpec) -> set[str]:
    """A column that any key treats as a feature is one."""
    named = {"keep_columns": spec.keep_columns, "categorical": spec.categorical}
    named |= {"perturb": spec.perturb, "budget": tuple(column for column, _ in spec.budget)}
    return {name for key, columns in named.items() for name in find(key, columns, table.columns)}


def _groups(tables: list[Table], name: str, decimal: str, declared: bool) -> list[np.ndarray]:
    """A number for each value of the column. Only `declared` categories differ by spelling."""
    mark = "." if declared else decimal
    texts = [spellings(table.frame[name], mark, kept=["None"]) for table in tables]
    for table, text in zip(tables, texts, strict=True):
        if text.isna().any():
            where = table.place(int(text.isna().argmax()))
            raise InputError(f"group: {where} has no value in {name!r}; fill it in")
    cells = pd.concat(texts)
    codes = pd.factorize(cells)[0] if declared else category_codes(cells, decimal)
    train, test = np.split(codes, [len(texts[0])])
    if shared := sorted(set(texts[0][np.isin(train, test)])):
        raise InputError(
            f"group: both the training and the test part have rows of {listed(shared, 4)}; move "
            "each group to one part, or give all rows as one file"
        )
    return [train, test][: len(texts)]


def _label_columns(
    table: Table, spec: DatasetSpec, group: list[str], remarks: Remarks
) -> list[str]:
    key = "probabilities" if spec.probabilities else "counts" if spec.counts else "label"
    wanted = spec.label_columns
    if table.labels:
        followed = table.source or spec.labels_path or wanted in ((), (-1,), table.labels)
        if not (followed or table.labels[0].startswith(str(spec.label))):
            raise InputError(f"{key}: {table.origin} sets its labels apart itself; remove the key")
        return list(table.labels)
    if not wanted:
        if spec.needs_download:
            return [table.columns[-1]]
        if table.white is not None:
            raise InputError(f"{table.origin} holds images without labels; add `labels_path`")
        # A dropped last column is not passed over: the one before it may be anything.
        aside = {*find("drop", spec.drop, table.columns), *group} - {table.columns[-1]}
        names = [name for name in table.columns if name not in aside]
        label = likely_label(names, table.declared, table.origin)
        which = "the last column" if label == table.columns[-1] else f"column {label!r}"
        remarks.notes.append(f"no `label` was given, so {which} is the label")
        return [label]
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
    kind = tables[0].frame[name].dtype
    if getattr(kind, "ordered", False):
        names = as_text(pd.Series(kind.categories, dtype=kind))
        kind = pd.CategoricalDtype(
            pd.concat([names, *texts]).replace(renames).dropna().unique(), True
        )
    else:
        kind = "category"
    return [
        replace(table, frame=table.frame.assign(**{name: text.replace(renames).astype(kind)}))
        for table, text in zip(tables, texts, strict=True)
    ]


def _labelled(table: Table, labels: list[str], remarks: Remarks) -> Table:
    """The table without the rows that have no label, or no vote."""
    missing = np.ones(len(table.frame), dtype=bool)
    for name in labels:
        text = as_text(table.frame[name])
        missing &= (text.isna() if len(labels) == 1 else text.fillna("0") == "0").to_numpy()
    if missing.all():
        raise InputError(f"{table.origin} has no row with a label in {labels[0]!r}; check `label`")
    if not missing.any():
        return table
    words = set(table.frame[labels[0]][missing].dropna().astype(str).str.strip()) - {"", "?"}
    cure = f"; if that is a class, add `keep: {json.dumps(sorted(words))}`"
    remarks.warnings.append(
        f"dropped {counted(int(missing.sum()), 'row')} without a label: "
        f"{table.unit} {listed(table.frame.index[missing])}"
        + (cure if words and len(labels) == 1 else "")
    )
    return replace(table, frame=table.frame[~missing])


def _soft_labels(tables: list[Table], labels: list[str], decimal: str, spec: DatasetSpec) -> Labels:
    weights = [
        np.column_stack([numbers_in(table, name, decimal, "mend the cell") for name in labels])
        for table in tables
    ]
    counts = are_counts(weights[0]) if tables[0].labels else bool(spec.counts)
    p = [distribution(w, counts, table.place) for w, table in zip(weights, tables, strict=True)]
    # The columns of a label array are named "y 0", "y 1", …
    stem = labels[0].removesuffix("0") if tables[0].labels and labels[0].endswith(" 0") else ""
    classes = tuple(name.removeprefix(stem) for name in labels)
    kind = "vote counts" if counts else "probabilities"
    return Labels(classes, p, f"the {kind} in {listed(labels, 4)}")
