"""A stack's risks at each point: exact without an adversary, and otherwise as far as is looked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import pgd
from hbounds.certificates.attack import Attack, Budget
from hbounds.certificates.catalog import certifier_of
from hbounds.certificates.robustness import robustness
from hbounds.certificates.supremum import supremum
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss, is_label, margin_ascent, rival_differences
from hbounds.training.mixing import StackAscent

_GLANCE_STEPS = 5

# From runs of rows and the tensors that they fill in, those that are still to do.
Resumed = Callable[[list[slice], dict[str, Tensor]], Iterable[slice]]


def straight(chunks: list[slice], state: dict[str, Tensor]) -> list[slice]:
    return chunks


@dataclass(frozen=True)
class Risks:
    """Each is [cells, n, …]. `robust` is 1 where the decision survives the adversary.

    `surrogate` is [cells, 2, n]: under the points' p, and under the rows' own labels.
    `masked` marks the points that gradients could not break, but a search without them did.
    """

    scores: Tensor
    decision: Tensor
    robust: Interval
    surrogate: Interval
    masked: Tensor
    uncovered: str = ""  # why the set's certifier does not cover the models

    def __getitem__(self, cell: int) -> "Risks":
        """One model's, without the axis of cells."""
        return Risks(
            scores=self.scores[cell],
            decision=self.decision[cell],
            robust=self.robust[cell],
            surrogate=self.surrogate[cell],
            masked=self.masked[cell],
            uncovered=self.uncovered,
        )

    def target(self, on: Distribution) -> Interval:
        lo, hi = self.robust
        return Interval(*(on.target.conditional_risk(on.p, self.decision, end) for end in (hi, lo)))


def clean_risks(models: Stack, losses: Sequence[Loss], on: Distribution) -> Risks:
    """With a loss for each model, or none at all, which leaves the surrogate at 0."""
    scores = on.scores(models).double()
    surrogate, ones = scores.new_zeros(len(models), 2, len(on.x)), torch.ones_like(scores[..., 0])
    for rows in on.chunks(labels=on.widest) if losses else ():
        point, label = on.mass[rows].nonzero().T
        for loss, cells in _runs(losses):
            found = _values(loss, scores[cells, rows][:, point], label)
            surrogate[cells, :, rows] = _by_point(found, on, rows)
    robust, masked = Interval.exact(ones), ones < 0
    return Risks(scores, on.target.decide(scores), robust, Interval.exact(surrogate), masked)


def copies_of(on: Distribution) -> int:
    """A stack's certificates take every label's terms at once, and attacks the possible labels."""
    if on.hypothesis.certified and on.hypothesis.batched:
        return on.outputs
    return max(2, int((on.mass[:100] > 0).sum(-1).max()))


def examined(
    models: Stack,
    losses: Sequence[Loss],
    on: Distribution,
    settings: EvaluationSettings,
    resumed: Resumed = straight,
) -> Risks:
    """By every attack and certificate within the budgets, which are each model's own."""
    if not on.threat.gamma:
        return clean_risks(models, losses, on)
    clean, (attack, certify) = clean_risks(models, (), on), _attack(models, on, settings)
    uncovered = _obstacle(models, on, certify)
    attack = replace(attack, covered=bool(certify.any()) and not uncovered)
    robust, surrogate = 0 * torch.stack([*clean.robust]), torch.stack([*clean.surrogate])
    # Only the action that is taken can be robust, and that matters only if it gains something.
    matters = on.target.earned(on.p, clean.decision) > 0
    left = torch.tensor([[0, settings.milp_programs]] * len(models), device="cpu")
    state = {"robust": robust, "surrogate": surrogate, "masked": clean.masked, "left": left}
    for rows in resumed(on.chunks(copies_of(on) * models.bulk(on.x.shape[1])), state):
        x, mass, wanted = on.x[rows], on.mass[rows], certify[rows]
        share = round(settings.branches * int(wanted.sum()) / max(1, int(certify.sum())))
        for budget, (branches, programs) in zip(attack.budgets, left.tolist(), strict=True):
            budget.branches, budget.programs = branches + share, programs
            budget.generator.manual_seed(rows.start)
        hint, (cell, point) = x.new_zeros(len(models), *x.shape), matters[:, rows].nonzero().T
        if len(cell):
            at = cell, point + rows.start
            ends, hint[cell, point], clean.masked[at] = robustness(
                replace(attack, x=x[point], cell=cell), clean.decision[at], wanted[point]
            )
            robust[:, *at] = torch.stack([*ends]).double()
        for loss, cells in _runs(losses if mass.any() else ()):
            cell, point, label = mass.expand(cells.stop - cells.start, -1, -1).nonzero().T
            pairs = replace(attack, x=x[point], cell=cell + cells.start)[:]
            own, tried = one_hot(label, on.outputs).to(x), hint[cells][cell, point]
            ends = supremum(pairs, loss, own, mass[point, label], tried, wanted[point])
            found = torch.stack([*ends]).unflatten(1, (len(pairs.models), -1))
            surrogate[:, cells, :, rows] = _by_point(found, on, rows)
        left.copy_(left.new_tensor([[b.branches, b.programs] for b in attack.budgets]))
    # Lemma 11: where the ball holds a point whose scores are all 0, they tie.
    robust[1] *= on.ranges.over_ball.hi > 0
    if (robust[0] > robust[1]).any():
        raise Unsound("a point is certified robust although all scores tie within its ball")
    found = Interval(*robust), Interval(*surrogate)
    return Risks(clean.scores, clean.decision, *found, clean.masked, uncovered)


