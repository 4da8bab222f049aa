"""The user's threat model, `perturb`, `budget` and `clip`, in terms of scaled features."""

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.lookup import find
from hbounds.data.preparation.scaling import Scaling
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.source import Source
from hbounds.data.spec import ColumnKey, DatasetSpec

_ROUNDING = 1e-9


def radii_of(spec: DatasetSpec, encoder: Encoder, remarks: Remarks) -> np.ndarray:
    """How far γ = 1 moves each feature, [d]. Once a key names columns, the others are fixed."""
    owner, indicator = encoder.owners, encoder.is_indicator
    perturbed = _feature_columns("perturb", spec.perturb, encoder.source)
    budgeted = _feature_columns(
        "budget", tuple(column for column, _ in spec.budget), encoder.source
    )
    radii = (np.isin(owner, perturbed) if perturbed or budgeted else ~indicator).astype(float)
    for name, (_, amount) in zip(budgeted, spec.budget, strict=True):
        if indicator[owner == name].any():
            raise InputError(f"budget: {name!r} is categorical, so it has no units; remove it")
        if budgeted.count(name) > 1:
            raise InputError(f"budget: {name!r} is given by both name and index; keep one")
        if perturbed and name not in perturbed and amount > 0:
            raise InputError(f"budget: {name!r} is not in `perturb`; add it there, or remove it")
        radii[owner == name] = amount / np.array(encoder.width)[owner == name]
    if idle := [name for name in dict.fromkeys(perturbed + budgeted) if name not in owner]:
        remarks.warnings.append(f"not perturbed, since they were dropped: {listed(idle)}")
    if relaxed := dict.fromkeys(owner[indicator & (radii > 0)]):
        remarks.warnings.append(
            f"the adversary moves the indicators of {listed(relaxed)} as if they were numbers"
        )
    if not radii.any():
        remarks.warnings.append(
            "every column is fixed, so γ has no effect; list columns under `perturb` to move them"
        )
    elif fixed := dict.fromkeys(owner[radii == 0]):
        remarks.notes.append(f"the adversary cannot move: {listed(fixed)}")
    return radii


def _feature_columns(key: str, wanted: tuple[ColumnKey, ...], source: Source) -> list[str]:
    names = find(key, wanted, source.columns)
    features = set(source.feature_columns)
    for name in names:
        if name not in features:
            raise InputError(f"{key}: {name!r} is a label or is in `drop`; remove it from `{key}`")
    return names


def clip_box(
    clip: tuple[float, float],
    train: np.ndarray,
    test: np.ndarray,
    radii: np.ndarray,
    scaling: Scaling,
    remarks: Remarks,
) -> np.ndarray:
    """The box [2, d] that the adversary stays in. It holds every point of both parts.

    `clip` is read before the division by the norm's radius, so [0, 1] is the pixel range
    under every norm.
    """
    lo, hi = np.array(clip) / scaling.radius
    moving = radii > 0
    least, most = train.min(axis=0), train.max(axis=0)
    if (moving & ((least < lo - _ROUNDING) | (most > hi + _ROUNDING))).any():
        span = scaling.radius * least[moving].min(), scaling.radius * most[moving].max()
        raise InputError(
            f"clip: the scaled training values run from {span[0]:.4g} to {span[1]:.4g}, outside "
            f"[{clip[0]:g}, {clip[1]:g}]; widen `clip`, or use the default `scale` with [0, 1]"
        )
    least = np.minimum(np.minimum(least, test.min(axis=0)), lo)
    most = np.maximum(np.maximum(most, test.max(axis=0)), hi)
    remarks.notes.append(f"the adversary keeps scaled values in [{clip[0]:g}, {clip[1]:g}]")
    if wider := int((moving & ((least < lo - _ROUNDING) | (most > hi + _ROUNDING))).sum()):
        remarks.warnings.append(
            f"`clip` was widened for {counted(wider, 'feature')}, to hold the evaluation rows"
        )
    return np.stack([least, most])
