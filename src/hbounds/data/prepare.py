"""From a dataset's spec to the points that training and evaluation see.

`read` does the work that is the same for every fold and norm: it loads the rows, finds the groups
and deals the folds. `prepare` then splits, encodes, relabels and scales them, and sets up the
threat model. Whatever is fitted sees the training part alone.
"""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from hbounds.data.builtin import built_in
from hbounds.data.class_shares import differ_beyond_chance
from hbounds.data.columns.interpret import interpret
from hbounds.data.dataset import Dataset, Description, Points
from hbounds.data.encoder import Encoder
from hbounds.data.encoding import unscaled_values
from hbounds.data.generators import with_label_noise
from hbounds.data.limits import Limits
from hbounds.data.preparation.features import fit_encoder
from hbounds.data.preparation.grouping import group_copies
from hbounds.data.preparation.perturbation import clip_box, feature_radii
from hbounds.data.preparation.pixels import recognize_images
from hbounds.data.preparation.relabel import pooled, with_teacher_labels
from hbounds.data.preparation.scaling import Scaling, fit_scaling
from hbounds.data.preparation.split import class_repeats, split, with_folds
from hbounds.data.raw import RawData, Rows
from hbounds.data.readers.openml import download
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec


def read(spec: DatasetSpec, limits: Limits, downloads: Path) -> tuple[RawData, Remarks]:
    """The labelled rows with their groups and folds, and what the user should know of them."""
    remarks = Remarks()
    raw = _load(spec, limits, downloads, remarks)
    raw = recognize_images(raw, spec)
    limits.check_classes(len(raw.classes))
    raw = group_copies(raw, spec, remarks)
    raw = with_folds(raw, spec)
    return raw, remarks


def prepare(
    spec: DatasetSpec, norm: float, limits: Limits, source: tuple[RawData, Remarks]
) -> Dataset:
    """Split, encode and scale the `source` that `read` gave, for an adversary in this norm."""
    if spec.source == "witness":
        spec = replace(spec, scale="none")
    raw, shared_remarks = source
    remarks = deepcopy(shared_remarks)  # other folds and norms start from the same ones

    train_rows, test_rows = split(raw, spec, remarks)
    repeats = class_repeats(raw, spec, remarks)
    encoder = fit_encoder(raw, train_rows.features, test_rows.features, spec, limits, remarks)
    train, test = _encode(train_rows, test_rows, encoder, spec)
    train, test = _relabel(train, test, spec)
    whole = _in_file_order(train_rows, test_rows, train, test) if spec.folds else None

    scaling = fit_scaling(train.stored, encoder, spec.scale, norm, remarks)
    encoder = replace(
        encoder, offset=tuple(scaling.offset.tolist()), width=tuple(scaling.width.tolist())
    )
    train = _scale_(train, encoder)
    test = _scale_(test, encoder)
    test = _pool_evaluation_rows(test, remarks)

    radii = feature_radii(spec, encoder, remarks)
    clip = clip_box(spec.clip, train, test, radii, scaling, remarks) if spec.clip else None

    train_counts = train.p.sum(axis=0)
    test_counts = test.p.sum(axis=0)
    # Parts that were split or drawn here have the same shares by construction.
    has_own_test_part = raw.test is not None and not raw.is_synthetic
    description = Description(
        train_rows=len(train),
        test_rows=len(test),
        features=len(radii),
        classes=raw.classes,
        counts=_rounded(train_counts + test_counts),
        label_source=_label_source(spec, raw),
        synthetic=_how_synthetic(spec, raw),
        notes=tuple(dict.fromkeys(remarks.notes)),
        warnings=tuple(dict.fromkeys(remarks.warnings)),
        units=_radii_in_source_units(radii, encoder, scaling),
        shape=tuple(encoder.source.image or ()),
        repeats=repeats,
        order_in_doubt=raw.order_in_doubt,
        train_counts=_rounded(train_counts),
        test_counts=_rounded(test_counts),
        shares_differ=has_own_test_part and differ_beyond_chance(train_counts, test_counts),
    )
    return Dataset(train, test, radii, clip, description, encoder, whole=whole)


