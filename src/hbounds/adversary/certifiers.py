"""What can be proved about a model under attack, by the certifier that its set declares."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from hbounds.adversary.attack import Attack, Budget
from hbounds.adversary.pgd import Worst
from hbounds.adversary.relaxation import Neighbourhood
from hbounds.adversary.robustness import Margins, Robustness, margin_bounds
from hbounds.adversary.supremum import (
    Rows,
    attained,
    each_at_its_worst,
    narrowed,
    worst_points_of_terms,
)
from hbounds.adversary.threat import Threat
from hbounds.hypotheses.layers import LinearStack, ReluStack, apply
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.stack import Stack
from hbounds.interval import Interval
from hbounds.losses.base import Loss, margin_ascent
from hbounds.losses.terms import has_terms


class Certifier:
    """The base proves nothing: it attacks. Rows are x [n, d], and `certify` [n] is a mask."""

    members: ClassVar[type[Stack]] = Stack  # the one class whose function it has been proved for
    always: ClassVar[bool] = False  # certifying is cheaper than attacking

    def robustness(
        self, attack: Attack, x: Tensor, labels: Tensor, certify: Tensor, budget: Budget
    ) -> Robustness:
        """Of each point's label."""
        margins = Margins(replace(attack, precise=False), x, labels)
        margins.attack_each_rival()
        margins.search_blindly()
        margins.confirm(attack)
        return margins.result()

    def supremum(
        self, attack: Attack, loss: Loss, rows: Rows, certify: Tensor, budget: Budget
    ) -> Interval:
        """Of the loss over each row's ball, [n]."""
        found = self._attained(attack, loss, rows)
        lower, upper = found.value, torch.full_like(found.value, math.inf)
        if self.covers(loss) and certify.any():
            rows, worst = rows[certify], Worst(found.z[certify], lower[certify])
            around = Neighbourhood.of(attack.model, rows.x, attack.threat)
            nodes = round(budget.loss_nodes * float(rows.weight.sum()))
            lower[certify], upper[certify] = narrowed(around, loss, rows, worst, nodes)
        return Interval(lower, upper)

    def covers(self, loss: Loss) -> bool:
        return False

    def has_closed_form(self, loss: Loss) -> bool:
        """Whether the loss's worst point is known without a search."""
        return False

    def worst_margin(self, stack: Any, x: Tensor, own: Tensor, threat: Threat) -> Tensor:
        """That point, for a whole stack in training and with no `clip`."""
        raise NotImplementedError

    def _attained(self, attack: Attack, loss: Loss, rows: Rows) -> Worst:
        if self.covers(loss):
            return attained(attack, loss, rows)
        z = attained(replace(attack, precise=False), loss, rows).z
        return Worst(z, loss(attack.scores(rows.x, z), rows.own.argmax(-1)))


class LinearCertifier(Certifier):
    members, always = LinearStack, True

    def robustness(
        self, attack: Attack, x: Tensor, labels: Tensor, certify: Tensor, budget: Budget
    ) -> Robustness:
        around = Neighbourhood.of(attack.model, x, attack.threat)
        eye = torch.eye(len(around.weight), dtype=x.dtype, device=x.device)
        least, rival = margin_bounds(around, labels, eye).min(-1)
        z = around.ball.steepest((eye[rival] - eye[labels]) @ around.weight)
        return Robustness(Interval(least > around.rounding, least > 0), z)

    def supremum(
        self, attack: Attack, loss: Loss, rows: Rows, certify: Tensor, budget: Budget
    ) -> Interval:
        if self.has_closed_form(loss):
            around = Neighbourhood.of(attack.model, rows.x, attack.threat)
            return Interval.exact(each_at_its_worst(around, loss, rows))
        return super().supremum(attack, loss, rows, certify, budget)

    def covers(self, loss: Loss) -> bool:
        return loss.termwise

    def has_closed_form(self, loss: Loss) -> bool:
        return loss.termwise and loss.margin_based

    def worst_margin(self, stack: Any, x: Tensor, own: Tensor, threat: Threat) -> Tensor:
        # The worst rival is the one that leads once each pair has had its own worst point.
        ball, weight = threat.ball(x), stack.scaled_weight(threat.radii)
        pairs = BALLS[ball.dual_order].size(weight[:, :, None] - weight[:, None])[..., 0]
        scores = stack.scores(x).add_(apply(pairs, own), alpha=ball.radius)
        return ball.steepest(apply(weight.mT, margin_ascent(scores, own)))

    def _attained(self, attack: Attack, loss: Loss, rows: Rows) -> Worst:
        starts = worst_points_of_terms(attack, loss, rows) if has_terms(loss) else None
        return attained(attack, loss, rows, starts)


class ReluCertifier(Certifier):
    members = ReluStack

    def robustness(
        self, attack: Attack, x: Tensor, labels: Tensor, certify: Tensor, budget: Budget
    ) -> Robustness:
        margins, around = (
            Margins(attack, x, labels),
            Neighbourhood.of(attack.model, x, attack.threat),
        )
        margins.relax(around, certify)
        margins.attack_each_rival()
        margins.branch(around, certify, budget)
        margins.solve(around, certify, budget)
        return margins.result()

    def covers(self, loss: Loss) -> bool:
        return loss.termwise


CERTIFIERS = {"none": Certifier(), "linear": LinearCertifier(), "relu": ReluCertifier()}


def certifier_of(model: Stack) -> Certifier:
    """A subclass of the certifier's members may be another function, and gets attacks alone."""
    declared = CERTIFIERS[model.hypothesis.certifier]
    return declared if type(model) is declared.members else CERTIFIERS["none"]
