"""The user's threat model (`perturb`, `budget` and `clip`), in terms of the scaled features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.dataset import Points
from hbounds.data.encoder import Encoder
from hbounds.data.lookup import find_columns
from hbounds.data.preparation.scaling import Scaling
from hbounds.data.remarks import Remarks, counted
from hbounds.data.source import Source
from hbounds.data.spec import ColumnKey, DatasetSpec

_ROUNDING = 1e-9  # by which a scaled value may pass `clip` without a message


def feature_radii(spec: DatasetSpec, encoder: Encoder, remarks: Remarks) -> np.ndarray:
    """How far γ = 1 moves each scaled feature, [d].

    By default it is 1 for a number and 0 for a category's indicator. Once a key names columns, it
    is 1 for those in `perturb`, amount / width for those in `budget`, and 0 for the others.
    """
    perturbed = _feature_columns("perturb", spec.perturb, encoder.source)
    budgeted = _feature_columns("budget", [column for column, _ in spec.budget], encoder.source)
    if perturbed or budgeted:
        radii = np.where(np.isin(encoder.column_names, perturbed), 1.0, 0.0)
    else:
        radii = np.where(encoder.is_indicator, 0.0, 1.0)

    width = np.array(encoder.width)
    for name, (_, amount) in zip(budgeted, spec.budget, strict=True):
        in_column = encoder.column_names == name
        if encoder.is_indicator[in_column].any():
            raise InputError(f"budget: {name!r} is categorical, so it has no units; remove it")
        if budgeted.count(name) > 1:
            raise InputError(f"budget: {name!r} is given by both name and index; keep one")
        if perturbed and name not in perturbed and amount > 0:
            raise InputError(f"budget: {name!r} is not in `perturb`; add it there, or remove it")
        radii[in_column] = amount / width[in_column]

    _remark_on_radii(radii, perturbed + budgeted, encoder, remarks)
    return radii


def _feature_columns(key: str, wanted: Sequence[ColumnKey], source: Source) -> list[str]:
    names = find_columns(key, wanted, source.columns)
    features = set(source.feature_columns)
    for name in names:
        if name not in features:
            raise InputError(f"{key}: {name!r} is a label or is in `drop`; remove it from `{key}`")
    return names


def _remark_on_radii(
    radii: np.ndarray, requested: list[str], encoder: Encoder, remarks: Remarks
) -> None:
    columns = encoder.column_names
    dropped = [name for name in dict.fromkeys(requested) if name not in columns]
    if dropped:
        remarks.warnings.append(f"not perturbed, since they were dropped: {listed(dropped)}")
    moving_categorical = dict.fromkeys(columns[encoder.is_indicator & (radii > 0)])
    if moving_categorical:
        remarks.warnings.append(
            f"the adversary moves the indicators of {listed(moving_categorical)} as if they were "
            "numbers"
        )
    fixed = dict.fromkeys(columns[radii == 0])
    if not radii.any():
        remarks.warnings.append(
            "every column is fixed, so γ has no effect; list columns under `perturb` to move them"
        )
    elif fixed:
        remarks.notes.append(f"the adversary cannot move: {listed(fixed)}")


def clip_box(
    clip: tuple[float, float],
    train: Points,
    test: Points,
    radii: np.ndarray,
    scaling: Scaling,
    remarks: Remarks,
) -> np.ndarray:
    """The box [2, d] that the adversary stays in: `clip`, widened to hold every point.

    `clip` is in the units before the division by the largest norm, so that [0, 1] is the range of
    a pixel under every norm. Training values outside it are refused.
    """
    lower, upper = np.array(clip) / scaling.largest_norm
    movable = radii > 0
    interval = f"[{clip[0]:g}, {clip[1]:g}]"

    def count_outside(least: np.ndarray, most: np.ndarray) -> int:
        is_outside = (least < lower - _ROUNDING) | (most > upper + _ROUNDING)
        return int(np.count_nonzero(movable & is_outside))

    train_least, train_most = _feature_ranges(train)
    if count_outside(train_least, train_most):
        least = scaling.largest_norm * train_least[movable].min()
        most = scaling.largest_norm * train_most[movable].max()
        raise InputError(
            f"clip: the scaled training values run from {least:.4g} to {most:.4g}, outside "
            f"{interval}; widen `clip`, or use the default `scale` with [0, 1]"
        )
    remarks.notes.append(f"the adversary keeps scaled values in {interval}")

    test_least, test_most = _feature_ranges(test)
    widened = count_outside(test_least, test_most)
    if widened:
        remarks.warnings.append(
            f"`clip` was widened for {counted(widened, 'feature')}, to hold the evaluation rows"
        )
    box_lower = np.minimum(np.minimum(train_least, test_least), lower)
    box_upper = np.maximum(np.maximum(train_most, test_most), upper)
    return np.stack([box_lower, box_upper])


def _feature_ranges(points: Points) -> np.ndarray:
    """The least and the greatest x, [2, d], without turning all the stored bytes into floats."""
    extremes = np.stack([points.stored.min(axis=0), points.stored.max(axis=0)])
    return replace(points, stored=extremes).x
