"""Measure a would-be counterexample afresh, from its p and its scores.

A search can report a false counterexample in one way: its numerical C* is too high, which makes the
surrogate regret too low. So before a point counts, four optimizers try to lower its C*: gradient
descent, a pattern search, and SciPy's Powell and Nelder-Mead methods, which fail in different ways.

A numerical C* that still falls when its scores are stretched may lie at infinity. Such a point
refutes a claim only if it would do so with C* at its known lower end. Before a bound is judged,
10⁻⁹ is added to the surrogate regret, or 10⁻⁸ if C* is numerical.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray as Array
from scipy.optimize import minimize

from hbounds.calibration.curve import Point
from hbounds.calibration.pattern_search import pattern_search
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.score_space import MOST_UNGROUPED, ScoreSpace
from hbounds.losses.minimal_risk.numerical import best_scores

_TARGET_DECIMALS = 15  # so that 0.5 − 0.2 is reported as 0.3


@dataclass(frozen=True)
class RecheckOptions:
    """Few points are rechecked, so the budgets are several times those of the search."""

    gradient_steps: int = 600
    pattern_steps: int = 400
    # Above 12 classes a step is dear, so only the best start takes any, and only so many.
    pattern_steps_with_many_classes: int = 40
    # Random starts are normal, with standard deviations that are spread over this range.
    random_starts: int = 8
    random_spreads: tuple[float, float] = (0.1, 10.0)
    # Of a risk, in units of the loss's scale: a hundredth of what counts as a regret of zero.
    precision: float = 1e-14
    # For each of SciPy's methods. The tolerances are near the limit of float64.
    evaluations: int = 2000
    score_tolerance: float = 1e-10
    risk_tolerance: float = 1e-15


_OPTIONS = RecheckOptions()


def remeasured(oracle: RegretOracle, points: Sequence[Point]) -> list[Point]:
    """The points, with both regrets computed from their p and their scores."""
    p = np.array([point.p for point in points])
    scores = np.array([point.scores for point in points])
    best = np.array([point.best_scores for point in points])
    t = oracle.target.regret(torch.from_numpy(p), oracle.target.decide(scores))
    return oracle.points(t.numpy().round(_TARGET_DECIMALS), p, scores, best)


def rechecked(oracle: RegretOracle, point: Point) -> Point:
    """The point remeasured, after every effort to lower its C* if that is not certified."""
    (point,) = remeasured(oracle, [point])
    if point.certified:
        return point
    best = _least_risky_scores(oracle, point)
    (point,) = remeasured(oracle, [replace(point, best_scores=tuple(best.tolist()))])
    return point


def _least_risky_scores(oracle: RegretOracle, point: Point) -> Array:
    """The best scores, [c], of the four optimizers. Each goes on from what the earlier found."""
    classes = oracle.classes
    mass = oracle.mass(np.array(point.p))
    space = ScoreSpace(
        oracle.loss, oracle.box, labels=tuple(range(classes)), sizes=(1,) * classes, symmetric=False
    )

    def risk(scores: Array) -> Array:
        return space.losses(space.feasible(scores, mispredict=False)) @ mass

    box = torch.tensor([oracle.box], dtype=torch.float64)
    descended, _ = best_scores(
        oracle.loss, torch.from_numpy(mass)[None], box, steps=_OPTIONS.gradient_steps
    )
    starts = np.array([point.best_scores, point.scores, descended[0].numpy()])

    if classes <= MOST_UNGROUPED:
        starts = np.concatenate([starts, _random_starts(classes)])
        steps = _OPTIONS.pattern_steps
    else:
        starts = starts[[risk(starts).argmin()]]
        steps = _OPTIONS.pattern_steps_with_many_classes
    found, risks = pattern_search(
        space,
        weights=np.tile(mass, (len(starts), 1)),
        start=starts,
        mispredict=np.zeros(len(starts), dtype=bool),
        precision=np.full(len(starts), _OPTIONS.precision * oracle.loss_scale),
        steps=steps,
    )
    best = found[risks.argmin()]

    for method, settings in _scipy_methods().items():
        with np.errstate(all="ignore"):
            result = minimize(risk, best, method=method, options=settings)
        scores = space.feasible(result.x, mispredict=False)
        if risk(scores) < risk(best):
            best = scores
    return best


def _random_starts(classes: int) -> Array:
    spreads = np.geomspace(*_OPTIONS.random_spreads, _OPTIONS.random_starts)
    return spreads[:, None] * np.random.default_rng(0).normal(size=(len(spreads), classes))


def _scipy_methods() -> dict[str, dict[str, float]]:
    return {
        "Powell": {
            "maxfev": _OPTIONS.evaluations,
            "xtol": _OPTIONS.score_tolerance,
            "ftol": _OPTIONS.risk_tolerance,
        },
        "Nelder-Mead": {
            "maxfev": _OPTIONS.evaluations,
            "xatol": _OPTIONS.score_tolerance,
            "fatol": _OPTIONS.risk_tolerance,
            "adaptive": True,
        },
    }
