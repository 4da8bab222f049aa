"""The set's own bound, from a dual certificate of R*. docs/proofs.md has the proof."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.evaluation.distribution import Distribution
from hbounds.losses.base import Loss
from hbounds.losses.minima.tilted import least_with_pulls, tilted_minimum
from hbounds.losses.terms import FamilyLoss
from hbounds.theory.envelope import Envelope, Options
from hbounds.theory.minimal_risk import minimal_conditional_risk

# The multiples of the pulls that are tried, falling. Just below 1, rounding cannot take a pull
# past the steepest that its loss has.
_MULTIPLES = [
    math.exp(power - 1e-9) for power in (*np.geomspace(10, 0.5, 16), *np.arange(9, -13, -1) * 0.05)
]
_SCALES = [_MULTIPLES[place] for place in (-13, -11, -3)]  # about 1, 0.9 and 0.6
_CHUNK = 2**21  # values in one [rows, c, c] tensor


@dataclass(frozen=True)
class Tilts:
    """A dual certificate: `pulls` [sites, c, c] on each label's terms, at sites within the balls.

    `to_pairs` weighs values [sites, c] by the mass that each point sends there, and gives [n, c].
    In the mean over the points, no member's pulled terms add up to more than the `support`.
    Or else that holds for a stand-in that loses at most `cost` more, and without an adversary
    decides alike. Nothing is claimed of a member whose risk is above the `cap`.
    """

    loss: FamilyLoss
    pulls: Tensor
    to_pairs: Callable[[Tensor], Tensor]
    support: float
    cost: float
    cap: float = math.inf
    scores: Tensor | None = None  # of the best member, where the sites are the points themselves
    box: float = math.inf  # of those members' centred scores


def set_bound(loss: Loss, on: Distribution, tilts: Tilts) -> Envelope:
    """Every member's target risk is at most this function of its surrogate risk."""
    stake, gain = on.target.stake(on.p)[:, None], on.target.gain(on.p)
    risks, lines = stake - pad(gain, (0, int(on.threat.gamma > 0))), []
    if on.target.picks > 1:  # each label is taken by itself, as among the top k or not
        risks = torch.stack([0 * gain, gain], -1).flatten(0, 1)
    weights = np.full(len(risks), 1 / len(on.p))
    for scale, (robust, broken) in _least_by_pairs(loss, on, tilts).items():
        total = broken.sum(-1, keepdim=True)
        least = torch.cat([total - broken + robust, total], 1)[
            :, : on.outputs + (on.threat.gamma > 0)
        ]
        if on.target.picks > 1:
            least = torch.stack([robust, broken], -1).flatten(0, 1)
        elif tilts.scores is not None:
            least = least.maximum(_least_by_points(on, tilts, scale))
        floor = least.amin(-1, keepdim=True)
        options = Options(risks.cpu().numpy(), (least - floor).cpu().numpy(), weights)
        lines.append(
            options.envelope().shifted(float(floor.sum()) / len(on.p) - scale * tilts.support)
        )
    found = Envelope.least_of(lines).shifted(-tilts.cost)
    if tilts.cap < math.inf:
        worst = float(risks.amax(-1).sum()) / len(on.p)
        heights = np.maximum(found.heights, worst - found.slopes * tilts.cap)
        found = Envelope(found.slopes, heights)
    return found


def over_all(found: Envelope, part: Distribution, whole: Distribution) -> Envelope:
    """From the bound on a part of the points. At the others a member may do its worst, for free."""
    inside, stake = (float(on.target.stake(on.p).sum()) for on in (part, whole))
    heights = (len(part.x) * found.heights + (stake - inside) + 1e-13 * stake) / len(whole.x)
    return Envelope(found.slopes, heights)


def _least_by_pairs(
    loss: Loss, on: Distribution, tilts: Tilts
) -> dict[float, tuple[Tensor, Tensor]]:
    """At each scale, each label's least tilted risk if it is robust, and if not, [n, outputs].

    A label that is not robust costs at least a tie's loss, and so at least any mix of that with
    its loss at the sites.
    """
    tie = pad(on.p.new_full((ties := on.target.picks + 1,), 1 / ties), (0, on.outputs - ties))
    box = float(on.range_at(on.threat.greatest_size(on.x)).max())
    tied = on.mass * minimal_conditional_risk(loss, tie, box)[0]
    site, label = tilts.pulls.any(-1).nonzero().T
    pulls, values = tilts.pulls[site, label], torch.zeros_like(tilts.pulls[..., 0])
    found, lead = {}, torch.full_like(tied, -math.inf)
    for multiple in _MULTIPLES:
        values[site, label] = least_with_pulls(tilts.loss, multiple * pulls).clamp(min=-1e200)
        robust = tilts.to_pairs(values)
        lead = lead.maximum((robust - tied) / multiple)
        if multiple in _SCALES:
            found[multiple] = robust, tied + multiple * lead
    return found


def _least_by_points(on: Distribution, tilts: Tilts, scale: float) -> Tensor:
    """The same without an adversary, where the labels of a point share their scores."""
    assert tilts.scores is not None
    least, total = torch.full_like(on.mass, -math.inf), on.mass.sum(-1, keepdim=True)
    pulled = tilts.pulls * (p := on.mass / total)[..., None]
    slopes = pulled.sum(1) - (0 if tilts.loss.zero_sum else pulled.sum(2))
    soft = ((on.mass > 0).sum(-1, keepdim=True) > 1).expand_as(least)
    for pairs in soft.nonzero().split(max(1, _CHUNK // on.outputs**2)) if soft.any() else ():
        point, top = pairs.T
        problems = p[point], scale * slopes[point], tilts.scores[point], tilts.box, top
        least[point, top] = total[point, 0] * tilted_minimum(tilts.loss, *problems).lower
    return least
