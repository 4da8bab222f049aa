"""From tables to labelled rows: each column holds labels, a feature, groups or answers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.listing import listed
from hbounds.data.categories import category_codes, spellings
from hbounds.data.columns.identifiers import id_columns
from hbounds.data.columns.kinds import typed_features
from hbounds.data.columns.labels import expert_answers, hard_labels, soft_labels
from hbounds.data.limits import Limits
from hbounds.data.lookup import find_columns, likely_label
from hbounds.data.raw import RawData, Rows
from hbounds.data.readers.table import Table, decimal_mark
from hbounds.data.remarks import Remarks, counted
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import as_text

_EXPERT_KEY = "target.defer.expert"


@dataclass(frozen=True)
class _ColumnRoles:
    """The names of the columns that are used, by their role."""

    features: list[str]
    labels: list[str]  # one, or one for each class
    group: list[str]  # one or none
    experts: list[str]

    @property
    def used(self) -> list[str]:
        return self.features + self.labels + self.group + self.experts


def interpret(tables: list[Table], spec: DatasetSpec, limits: Limits, remarks: Remarks) -> RawData:
    """The labelled rows of a training table, and of a test table if there is one.

    The training table decides each column's role and kind, and the decimal mark.
    """
    train = tables[0]
    roles = _assign_roles(train, spec, remarks)
    tables = [train, *(_align_columns(test, train, roles.used, remarks) for test in tables[1:])]
    if len(roles.labels) == 1:
        tables = _rename_labels(tables, roles.labels[0], spec, remarks)
    elif spec.rename:
        raise InputError("rename: it is for one column of labels; rename the columns instead")
    tables = [_drop_unlabelled_rows(table, roles.labels, remarks) for table in tables]

    categorical = find_columns("categorical", spec.categorical, train.columns)
    may_be_numeric = [name for name in roles.features + roles.labels if name not in categorical]
    decimal = spec.decimal or train.decimal or decimal_mark(train, may_be_numeric)
    if decimal == ",":
        remarks.notes.append("numbers read with a decimal comma")

    frames = typed_features(tables, roles.features, categorical, decimal, spec.keep, remarks)
    if len(roles.labels) == 1:
        (name,) = roles.labels
        labels = hard_labels(tables, name, name in categorical, decimal, spec, limits, remarks)
    else:
        labels = soft_labels(tables, roles.labels, decimal, spec)
    groups: Sequence[np.ndarray | None] = [None] * len(tables)
    if roles.group:
        (name,) = roles.group
        groups = _group_codes(tables, name, name in categorical, decimal)
    with under(_EXPERT_KEY):
        answers = [
            expert_answers(table, roles.experts, labels.classes, spec, decimal) for table in tables
        ]
    if roles.experts:
        remarks.notes.append(
            f"read as an expert's answers, and not as features: {listed(roles.experts)}"
        )
    parts = [
        Rows(frames[index], labels.p[index], groups[index], answers[index])
        for index in range(len(tables))
    ]
    parts = _drop_ids(parts, train, spec, remarks)

    kept = {*parts[0].features.columns, *roles.labels}
    source = Source(
        columns=train.columns,
        classes=labels.classes,
        label_columns=tuple(roles.labels),
        dropped=tuple(name for name in train.columns if name not in kept),
        other_labels=tuple(old for old, _ in spec.rename),
        decimal=decimal,
        separator=train.separator,
        first_index=train.first_index,
        image=train.image,
        white=train.white,
    )
    return RawData(
        train=parts[0],
        test=parts[1] if len(parts) > 1 else None,
        source=source,
        label_source=labels.source,
        order_in_doubt=labels.order_in_doubt,
    )


def _assign_roles(table: Table, spec: DatasetSpec, remarks: Remarks) -> _ColumnRoles:
    """Every column that the spec gives no other role, and does not drop, is a feature."""
    if len(table.columns) < 2:
        raise InputError(
            f'{table.origin} was read as one column; name its separator, like `sep: ":"`, '
            "or add `format: spaces`"
        )
    dropped = find_columns("drop", spec.drop, table.file_columns)
    group = find_columns("group", spec.group_columns, table.file_columns)
    experts = find_columns(_EXPERT_KEY, spec.experts, table.file_columns)
    labels = _label_columns(table, spec, dropped + group + experts, remarks)

    other_cure = "name another column"
    if not spec.label_columns:
        other_cure += ", or set `label`"
    for key, names, cure in (
        ("group", group, other_cure),
        (_EXPERT_KEY, experts, other_cure),
        ("drop", dropped, "remove it, or set `label`"),
    ):
        for name in labels:
            if name in names:
                raise InputError(f"{key}: {name!r} holds the labels; {cure}")
    if dropped:
        remarks.notes.append(f"dropped as asked: {listed(dropped)}")

    not_features = {*labels, *dropped, *group, *experts}
    features = [name for name in table.columns if name not in not_features]
    if not features:
        raise InputError(f"{table.origin} has no column left for features; shorten `drop`")
    return _ColumnRoles(features, labels, group, experts)


def _label_columns(
    table: Table, spec: DatasetSpec, taken: list[str], remarks: Remarks
) -> list[str]:
    """The format's own label columns, or the spec's, or else the likeliest that is not `taken`."""
    key = _label_key(spec)
    if table.label_columns:
        if not _agrees_with_format(spec, table):
            raise InputError(
                f"{key}: the format of {table.origin} already says which its labels are; "
                "remove the key"
            )
        return list(table.label_columns)
    if not spec.label_columns:
        return [_default_label(table, spec, taken, remarks)]
    names = list(dict.fromkeys(find_columns(key, spec.label_columns, table.columns)))
    if key != "label" and len(names) < 2:
        raise InputError(f"{key}: one column is not a distribution; list one for each class")
    return names


def _label_key(spec: DatasetSpec) -> str:
    if spec.probabilities:
        return "probabilities"
    if spec.counts:
        return "counts"
    return "label"


def _agrees_with_format(spec: DatasetSpec, table: Table) -> bool:
    """Whether the labels that the reader set apart are those that the spec asks for, if any."""
    reader_followed_spec = bool(table.replaced_columns or spec.labels_path)
    names_them = spec.label_columns in ((), (-1,), table.label_columns)
    names_their_array = table.label_columns[0].startswith(str(spec.label))  # "y" for "y 0", "y 1"
    return reader_followed_spec or names_them or names_their_array


def _default_label(table: Table, spec: DatasetSpec, taken: list[str], remarks: Remarks) -> str:
    last = table.columns[-1]
    if spec.needs_download:
        return last
    if table.white is not None:
        raise InputError(f"{table.origin} holds images without labels; add `labels_path`")
    # The last column stays a candidate even if it is taken: the one before it may be anything.
    candidates = [name for name in table.columns if name == last or name not in taken]
    label = likely_label(candidates, table.class_columns, table.origin)
    which = "the last column" if label == last else f"column {label!r}"
    remarks.notes.append(f"no `label` was given, so {which} is the label")
    return label


def _align_columns(test: Table, train: Table, needed: list[str], remarks: Remarks) -> Table:
    """The test table under the training table's names: by name if both have them, or by place."""
    if test.has_names and train.has_names:
        absent = [repr(name) for name in needed if name not in test.frame.columns]
        if absent:
            raise InputError(
                f"{test.origin} lacks the column {listed(absent)} of the training "
                "file; give both files the same header"
            )
        extra = [name for name in test.columns if name not in train.frame.columns]
        if extra:
            remarks.notes.append(f"ignored, as only the test file has them: {listed(extra)}")
        return test
    if len(test.columns) != len(train.columns):
        raise InputError(
            f"{test.origin} has {counted(len(test.columns), 'column')}, but {train.origin} has "
            f"{len(train.columns)}; give both files the same columns"
        )
    return replace(test, frame=test.frame.set_axis(train.columns, axis="columns"))


