"""A stored evaluation or fit of any revision, as the present types."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hbounds.best_in_class.results import BestInClassFit, FailedFit
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Decisions, Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.store.fits import unpack_fit
from hbounds.store.records import Record
from hbounds.targets.base import Target

_TIE_BREAK = 1e-10  # far below any difference of gains, and above their rounding


def read_fit(record: Record) -> BestInClassFit | FailedFit:
    """What an earlier revision left out gets the value that claims least."""
    values, arrays = record.read()
    values = {"rows": 0, "separates": False} | values
    for side in ("target", "surrogate"):
        upper_end = values.setdefault(f"{side}_hi", math.inf)
        values.setdefault(f"{side}_attacked", upper_end)
    fit = unpack_fit(values, arrays)
    if isinstance(fit, FailedFit):
        return fit
    # Formats 1 and 2 stored this in place of the rows' losses, from which it is worked out.
    return replace(fit, interpolates=values.get("interpolates"))


def read_measurement(
    values: dict[str, Any], arrays: dict[str, Any], sample: Sample, target: Target, p: np.ndarray
) -> Measurement:
    """From an evaluation record of rows with the label distributions p, [n, c].

    Formats 1 and 2 kept no row's prediction, so it is worked back from the row's regret.
    """
    if "predicted" in arrays:
        return Measurement.unpack(values, arrays)
    regrets = arrays["target"]
    decisions = _decisions(regrets, target, p)

    summary = dict(values["summary"])
    del summary["standard_error"]
    summary.setdefault("constant_risks", target.constant_risks(p))
    certified = summary["balanced_error"]
    attacked = certified
    if len(regrets) > 1:
        attacked = min(certified, sample.balanced_error(decisions.predicted, decisions.robust.hi))
    summary["balanced_error"] = attacked, certified
    return Measurement.unpack(values | {"summary": summary}, arrays | decisions.arrays())


def _decisions(regrets: np.ndarray, target: Target, p: np.ndarray) -> Decisions:
    """From each row's regret: [2, n] for its two ends, or [1, n] where it is exact.

    The prediction is the one whose gain is the best gain less that regret. Of several that would
    have gained the same, the likeliest is taken.
    """
    gains = target.gain(p)
    best_gain = gains.max(1)
    most_earned = best_gain - regrets[0]
    least_earned = best_gain - regrets[-1]
    distance = np.abs(gains - most_earned[:, None])
    predicted = (distance - _TIE_BREAK * p).argmin(1)
    earned = gains[np.arange(len(p)), predicted]
    robust = Interval(np.isclose(least_earned, earned), np.isclose(most_earned, earned))
    return Decisions(predicted, robust)
