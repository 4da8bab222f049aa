"""The best linear model for a convex loss, with a lower end for R* by duality.

A barrier method minimizes the smoothed risk. At any iterate, the smoothed loss's slopes define a
plane that lies below the true risk everywhere, and that plane's minimum over the set is known in
closed form. So the lower end is valid however well the method converged.
"""

import math
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from hbounds.best_in_class.barrier import Memory, Plane, Problem
from hbounds.best_in_class.set_bound import DualCertificate
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss

WIDTH = 3e-4  # the interval that is aimed for
MOST_PARAMETERS = 2000
_MOST_TERMS = 3 * 10**7
_QUICK = 10**9
_MOST_STEPS, _POLISHING_STEPS = 400, 3


@dataclass(frozen=True)
class Certified:
    model: Stack
    lower: float
    upper: float
    certificate: DualCertificate


def can_certify(loss: Loss, on: Distribution) -> bool:
    """Without a bound on W the plane has no minimum; past a size, Newton's method is too slow."""
    (rows, features), classes = on.x.shape, on.outputs
    hypothesis: Any = on.hypothesis
    return (
        hypothesis.closed_form
        and hypothesis.stack_class() is LinearStack
        and math.isfinite(hypothesis.W)
        and loss.minorant() is not None
        and (not on.threat.gamma or (loss.margin_based and on.threat.clip is None))
        and classes * (features + 1) <= MOST_PARAMETERS
        and rows * classes * max(features, classes ** (2 if on.threat.gamma else 1)) <= _MOST_TERMS
        and int(on.mass.any(0).sum()) > loss.zero_sum
    )


def has_quick_gap(loss: Loss, like: Distribution, rows: int) -> bool:
    """Whether, on so many rows, a certificate costs about as little as training does."""
    return can_certify(loss, like) and rows * (like.outputs * like.x.shape[1]) ** 2 <= _QUICK


@torch.no_grad()
def minimizes(model: Stack, loss: Loss, on: Distribution) -> bool | None:
    """Whether its risk is within 2% and 0.01 of the least in the set; None if that stays open."""
    # An adversary can use the model's weights on any feature.
    problem, known = Problem(loss.minorant(), on, on.threat.gamma > 0), on.once(_certificates, loss)
    weight, bias = model.parameters["weight"][0], model.parameters["bias"].T
    theta = torch.cat([weight[:, problem.used], bias], 1)
    goal = 0.98 * problem.risk(theta) - 0.01
    if not any(lower >= goal or upper < goal for lower, upper in known):
        plane, upper, _ = _solved(problem, theta, decide=goal)
        known.append((plane.lower, upper))
    lowers, uppers = zip(*known, strict=True)
    return True if max(lowers) >= goal else False if min(uppers) < goal else None


def _certificates(on: Distribution, loss: Loss) -> list[tuple[float, float]]:
    """The ends of R* that other models' checks have found."""
    return []


@torch.no_grad()
def certified_fit(loss: Loss, on: Distribution, attained: float = 0.0) -> Certified:
    """It stops at the `WIDTH`, or once that is a small part of the way up to a risk `attained`."""
    problem = Problem(loss.minorant(), on)
    start = on.x.new_zeros(on.outputs, problem.x.shape[1])
    plane, upper, best = _solved(problem, start, attained / problem.unit)
    weight = on.x.new_zeros(1, on.outputs, on.x.shape[1])
    weight[..., problem.used] = best[:, :-1]
    parameters = {"weight": weight, "bias": best[None, :, -1]}
    model = LinearStack(on.hypothesis, on.threat.norm, parameters, (loss.zero_sum,))
    ends = plane.lower * problem.unit, upper * problem.unit
    return Certified(model.exactly_inside(), *ends, problem.dual_certificate(plane))


def _solved(
    problem: Problem, start: Tensor, attained: float = 0.0, decide: float = math.nan
) -> tuple[Plane, float, Tensor]:
    """The best plane, the least risk, and the θ that has it.

    It also stops once the interval is on one side of the risk that it is to `decide`.
    """
    upper, best = min(((problem.risk(at), at) for at in (0 * start, start)), key=itemgetter(0))
    width, memory, polished, stage = min(0.3, upper - decide), Memory(), 0, 0
    theta, bound = problem.inside(best, width), -math.inf
    proof = Plane(0.0, theta, 0 * problem.pairs.own, 0.0)
    for _ in range(_MOST_STEPS):
        if proof.lower >= decide or upper < decide:
            break
        step, decrement, plane = problem.newton(theta, width, memory)
        before, bound, proof = bound, plane.lower, plane if plane.lower > proof.lower else proof
        if (halvings := problem.halvings(theta, step, decrement, width)) is not None:
            theta, fading = theta + step / 2**halvings, 0.35 if decrement > width / 100 else 0.15
            grown = min(0.8, max(memory.caution, 0.2) * 1.5**halvings)
            # Near the minimizer, caution would only hold up the way along flat directions.
            memory.caution = grown if halvings and decrement > 1e-8 else memory.caution * fading
        if (risk := problem.risk(theta)) < upper:
            upper, best = risk, theta
        wanted = max(WIDTH, 0.15 * (attained - upper), upper - decide)
        if upper - proof.lower <= wanted:
            break
        # The plane is tight only very near the minimizer, which is worth finding only at the end.
        # Any gradient that is left costs the plane W times as much, so a large W needs more steps.
        polished, stage = polished + (decrement < 1e-11 and memory.caution < 0.01), stage + 1
        stalled = polished > _POLISHING_STEPS and upper - bound > 0.8 * (upper - before)
        tight = stalled or (polished and upper - bound < 4 * width)
        if (decrement < width / 10 if width > wanted else tight) or halvings is None:
            if width < 1e-6:
                break
            easy = stage <= 2 and not halvings
            width, polished, stage = width / (4 if easy else 2), 0, 0
            memory.caution = 0.2 if easy else 0.5
    return proof, upper, best