def _rounded(counts: np.ndarray) -> tuple[float, ...]:
    return tuple(np.round(counts, 6).tolist())


def _load(spec: DatasetSpec, limits: Limits, downloads: Path, remarks: Remarks) -> RawData:
    if spec.source is not None:
        return built_in(spec, limits, remarks)
    if spec.needs_download:
        tables = [download(spec, limits, downloads)]
    else:
        # Imported late, since a job that reads no file may lack the readers' libraries.
        from hbounds.data.readers.files import read_tables

        tables = read_tables(spec, limits, remarks)
    return interpret(tables, spec, limits, remarks)


def _encode(train: Rows, test: Rows, encoder: Encoder, spec: DatasetSpec) -> tuple[Points, Points]:
    """Both parts as unscaled points. Images stay bytes where scaling only divides them."""
    only_divided = encoder.source.white == 255 and spec.scale in ("unit", "range")
    are_bytes = all((part.features.dtypes == np.uint8).all() for part in (train, test))

    def encode(rows: Rows) -> Points:
        if only_divided and are_bytes:
            values = np.ascontiguousarray(rows.features)
        else:
            values = unscaled_values(encoder, rows.features)
        return Points(values, rows.p, groups=rows.groups, answers=rows.answers)

    return encode(train), encode(test)


def _relabel(train: Points, test: Points, spec: DatasetSpec) -> tuple[Points, Points]:
    if spec.labels == "teacher":
        train, test = with_teacher_labels(train, test)
    if spec.label_noise:
        train = with_label_noise(train, spec.label_noise)
        test = with_label_noise(test, spec.label_noise)
    return train, test


def _in_file_order(
    train_rows: Rows, test_rows: Rows, train: Points, test: Points
) -> tuple[Points, np.ndarray]:
    """A fold's two parts as one, in the file's order, and the training rows' indices in it."""
    row_numbers = np.concatenate([train_rows.features.index, test_rows.features.index])
    order = row_numbers.argsort(stable=True)
    both = Points(np.vstack([train.stored, test.stored]), np.vstack([train.p, test.p]))
    train_indices = order.argsort()[: len(train)]
    return both[order], train_indices.astype(np.int32)


def _scale_(points: Points, encoder: Encoder) -> Points:
    """Floats are scaled in place. Bytes get a divisor, which is the same for every pixel."""
    if points.stored.dtype == np.uint8:
        return replace(points, divisor=encoder.width[0])
    encoder.scale_(points.stored)
    return points


def _pool_evaluation_rows(test: Points, remarks: Remarks) -> Points:
    test, changed_rows = pooled(test)
    if changed_rows:
        remarks.notes.append(
            f"{counted(changed_rows, 'evaluation row')} share their features with a row labelled "
            "otherwise, and take the mean of those labels"
        )
    if test.groups is not None:
        groups = counted(len(np.unique(test.groups)), "independent group")
        remarks.notes.append(f"standard errors count the evaluation rows as {groups}")
    return test


def _radii_in_source_units(
    radii: np.ndarray, encoder: Encoder, scaling: Scaling
) -> tuple[tuple[str, float], ...]:
    """How far γ = 1 moves each column. A categorical column's indicators all move alike."""
    distances = radii * scaling.width
    by_column = dict(zip(encoder.column_names.tolist(), distances.tolist(), strict=True))
    return tuple(by_column.items())


def _label_source(spec: DatasetSpec, raw: RawData) -> str:
    words = raw.label_source
    if spec.labels == "teacher":
        words = f"a logistic teacher fitted to {words}"
    if spec.label_noise:
        words = f"{words}, with {100 * spec.label_noise:g}% noise"
    return words


def _how_synthetic(spec: DatasetSpec, raw: RawData) -> str:
    if raw.is_synthetic:
        return "synthetic"
    if spec.labels == "teacher" or spec.label_noise > 0:
        return "semi-synthetic"
    return "real"
