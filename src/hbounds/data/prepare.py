"""From a dataset's spec to the points that training and evaluation see."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.data.builtin import built_in
from hbounds.data.columns.interpret import interpret
from hbounds.data.dataset import Dataset, Description, Points
from hbounds.data.encoder import Encoder
from hbounds.data.encoding import unscaled
from hbounds.data.generators import noisy
from hbounds.data.limits import Limits
from hbounds.data.preparation.features import (
    check_size,
    fit_encoder,
    remark_on_features,
    require_known_categories,
)
from hbounds.data.preparation.grouping import grouped
from hbounds.data.preparation.perturbation import clip_box, radii_of
from hbounds.data.preparation.pixels import as_images
from hbounds.data.preparation.relabel import pooled, taught
from hbounds.data.preparation.scaling import fit_scaling
from hbounds.data.preparation.split import class_repeats, split, with_folds
from hbounds.data.raw import Raw, Rows
from hbounds.data.readers.openml import download
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec


def read(spec: DatasetSpec, limits: Limits, downloads: Path) -> tuple[Raw, Remarks]:
    """The part of the work that is the same for every fold and norm."""
    remarks = Remarks()
    raw = as_images(_load(spec, limits, downloads, remarks), spec)
    limits.check_classes(len(raw.classes))
    return with_folds(grouped(raw, spec, remarks), spec), remarks


def prepare(spec: DatasetSpec, norm: float, limits: Limits, source: tuple[Raw, Remarks]) -> Dataset:
    """Split, encode and scale what was `read` for the ℓ`norm` adversary."""
    if spec.source == "witness":
        spec = replace(spec, scale="none")
    raw, remarks = source[0], deepcopy(source[1])
    parts, repeats = split(raw, spec, remarks), class_repeats(raw, spec, remarks)
    encoder, white = _fitted(raw, parts, spec, limits, remarks), raw.source.white
    as_bytes = white == 255 and spec.scale in ("unit", "range")
    as_bytes = as_bytes and all((part.features.dtypes == np.uint8).all() for part in parts)
    encode: Any = np.ascontiguousarray if as_bytes else partial(unscaled, encoder)
    train, test = (Points(encode(s.features), s.p, 1.0, s.groups, None, s.answers) for s in parts)
    if spec.labels == "teacher":
        train, test = taught(train, test)
    if spec.label_noise:
        train, test = noisy(train, spec.label_noise), noisy(test, spec.label_noise)

    whole = _whole(parts, train, test) if spec.folds else None
    scaling = fit_scaling(train.stored, encoder.is_indicator, spec.scale, white, norm, remarks)
    offset, width = tuple(scaling.offset.tolist()), tuple(scaling.width.tolist())
    encoder = replace(encoder, offset=offset, width=width)
    if as_bytes:
        train, test = (replace(part, divisor=float(scaling.width[0])) for part in (train, test))
    else:
        encoder.scale_(train.x)
        encoder.scale_(test.x)
    test, changed = pooled(test)
    if changed:
        remarks.notes.append(
            f"{counted(changed, 'evaluation row')} share their features with a row labelled "
            "otherwise, and take the mean of those labels"
        )
    if test.groups is not None:
        groups = counted(len(np.unique(test.groups)), "independent group")
        remarks.notes.append(f"standard errors count the evaluation rows as {groups}")
    radii = radii_of(spec, encoder, remarks)
    clip = None
    if spec.clip:
        clip = clip_box(spec.clip, _extremes(train), _extremes(test), radii, scaling, remarks)

    moves = zip(encoder.owners.tolist(), (radii * scaling.width).tolist(), strict=True)
    description = Description(
        train_rows=len(train),
        test_rows=len(test),
        features=len(radii),
        classes=raw.classes,
        counts=tuple(np.round(train.p.sum(axis=0) + test.p.sum(axis=0), 6).tolist()),
        label_source=_label_source(spec, raw),
        synthetic=_realism(spec, raw),
        notes=tuple(dict.fromkeys(remarks.notes)),
        warnings=tuple(dict.fromkeys(remarks.warnings)),
        units=tuple(dict(moves).items()),
        shape=tuple(encoder.source.image or ()),
        repeats=repeats,
        order_in_doubt=raw.order_in_doubt,
    )
    return Dataset(train, test, radii, clip, description, encoder, whole=whole)


def _fitted(
    raw: Raw, parts: tuple[Rows, Rows], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Encoder:
    """The encoder of the training part, as yet without its scaling."""
    train, test = (part.features for part in parts)
    source = raw.source
    has_pixels = bool(source.white or source.image)
    keep_constant = has_pixels or raw.synthetic == "synthetic" or spec.scale == "none"
    encoder = fit_encoder(source, train, keep_constant, remarks)
    check_size(encoder, len(train) + len(test), limits)
    if raw.test is not None:
        require_known_categories(encoder, test)
    remark_on_features(encoder, train, test, remarks)
    if has_pixels and not encoder.categorical:
        source = replace(source, pixel_range=(float(train.min().min()), float(train.max().max())))
    if len(encoder.numeric) < train.shape[1]:  # the pixels that are left make no image
        source = replace(source, image=None)
    return replace(encoder, source=source)


def _whole(parts: tuple[Rows, Rows], train: Points, test: Points) -> tuple[Points, np.ndarray]:
    order = np.concatenate([part.features.index for part in parts]).argsort(stable=True)
    both = Points(np.vstack([train.stored, test.stored]), np.vstack([train.p, test.p]))
    return both[order], order.argsort()[: len(train)].astype(np.int32)


def _extremes(points: Points) -> np.ndarray:
    return replace(points, stored=np.stack([points.stored.min(0), points.stored.max(0)])).x


def _load(spec: DatasetSpec, limits: Limits, downloads: Path, remarks: Remarks) -> Raw:
    if spec.source is not None:
        return built_in(spec, limits, remarks)
    if spec.needs_download:
        return interpret([download(spec, limits, downloads)], spec, limits, remarks)
    from hbounds.data.readers.detection import read_tables  # with libraries that a job may lack

    return interpret(read_tables(spec, limits, remarks), spec, limits, remarks)


def _label_source(spec: DatasetSpec, raw: Raw) -> str:
    source = raw.label_source
    if spec.labels == "teacher":
        source = f"a logistic teacher fitted to {source}"
    return f"{source}, with {100 * spec.label_noise:g}% noise" if spec.label_noise else source


def _realism(spec: DatasetSpec, raw: Raw) -> str:
    relabelled = spec.labels == "teacher" or spec.label_noise > 0
    return "semi-synthetic" if relabelled and raw.synthetic == "real" else raw.synthetic
