"""The set's own bound, from a dual certificate of R*. docs/proofs.md has the proof."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import points_fastest
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.tilted import Tilted, least_with_multipliers, tilted_minimum
from hbounds.theory.envelope import Envelope, Options
from hbounds.theory.minimal_risk import minimal_conditional_risk

# The multiples of the multipliers that are tried, falling. Just below 1, rounding cannot take one
# past the steepest that its loss has.
_MULTIPLES = [
    math.exp(power - 1e-9) for power in (*np.geomspace(10, 0.5, 16), *np.arange(9, -13, -1) * 0.05)
]
_SCALES = [_MULTIPLES[place] for place in (-13, -11, -3)]  # about 1, 0.9 and 0.6
_CHUNK = 2**21  # values in one [rows, c, c] tensor
_SLOPES = np.geomspace(0.3, 30, 9)  # of the lines whose heights steer the solving
_SLACK = 0.005  # that more solving could take off a point's target risk


def set_bound(loss: Loss, on: Distribution, certificate: DualCertificate) -> Envelope:
    """Every member's target risk is at most this function of its surrogate risk."""
    stake, gain = on.target.stake(on.p)[:, None], on.target.gain(on.p)
    risks, lines = stake - pad(gain, (0, int(on.threat.gamma > 0))), []
    if on.target.picks > 1:  # each label is taken by itself, as among the top k or not
        risks = torch.stack([0 * gain, gain], -1).flatten(0, 1)
    weights = np.full(len(risks), 1 / len(on.p))
    by_scale = {}
    for scale, (robust, broken) in _least_by_pairs(loss, on, certificate).items():
        total = broken.sum(-1, keepdim=True)
        by_scale[scale] = torch.cat([total - broken + robust, total], 1)[:, : risks.shape[1]]
        if on.target.picks > 1:
            by_scale[scale] = torch.stack([robust, broken], -1).flatten(0, 1)
    if on.target.picks == 1 and certificate.scores is not None:
        _raise_by_points_(by_scale, risks, on, certificate)
    for scale, least in by_scale.items():
        floor = least.amin(-1, keepdim=True)
        options = Options(risks.cpu().numpy(), (least - floor).cpu().numpy(), weights)
        lines.append(
            options.envelope().shifted(float(floor.sum()) / len(on.p) - scale * certificate.support)
        )
    found = Envelope.least_of(lines).shifted(-certificate.cost)
    if certificate.cap < math.inf:
        worst = float(risks.amax(-1).sum()) / len(on.p)
        heights = np.maximum(found.heights, worst - found.slopes * certificate.cap)
        found = Envelope(found.slopes, heights)
    return found


def over_all(found: Envelope, part: Distribution, whole: Distribution) -> Envelope:
    """From the bound on a part of the points. At the others a member may do its worst, for free."""
    inside, stake = (float(on.target.stake(on.p).sum()) for on in (part, whole))
    heights = (len(part.x) * found.heights + (stake - inside) + 1e-13 * stake) / len(whole.x)
    return Envelope(found.slopes, heights)


def _least_by_pairs(
    loss: Loss, on: Distribution, certificate: DualCertificate
) -> dict[float, tuple[Tensor, Tensor]]:
    """At each scale, each label's least tilted risk if it is robust, and if not, [n, outputs].

    A label that is not robust costs at least a tie's loss, and so at least any mix of that with
    its loss at the sites.
    """
    tie = pad(on.p.new_full((ties := on.target.picks + 1,), 1 / ties), (0, on.outputs - ties))
    box = float(on.range_at(on.threat.greatest_size(on.x)).max())
    tied = on.mass * minimal_conditional_risk(loss, tie, box)[0]
    site, label = certificate.multipliers.any(-1).nonzero().T
    multipliers, values = (
        points_fastest(certificate.multipliers[site, label]),
        torch.zeros_like(certificate.multipliers[..., 0]),
    )
    found, lead = {}, torch.full_like(tied, -math.inf)
    for multiple in _MULTIPLES:
        values[site, label] = least_with_multipliers(
            certificate.loss, multiple * multipliers
        ).clamp(min=-1e200)
        robust = certificate.to_pairs(values)
        lead = lead.maximum((robust - tied) / multiple)
        if multiple in _SCALES:
            found[multiple] = robust, tied + multiple * lead
    return found


def _raise_by_points_(
    by_scale: dict[float, Tensor], risks: Tensor, on: Distribution, certificate: DualCertificate
) -> None:
    """Without an adversary a point's labels share their scores. Each scale starts from the last."""
    total, classes = on.mass.sum(-1, keepdim=True), on.outputs
    if not len(soft := ((on.mass > 0).sum(-1) > 1).nonzero()[:, 0]):
        return
    assert certificate.scores is not None
    pulled = certificate.multipliers * (p := on.mass / total)[..., None]
    slopes = pulled.sum(1) - (0 if certificate.loss.zero_sum else pulled.sum(2))
    starts = certificate.scores[:, None].repeat(1, classes, 1)
    for scale, least in by_scale.items():
        behind = _behind(by_scale, risks, certificate.support)[scale]
        for points in soft.split(max(1, _CHUNK // classes**3)):
            point, top = torch.cartesian_prod(points, torch.arange(classes, device=p.device)).T
            problems = p[point], scale * slopes[point], starts[point, top], certificate.box
            wanted = partial(_could_lower, risks[points], least[points], total[points], behind)
            found = tilted_minimum(certificate.loss, *problems, wanted, top)
            starts[point, top] = found.scores
            least[points] = least[points].maximum(total[points] * found.lower.view(-1, classes))


def _heights(risks: Tensor, least: Tensor) -> Tensor:
    """Of each option's line at each of the `_SLOPES`, [slopes, n, options]."""
    return risks - risks.new_tensor(_SLOPES)[:, None, None] * least


def _behind(by_scale: dict[float, Tensor], risks: Tensor, support: float) -> dict[float, Tensor]:
    """How far each scale's line at each slope is above another's, or above the worst risk."""
    shifted = {scale: least - scale * support for scale, least in by_scale.items()}
    floor = torch.stack([least.amin(-1).mean() for least in shifted.values()]).max()
    heights = torch.stack(
        [_heights(risks, m).amax(-1).mean(-1) for m in (floor, *shifted.values())]
    )
    return dict(zip(by_scale, heights[1:] - heights.amin(0), strict=True))


def _could_lower(
    risks: Tensor, known: Tensor, total: Tensor, behind: Tensor, found: Tilted
) -> Tensor:
    """The options that hold a line above what is attained at their point. Most never do.

    A line counts while it could still become the lowest of its slope.
    """
    lower, upper = (total * end.view_as(risks) for end in (found.lower, found.upper))
    attained = _heights(risks, upper).amax(-1, True)
    excess = _heights(risks, lower.maximum(known)) - attained
    gain = (_heights(risks, known).amax(-1, True) - attained).mean((1, 2))
    counts = (gain > behind + _SLACK / 4) & (excess.amax(-1).mean(-1) > _SLACK / 2)
    return (excess[counts] > _SLACK).any(0).flatten()