def _obstacle(models: Stack, on: Distribution, certify: Tensor) -> str:
    kind = certifier_of(models)
    parts = (on.x[rows][certify[rows]] for rows in on.chunks(2 * models.bulk(on.x.shape[1])))
    found = (
        kind.obstacle(model, x, on.threat) for x in parts if kind and len(x) for model in models
    )
    return next(filter(None, found), "")


def _attack(models: Stack, on: Distribution, settings: EvaluationSettings) -> tuple[Attack, Tensor]:
    """One without rows as yet, and the points to certify."""
    kind, device = certifier_of(models), on.x.device
    certify = torch.full((len(on.x),), bool(kind and kind.exact), device=device)
    if settings.certify:
        certify[np.random.default_rng(0).permutation(len(on.x))[: settings.certify_points]] = True
    share = settings.loss_branches / int(certify.sum()) if settings.certify else 0.0
    limits = 0, 0, settings.milp_nodes, share
    budgets = [Budget(torch.Generator(device), *limits) for _ in models]
    effort = settings.attack_steps, settings.restarts, settings.queries
    return Attack(models, budgets, on.threat, on.x[:0], certify[:0].long(), *effort), certify


def _glanced(models: Stack, losses: Sequence[Loss], on: Distribution) -> Risks:
    """By one brief attack on the loss of each pair of a point and a label. It proves nothing."""
    if not on.threat.gamma:
        return clean_risks(models, losses, on)
    clean, (point, label) = clean_risks(models, (), on), on.mass.nonzero().T
    pairs = on.x[point], one_hot(label, on.outputs).to(on.x)
    x, own = (points_fastest(part).expand(len(models), -1, -1) for part in pairs)
    probe, start = models.probe(x, on.threat.radii), points_fastest(torch.zeros_like(x))
    ascent = StackAscent(losses, x).for_labels(own)
    moved = probe(pgd(probe, ascent, on.threat.ball(x), start, _GLANCE_STEPS))[0].double()
    before, taken = clean.scores[:, point], clean.decision[:, point] == label
    # Whatever fools the label that is predicted is tried on the other labels too.
    shift = torch.zeros_like(clean.scores).index_add_(1, point, (moved - before) * taken[..., None])
    tried = torch.stack([before, moved, before + shift[:, point]])
    found = torch.cat([_values(loss, tried[:, cells], label) for loss, cells in _runs(losses)], 1)
    stands = taken & (on.target.margin(moved, label.expand_as(taken)) > 0)
    robust = torch.zeros_like(clean.robust.hi).index_add_(1, point, stands.double())
    surrogate = Interval(_by_point(found.amax(0), on), clean.surrogate.hi + torch.inf)
    return replace(clean, robust=Interval(0 * robust, robust), surrogate=surrogate)


@torch.no_grad()
def estimated_errors(models: Stack, on: Distribution) -> Tensor:
    """The target's risk alone, [cells], for which only the action that is taken is attacked."""
    found = []
    for part in (models[cells] for cells in on.stacks(len(models))):
        x = points_fastest(on.x).expand(len(part), -1, -1)
        decision = on.target.decide(scores := part.scores(x))
        stands: Tensor | float = 1.0
        if on.threat.gamma:
            own, probe = (
                points_fastest(is_label(scores, decision).to(x)),
                part.probe(x, on.threat.radii),
            )
            start, ascent = (
                points_fastest(torch.zeros_like(x)),
                partial(_ascent, own),
            )
            moved = probe(pgd(probe, ascent, on.threat.ball(x), start, _GLANCE_STEPS))[0]
            stands = rival_differences(moved, own).amin(-1) > 0
        found.append(on.target.conditional_risk(on.p, decision, stands).mean(1))
    return torch.cat(found)


@torch.no_grad()
def estimated_risks(models: Stack, losses: Sequence[Loss], on: Distribution) -> Tensor:
    """The target's and the surrogate's, [cells, 2], in the models' precision. At γ > 0, low."""
    copies = -(-int(on.mass.count_nonzero()) // len(on.x))
    parts = (_glanced(models[cells], losses[cells], on) for cells in on.stacks(len(models), copies))
    found = [torch.stack([r.target(on).lo, r.surrogate.lo[:, 0]], 1).mean(2) for r in parts]
    return torch.cat(found)


def rough_risks(models: Stack, losses: Sequence[Loss], on: Distribution) -> Tensor:
    """The surrogate's alone, [cells]. Under an adversary it is worked in float32."""
    dtype = torch.float32 if on.threat.gamma else on.x.dtype
    return estimated_risks(models.to(dtype), losses, on.to(dtype))[:, 1]


def _ascent(own: Tensor, scores: Tensor) -> Tensor:
    return margin_ascent(scores, own)


def _runs(losses: Sequence[Loss]) -> Iterator[tuple[Loss, slice]]:
    for loss, run in groupby(range(len(losses)), losses.__getitem__):
        cells = list(run)
        yield loss, slice(cells[0], cells[-1] + 1)


def _values(loss: Loss, scores: Tensor, labels: Tensor) -> Tensor:
    return loss(scores, labels.expand(scores.shape[:-1])) if len(labels) else scores.sum(-1)


def _by_point(values: Tensor, on: Distribution, rows: slice = slice(None)) -> Tensor:
    """From a value for each pair that has mass, [..., pairs], the rows' means [..., 2, n]."""
    point, label = (mass := on.mass[rows]).nonzero().T
    weights = torch.stack([mass[point, label], on.own_mass[rows][point, label]])
    parts = (weights * values[..., None, :]).where(weights > 0, 0.0)
    return parts.new_zeros(*parts.shape[:-1], len(mass)).index_add_(-1, point, parts)
