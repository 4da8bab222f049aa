"""A lower end of R* under an adversary, for any set and any loss.

Where the balls of points with different labels overlap, the adversary can send them all to one
**site**, at which a model has only one vector of scores for all of them.

Split the mass of each point and label among the sites in its ball. Let M_z be the total that the
site z receives, and p_z the mix of labels in it. A supremum over a ball is at least any mean over
it, so every model h has

    R(h) ≥ Σ_z M_z·C(h(z), p_z) ≥ Σ_z M_z·C*(p_z),

where C* is taken over the scores that the set can reach at z. The idea is that of Bhagoji, Cullina
and Mittal (2019). It holds for every split, so the search for a good one need not converge.

`meeting_sites.py` chooses the sites. The split is found by mirror ascent on Σ_z M_z·(1 − ‖p_z‖_β),
which like C* is concave, and is large where labels mix. At β = 2 it suits smooth losses. As β grows
it tends to the C* of the 0/1 loss. Both splits are tried for every loss.

There are n points, m sites and c labels.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.best_in_class.meeting_sites import find_sites
from hbounds.core.interval import Interval
from hbounds.core.score_range import ScoreRange
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.norms import BALLS
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.lagrangian import lagrangian_minimum
from hbounds.losses.minimal_risk.saturation import saturation
from hbounds.targets.base import ZERO_ONE
from hbounds.theory.minimal_risk import minimal_conditional_risk

_NEGLIGIBLE_MASS = 1e-200  # below which a site's mix is not computed, lest it underflow
_LEAST_LOG_PREFERENCE = -500.0  # so that no point's preferences all underflow to 0


@dataclass(frozen=True)
class SplitOptions:
    """The settings of the search for a split, and of its certificate.

    Attributes:
        block_size: Points meet only within blocks of this many, which keeps the time linear in n.
        steps: Of mirror ascent, for each of the two splits. Found by trial.
        rate: Of mirror ascent, before it is divided by β. Found by trial.
        smooth_power: β for the first split.
        sharp_power: The β to which it rises for the second. Found by trial.
        max_multipliers: In a certificate, m·c². A larger one is not made.
        certificate_tolerance: Of C* at each site. The set bound scales the multipliers up by
            thousands, so those of a label that is alone at its site must be very near 0.
    """

    block_size: int = 2048
    steps: int = 120
    rate: float = 3.5
    smooth_power: float = 2.0
    sharp_power: float = 60.0
    max_multipliers: int = 2**22
    certificate_tolerance: float = 1e-6


OPTIONS = SplitOptions()


@dataclass(frozen=True)
class MassSplit:
    """Each point divides its mass of a label among its sites, in proportion to their preference.

    Attributes:
        in_ball: [n, m], which is 1 where a point's ball holds a site.
        preference: Positive weights, [m, c].
        site_mass: The mass of each label that each site receives, [m, c], over n.
        box: The half-width of the set's range of scores at each site, [m].
    """

    in_ball: sparse.csr_array
    preference: np.ndarray
    site_mass: Tensor
    box: Tensor

    @cached_property
    def total(self) -> Tensor:
        """M, [m]."""
        return self.site_mass.sum(-1)

    @cached_property
    def mix(self) -> Tensor:
        """p_z, [m, c]. It is uniform at a site that receives nothing."""
        total = self.total[:, None]
        uniform = 1 / self.site_mass.shape[1]
        return torch.where(total > _NEGLIGIBLE_MASS, self.site_mass / total, uniform)

    def to_pairs(self, mass: Tensor, values: Tensor) -> Tensor:
        """The points' `mass`, [n, c], times the mean of `values`, [m, c], over where it is sent."""
        weighted_sums = self.in_ball @ (self.preference * values.cpu().numpy())
        means = weighted_sums / (self.in_ball @ self.preference)
        return mass * torch.as_tensor(means, device=mass.device)


def surrogate_lower_end(distribution: Distribution, loss: Loss, budget: int) -> float:
    """Σ_z M_z·C*(p_z) with up to `budget` shared sites in a block, or −∞ if there are none."""
    best = -math.inf
    if loss.minimum_source == "numerical":  # no lower end of C* is known
        return best
    for split in _surrogate_splits(distribution, budget):
        least_risks, _ = minimal_conditional_risk(loss, split.mix, split.box)
        best = max(best, float(split.total @ least_risks))
    return best


def target_lower_end(distribution: Distribution, budget: int) -> float:
    """The same for the target. Under class weights that is the 0/1 loss of the weighted mass."""
    best = 0.0
    weighted = not distribution.target.is_zero_one
    for split in distribution.once(_splits, budget, weighted):
        ranges = ScoreRange(Interval.exact(split.box), distribution.hypothesis.origin_range, True)
        least_risks = ZERO_ONE.minimum(split.mix, ranges).lo
        best = max(best, float(split.total @ least_risks))
    return best


