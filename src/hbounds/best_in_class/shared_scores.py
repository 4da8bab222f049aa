"""Sharper options for the set bound, where a point has several labels and there is no adversary.

`set_bound.py` bounds each label's Lagrangian by itself. But a point's labels share one vector of
scores s, so the option "k is on top" costs at least

    m_k = inf of  C(s, p) − θ⟨g, s⟩  over the scores with k on top,

where g is the gradient in s of the certificate's linear term. That is a small convex problem for
each point, option and scale θ. Every iterate of its solver gives a certified lower end, so a
problem is dropped as soon as solving it further could no longer lower the bound by much.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.evaluation.distribution import Distribution
from hbounds.losses.minimal_risk.lagrangian import LagrangianEnds, lagrangian_minimum


@dataclass(frozen=True)
class SharedScoresOptions:
    """They trade time for a lower bound, and cannot make it false."""

    # The slopes λ of the lines that are watched: those at which the bound is seldom vacuous.
    slopes: tuple[float, ...] = tuple(np.geomspace(0.3, 30, 9))
    # A problem is dropped once it could lower its point's target risk by less than this.
    tolerance: float = 0.005
    # The most values in the solver's largest tensor, which has c³ for each point: 16 MB.
    chunk_values: int = 2**21


OPTIONS = SharedScoresOptions()


def with_shared_scores(
    lagrangians: dict[float, Tensor],
    risks: Tensor,
    distribution: Distribution,
    certificate: DualCertificate,
    options: SharedScoresOptions = OPTIONS,
) -> dict[float, Tensor]:
    """The `lagrangians` m_k [n, c] at each scale, raised. `risks` [n, c] are the options' e_k."""
    assert certificate.scores is not None
    mass = distribution.mass
    classes = distribution.outputs
    several_labels = ((mass > 0).sum(-1) > 1).nonzero()[:, 0]
    if not len(several_labels):
        return lagrangians

    total_mass = mass.sum(-1, keepdim=True)
    p = mass / total_mass
    gradient = _linear_term(certificate, p)
    # For each point and option. Each scale starts from the last one's solution.
    starts = certificate.scores[:, None].repeat(1, classes, 1)
    raised = {scale: least.clone() for scale, least in lagrangians.items()}
    for scale, least in raised.items():
        for points in several_labels.split(max(1, options.chunk_values // classes**3)):
            point, top = torch.cartesian_prod(points, torch.arange(classes, device=p.device)).T
            wanted = partial(
                _worth_solving, options, risks[points], least[points], total_mass[points]
            )
            found = lagrangian_minimum(
                certificate.loss,
                p[point],
                scale * gradient[point],
                starts[point, top],
                certificate.box,
                wanted,
                top,
            )
            starts[point, top] = found.scores
            lower = total_mass[points] * found.lower.view(-1, classes)
            least[points] = least[points].maximum(lower)
    return raised


def _linear_term(certificate: DualCertificate, p: Tensor) -> Tensor:
    """g [n, c], with Σ_y p_y ⟨a_y, t_y(s)⟩ = −⟨g, s⟩.

    Label y's term j is s_y − s_j, or for a constrained loss −s_j.
    """
    weighted = certificate.multipliers * p[..., None]  # [n, y, j]
    as_rival = weighted.sum(1)
    if certificate.loss.zero_sum:
        return as_rival
    return as_rival - weighted.sum(2)


def _worth_solving(
    options: SharedScoresOptions,
    risks: Tensor,
    known: Tensor,
    total_mass: Tensor,
    found: LagrangianEnds,
) -> Tensor:
    """Which problems could still lower the bound by more than the tolerance, [n·c].

    At the slope λ, a point adds the largest e_k − λ m_k to the height of a line. The solver's upper
    ends of m_k show how low that could get. An option matters while its lower end holds it higher.
    """
    slopes = risks.new_tensor(options.slopes)[:, None, None]
    lower = known.maximum(total_mass * found.lower.view_as(risks))
    upper = total_mass * found.upper.view_as(risks)
    heights = risks - slopes * lower  # [slopes, n, c]
    lowest_possible = (risks - slopes * upper).amax(-1, keepdim=True)
    excess = heights - lowest_possible
    return (excess > options.tolerance).any(0).flatten()