def _rename_labels(
    tables: list[Table], name: str, spec: DatasetSpec, remarks: Remarks
) -> list[Table]:
    """The tables with the spec's `keep` and `rename` applied to their label column."""
    renames = dict(spec.rename)
    texts = [as_text(table.frame[name], kept={*spec.keep, *renames}) for table in tables]
    labels_by_table = [set(text.dropna()) for text in texts]
    all_labels = set.union(*labels_by_table)
    for old in renames:
        if old not in all_labels:
            with under("rename"):
                raise unknown("label", old, sorted(all_labels))
    if not renames and len(tables) == 2:
        renames = _without_full_stops(labels_by_table[0], labels_by_table[1], remarks)
    if not renames and not spec.keep:
        return tables

    # As declared categories, the kept labels are never again taken for missing values.
    dtype = tables[0].frame[name].dtype
    if getattr(dtype, "ordered", False):
        declared = as_text(pd.Series(dtype.categories, dtype=dtype))
        in_order = pd.concat([declared, *texts]).replace(renames).dropna().unique()
        dtype = pd.CategoricalDtype(in_order, ordered=True)
    else:
        dtype = "category"
    renamed = []
    for table, text in zip(tables, texts, strict=True):
        column = text.replace(renames).astype(dtype)
        renamed.append(replace(table, frame=table.frame.assign(**{name: column})))
    return renamed


