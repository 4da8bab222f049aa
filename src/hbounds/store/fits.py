"""Best-in-class fits in the store. Only this file knows the names inside their records."""

from typing import Any

import numpy as np

from hbounds.best_in_class.results import BestInClassFit, FailedFit, FrontierPoint, LeastRisk
from hbounds.core.interval import Interval
from hbounds.evaluation.results import stacked, unstacked
from hbounds.theory.envelope import Envelope

Values = dict[str, Any]
Arrays = dict[str, np.ndarray]

# A field of `LeastRisk`, and how its stored name ends.
_NUMBERS = {"dual_bound": "lo", "meeting_bound": "met", "search_lead": "lead"}
_ROWS = {"fitted": "fit", "reference": "reference", "searched": "search"}


def pack_fit(fit: BestInClassFit | FailedFit) -> tuple[Values, Arrays]:
    if isinstance(fit, FailedFit):
        return {"failure": fit.reason}, {}
    values: Values = {"rows": fit.training_rows, "separates": fit.separates}
    arrays: Arrays = {}
    for side, least in {"target": fit.target, "surrogate": fit.surrogate}.items():
        values[f"{side}_attacked"] = least.best_member.lo
        values[f"{side}_hi"] = least.best_member.hi
        for name, ending in _NUMBERS.items():
            if (number := getattr(least, name)) is not None:
                values[f"{side}_{ending}"] = number
        for name, ending in _ROWS.items():
            if (rows := getattr(least, name)) is not None:
                arrays[f"{side}_{ending}"] = stacked(rows)
    if fit.frontier:
        values["frontier"] = [_pack_point(point) for point in fit.frontier]
    if fit.set_bound:
        arrays["set_bound"] = np.stack([fit.set_bound.slopes, fit.set_bound.heights])
    return values, arrays


def unpack_fit(values: Values, arrays: Arrays) -> BestInClassFit | FailedFit:
    if "failure" in values:
        return FailedFit(values["failure"])
    return BestInClassFit(
        target=_unpack_side("target", values, arrays),
        surrogate=_unpack_side("surrogate", values, arrays),
        training_rows=values["rows"],
        separates=bool(values["separates"]),
        set_bound=Envelope(*arrays["set_bound"]) if "set_bound" in arrays else None,
        frontier=tuple(_unpack_point(point) for point in values.get("frontier", ())),
    )


def _unpack_side(side: str, values: Values, arrays: Arrays) -> LeastRisk:
    found: dict[str, Any] = {}
    for name, ending in _NUMBERS.items():
        if f"{side}_{ending}" in values:
            found[name] = values[f"{side}_{ending}"]
    for name, ending in _ROWS.items():
        if f"{side}_{ending}" in arrays:
            found[name] = unstacked(arrays[f"{side}_{ending}"])
    return LeastRisk(Interval(values[f"{side}_attacked"], values[f"{side}_hi"]), **found)


def _pack_point(point: FrontierPoint) -> Values:
    risks = {"target": list(point.target), "surrogate": list(point.surrogate)}
    return {"level": point.level, "member_id": point.member_id, **risks}


def _unpack_point(values: Values) -> FrontierPoint:
    target = Interval(*values["target"])
    surrogate = Interval(*values["surrogate"])
    return FrontierPoint(values["level"], values["member_id"], target, surrogate)