def dual_certificate(distribution: Distribution, loss: Loss, budget: int) -> DualCertificate | None:
    """The certificate of the smooth split, if the loss is convex and some balls overlap.

    Its multipliers are the loss's negative gradients at the scores that attain C*(p_z). There the
    gradient of C(·, p_z) is 0, so Σ_y p_zy·⟨a_zy, t_y(s)⟩ is 0 for all scores s, whatever the set.
    The support pays for what Newton's method leaves of that gradient, over a box of scores.
    """
    splits = _surrogate_splits(distribution, budget)
    if not splits:
        return None
    split = splits[0]
    classes = distribution.outputs
    minorant = loss.minorant()
    if minorant is None or len(split.total) * classes**2 > OPTIONS.max_multipliers:
        return None

    saturated = saturation(minorant, classes)
    minimum = lagrangian_minimum(
        minorant,
        split.mix,
        linear_term=torch.zeros_like(split.mix),
        start=torch.zeros_like(split.mix),
        box=(classes - 1) * saturated.margin,
        is_wanted=lambda ends: ends.upper - ends.lower > OPTIONS.certificate_tolerance,
    )
    return DualCertificate(
        loss=minorant,
        multipliers=minimum.multipliers,
        to_pairs=partial(split.to_pairs, distribution.mass),
        support=float(split.total @ minimum.support),
        cost=float(split.total.sum()) * saturated.cost,
    )


def _surrogate_splits(distribution: Distribution, budget: int) -> list[MassSplit]:
    weighted = distribution.weighted and not distribution.target.is_zero_one
    return distribution.once(_splits, budget, weighted)


def _splits(distribution: Distribution, budget: int, weighted: bool) -> list[MassSplit]:
    """The smooth split and the sharp one, or none if no two balls share a site."""
    if not (budget and distribution.threat.gamma):
        return []
    threat = distribution.threat.to("cpu")
    x = distribution.x.cpu().numpy()
    mass = distribution.target.mass(distribution.p, weighted).cpu().numpy() / len(x)

    blocks = np.array_split(np.arange(len(x)), math.ceil(len(x) / OPTIONS.block_size))
    sites = [find_sites(x[rows], mass[rows], threat, budget) for rows in blocks]
    in_ball = sparse.block_diag([block.in_ball for block in sites], format="csr")
    if in_ball.shape[1] == len(x):
        return []
    norm = BALLS[threat.norm].size
    site_norms = torch.cat([norm(torch.from_numpy(block.locations))[:, 0] for block in sites])
    box = distribution.range_at(site_norms).to(distribution.p)

    smooth_powers = np.full(OPTIONS.steps, OPTIONS.smooth_power)
    rising_powers = np.geomspace(OPTIONS.smooth_power, OPTIONS.sharp_power, OPTIONS.steps)
    preference = np.ones((in_ball.shape[1], mass.shape[1]))
    splits = []
    for powers in (smooth_powers, rising_powers):
        preference = _mirror_ascent(in_ball, mass, preference, powers)
        site_mass = distribution.p.new_tensor(_site_mass(in_ball, mass, preference))
        splits.append(MassSplit(in_ball, preference, site_mass, box))
    return splits


def _mirror_ascent(
    in_ball: sparse.csr_array, mass: np.ndarray, preference: np.ndarray, powers: np.ndarray
) -> np.ndarray:
    """The preferences, [m, c], after one step for each β in `powers`.

    The objective's derivative in a site's mass of the label y is 1 − (p_zy / ‖p_z‖_β)^(β−1). So a
    label is steered away from the sites at which it is already the commonest.
    """
    log_preference = np.log(preference)
    for power in powers:
        site_mass = _site_mass(in_ball, mass, preference)
        # With its largest entry scaled to 1, a mix has a norm of at least 1, unless it is empty.
        mix = site_mass / site_mass.max(-1, keepdims=True).clip(min=1e-300)
        mix_norm = (mix**power).sum(-1, keepdims=True).clip(min=1) ** (1 / power)
        log_preference -= OPTIONS.rate / power * (mix / mix_norm) ** (power - 1)
        relative = log_preference - log_preference.max(0)
        preference = np.exp(relative.clip(min=_LEAST_LOG_PREFERENCE))
    return preference


def _site_mass(in_ball: sparse.csr_array, mass: np.ndarray, preference: np.ndarray) -> np.ndarray:
    """What each site receives of each label, [m, c], from the points' `mass`, [n, c]."""
    mass_per_preference = mass / (in_ball @ preference)
    return preference * (in_ball.T @ mass_per_preference)