def _without_full_stops(train: set[str], test: set[str], remarks: Remarks) -> dict[str, str]:
    """The renames if each test label is a training label with a full stop, as in UCI's Adult."""
    renames = {f"{label}.": label for label in train}
    if test and test <= renames.keys() - train:
        remarks.notes.append("the full stop that ends each test label was left out")
        return renames
    return {}


def _drop_unlabelled_rows(table: Table, labels: list[str], remarks: Remarks) -> Table:
    """The table without the rows that have no label, or with soft labels no vote."""
    is_hard = len(labels) == 1
    unlabelled = np.ones(len(table.frame), dtype=bool)
    for name in labels:
        text = as_text(table.frame[name])
        is_empty = text.isna() if is_hard else text.fillna("0") == "0"
        unlabelled &= is_empty.to_numpy()
    if unlabelled.all():
        raise InputError(f"{table.origin} has no row with a label in {labels[0]!r}; check `label`")
    if not unlabelled.any():
        return table

    warning = (
        f"dropped {counted(int(unlabelled.sum()), 'row')} without a label: "
        f"{table.unit} {listed(table.frame.index[unlabelled])}"
    )
    cells = table.frame[labels[0]][unlabelled].dropna()
    words = set(cells.astype(str).str.strip()) - {"", "?"}
    if is_hard and words:
        warning += f"; if that is a class, add `keep: {json.dumps(sorted(words))}`"
    remarks.warnings.append(warning)
    return replace(table, frame=table.frame[~unlabelled])


def _group_codes(
    tables: list[Table], name: str, is_categorical: bool, decimal: str
) -> list[np.ndarray]:
    """For each table, an integer for each row's group. A group in both tables is refused.

    Groups are compared by what they stand for, so that 7 and 007 are one, unless the column is
    listed as categorical.
    """
    texts = []
    for table in tables:
        text = spellings(table.frame[name], "." if is_categorical else decimal, kept=["None"])
        if text.isna().any():
            place = table.place(int(text.isna().argmax()))
            raise InputError(f"group: {place} has no value in {name!r}; fill it in")
        texts.append(text)
    cells = pd.concat(texts)
    codes = pd.factorize(cells)[0] if is_categorical else category_codes(cells, decimal)
    if len(tables) == 1:
        return [codes]

    train, test = np.split(codes, [len(texts[0])])
    shared = sorted(set(texts[0][np.isin(train, test)]))
    if shared:
        raise InputError(
            f"group: both the training and the test part have rows of {listed(shared, 4)}; move "
            "each group to one part, or give all rows as one file"
        )
    return [train, test]


def _drop_ids(parts: list[Rows], table: Table, spec: DatasetSpec, remarks: Remarks) -> list[Rows]:
    """The parts without their id columns. A column that any key treats as a feature is one."""
    if table.image or table.white:
        return parts
    stated_features = {
        *find_columns("keep_columns", spec.keep_columns, table.columns),
        *find_columns("categorical", spec.categorical, table.columns),
        *find_columns("perturb", spec.perturb, table.columns),
        *find_columns("budget", [column for column, _ in spec.budget], table.columns),
    }
    ids = id_columns(parts, table, stated_features, remarks)
    return [replace(part, features=part.features.drop(columns=ids)) for part in parts]
