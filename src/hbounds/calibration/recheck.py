"""A would-be counterexample measured afresh, from nothing but its p and scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array
from scipy.optimize import minimize

from hbounds.calibration.curve import Point
from hbounds.calibration.descent import descend
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.space import MOST_UNGROUPED, Space
from hbounds.losses.minimal_risk.numerical import best_scores

_RANDOM_STARTS = 8


def measured(oracle: RegretOracle, points: Sequence[Point]) -> list[Point]:
    """The points with both regrets computed again."""
    p, scores, best = (
        np.array([getattr(x, name) for x in points]) for name in ("p", "scores", "best_scores")
    )
    target = oracle.target.regret(torch.from_numpy(p), oracle.target.decide(scores))
    return oracle.measured(target.numpy().round(15), p, scores, best)


def rechecked(oracle: RegretOracle, point: Point) -> Point:
    """`measured`, after every effort to lower a numerical C*, which would raise the regret."""
    if not (point := measured(oracle, [point])[0]).certified:
        best = tuple(_hard_minimum(oracle, point).tolist())
        point = measured(oracle, [replace(point, best_scores=best)])[0]
    return point


def _hard_minimum(oracle: RegretOracle, point: Point) -> Array:
    """Pattern searches from many starts, then two methods that share none of their blind spots."""
    c, p = oracle.classes, oracle.mass(np.array(point.p))
    space = Space(oracle.loss, oracle.box, tuple(range(c)), (1,) * c, symmetric=False)
    box = torch.tensor([oracle.box], dtype=torch.float64)
    graded = best_scores(oracle.loss, torch.from_numpy(p)[None], box, steps=600)[0][0].numpy()
    starts = np.array([point.best_scores, point.scores, graded])
    free = np.array(False)

    def risk(scores: Array) -> Array:
        return space.losses(space.admit(scores, free)) @ p

    def searched(starts: Array, steps: int) -> Array:
        n = len(starts)
        precision = np.full(n, 1e-14 * oracle.unit)
        found, values = descend(space, np.tile(p, (n, 1)), starts, free.repeat(n), precision, steps)
        return found[values.argmin()]

    if c <= MOST_UNGROUPED:
        spread = np.geomspace(0.1, 10, _RANDOM_STARTS)[:, None]
        scattered = spread * np.random.default_rng(0).normal(size=(_RANDOM_STARTS, c))
        best = searched(np.concatenate([starts, scattered]), 400)
    else:
        best = searched(starts[[risk(starts).argmin()]], 40)
    for method, options in [
        ("Powell", {"maxfev": 2000, "xtol": 1e-10, "ftol": 1e-15}),
        ("Nelder-Mead", {"maxfev": 2000, "xatol": 1e-10, "fatol": 1e-15, "adaptive": True}),
    ]:
        with np.errstate(all="ignore"):
            found = minimize(risk, best, method=method, options=options).x
        best = min(best, space.admit(found, free), key=lambda scores: float(risk(scores)))
    return best
