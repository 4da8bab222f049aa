"""The best linear model for a convex loss, with both ends of its risk R*.

This is the entry to three files. `linear_problem.py` states the problem and derives its lower
bound, `barrier.py` solves it, and `dual_certificate.py` holds the proof for the set bound to use. A
convex loss that Newton's method cannot take as it is gets replaced by its `minorant`, which is
nowhere above it, so that lower ends still hold.

The fit needs a finite W, and under an adversary a max loss without `clip`. With n points, d
features and c classes, it also needs c·(d + 1) ≤ 2,000 and n·c·max(d, c) ≤ 3·10⁷. Under an
adversary c² takes the place of c in that maximum.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from hbounds.best_in_class import barrier
from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.best_in_class.linear_problem import LinearProblem
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss

GAP_TOLERANCE = (
    1.5e-4  # of the interval that is aimed for, far below the sampling error of any risk
)


@dataclass(frozen=True)
class ConvexFitOptions:
    """When a fit is attempted, and when it has done enough.

    Attributes:
        max_parameters: In θ. A Newton step takes time in the cube of their number.
        max_values: In the largest array of a step, which is then 240 MB.
        max_quick_work: Rows times squared parameters, the work of one Hessian, up to which a
            certificate costs about as much as training does.
        share_of_known_gap: If R* is only a step towards a bound on a risk that is known to be
            higher, the interval need only be this share of the way up to it. Found by trial.
        barrier_options: The settings of the solver.
    """

    max_parameters: int = 2000
    max_values: int = 3 * 10**7
    max_quick_work: int = 10**9
    share_of_known_gap: float = 0.15
    barrier_options: barrier.BarrierOptions = field(default_factory=barrier.BarrierOptions)


OPTIONS = ConvexFitOptions()


@dataclass(frozen=True)
class CertifiedFit:
    """A member of the set, with `lower` ≤ R*, which the `certificate` proves.

    `upper` is the member's risk as the solver saw it, which for a minorant is a little low. It
    steers searches; the upper end that is reported comes from measuring the `model`.
    """

    model: Stack
    lower: float
    upper: float
    certificate: DualCertificate


def can_certify(loss: Loss, distribution: Distribution) -> bool:
    """Whether `certified_fit` applies, and the problem is small enough for Newton's method."""
    hypothesis: Any = distribution.hypothesis
    if not (hypothesis.closed_form and hypothesis.stack_class() is LinearStack):
        return False
    if math.isinf(hypothesis.W):  # the support function would be infinite
        return False
    if loss.minorant() is None:  # the loss is not known to be convex
        return False
    threat = distribution.threat
    if threat.gamma and not (loss.margin_based and threat.clip is None):
        return False  # the worst loss over a ball has no closed form
    # A zero-sum loss bounds a label's bias by the other labels' mass, so it needs two labels.
    labels_needed = 2 if loss.zero_sum else 1
    if int(distribution.mass.any(0).sum()) < labels_needed:
        return False

    rows, features = distribution.x.shape
    classes = distribution.outputs
    hessian_values = classes**2 if threat.gamma else classes  # for each point and label
    largest_array = rows * classes * max(features, hessian_values)
    parameters = classes * (features + 1)
    return parameters <= OPTIONS.max_parameters and largest_array <= OPTIONS.max_values


def is_quick_to_certify(loss: Loss, distribution: Distribution) -> bool:
    """Whether `fit_near` applies, and is cheap."""
    rows, features = distribution.x.shape
    work = rows * (distribution.outputs * features) ** 2
    return can_certify(loss, distribution) and work <= OPTIONS.max_quick_work


@torch.no_grad()
def certified_fit(loss: Loss, distribution: Distribution, attained: float = 0.0) -> CertifiedFit:
    """The best member and both ends of R*, for a problem that `can_certify` accepts.

    It stops once the ends are `GAP_TOLERANCE` apart. A caller whose own upper end, `attained`, is
    well above this R* gains little from that precision, and gets a wider interval sooner.
    """
    problem = LinearProblem.of(loss.minorant(), distribution)

    def wanted_gap(upper: float) -> float:
        known_gap = attained / problem.unit - upper
        return max(GAP_TOLERANCE, OPTIONS.share_of_known_gap * known_gap)

    solution = barrier.minimize(problem, problem.zeros(), wanted_gap, OPTIONS.barrier_options)
    return _as_fit(solution, problem, loss, distribution)


@torch.no_grad()
def fit_near(model: Stack, loss: Loss, distribution: Distribution, excess: float) -> CertifiedFit:
    """A quick fit that starts from a trained model.

    The interval around R* is narrowed only until it shows whether the model's risk is within that
    `excess` of R* and, if it is not, roughly how far above it is.
    """
    # An adversary can use the model's weights even on a feature that is always 0.
    has_adversary = distribution.threat.gamma > 0
    problem = LinearProblem.of(loss.minorant(), distribution, all_features=has_adversary)
    weights = model.parameters["weight"][0][:, problem.features]
    theta = torch.cat([weights, model.parameters["bias"].T], dim=1)
    risk = problem.risk(theta)
    threshold = risk - excess / problem.unit

    def wanted_gap(upper: float) -> float:
        if upper < threshold:
            return OPTIONS.share_of_known_gap * (risk - upper)
        return max(GAP_TOLERANCE, upper - threshold)  # which puts the lower end above it

    # The model is near a minimizer, so the widths that are far above the gap can be left out.
    first_width = min(OPTIONS.barrier_options.first_width, wanted_gap(risk))
    options = replace(OPTIONS.barrier_options, first_width=first_width)
    solution = barrier.minimize(problem, theta, wanted_gap, options)
    return _as_fit(solution, problem, loss, distribution)


def _as_fit(
    solution: barrier.Solution, problem: LinearProblem, loss: Loss, distribution: Distribution
) -> CertifiedFit:
    weight = distribution.x.new_zeros(1, distribution.outputs, distribution.x.shape[1])
    weight[..., problem.features] = solution.theta[:, :-1]
    parameters = {"weight": weight, "bias": solution.theta[None, :, -1]}
    norm = distribution.threat.norm
    model = LinearStack(distribution.hypothesis, norm, parameters, (loss.zero_sum,))
    return CertifiedFit(
        model=model.exactly_inside(),
        lower=problem.unit * solution.lower,
        upper=problem.unit * solution.upper,
        certificate=problem.certificate(solution.bound),
    )
