"""A stack's risks under an adversary, by every attack and certificate within the budgets.

The points are taken a chunk at a time, and each chunk has its share of the budgets. A chunk is a
random sample, since in a sorted file the hard points would all fall to a few shares. In each chunk:

1. each model's decision is attacked and certified, which gives both ends of the target's risk;
2. the loss of each pair of a point and a label is attacked and bounded, for the surrogate's.

Each model has its own budgets and random numbers, so its results do not depend on its stack.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.certificates.attacked_rows import AttackedRows, Budget
from hbounds.certificates.catalog import certifier_of, certifiers_around
from hbounds.certificates.robustness import robustness
from hbounds.certificates.supremum import supremum
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import LabelledPairs, Risks, clean_risks
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.mixing import runs_of

# Given the chunks of rows and the tensors that they fill in, it gives the chunks that are still to
# do. A job passes one that restores those tensors from a checkpoint, and saves them between chunks.
RowsToDo = Callable[[list[slice], dict[str, Tensor]], Iterable[slice]]

_POINTS_TO_COUNT = 100  # enough to tell how many labels a point usually has
_OF_ERROR = 0  # the places of the two certificates in `Risks.left_out`
_OF_LOSS = 1


def all_rows(chunks: list[slice], state: dict[str, Tensor]) -> list[slice]:
    return chunks


def copies_of_point(distribution: Distribution) -> int:
    """How many copies of a point an evaluation holds at once.

    A stack's certificates take every label's terms together. Attacks take the labels with mass.
    """
    if distribution.hypothesis.certified and distribution.hypothesis.batched:
        return distribution.outputs
    labels = (distribution.mass[:_POINTS_TO_COUNT] > 0).sum(-1)
    return max(2, int(labels.max()))


def adversarial_risks(
    models: Stack,
    losses: Sequence[Loss],
    distribution: Distribution,
    settings: EvaluationSettings,
    rows_to_do: RowsToDo = all_rows,
) -> Risks:
    """With a loss for each model, or none at all. At γ = 0 they are the clean risks."""
    if not distribution.adversarial:
        return clean_risks(models, losses, distribution)
    evaluation = _Evaluation(models, losses, distribution, settings)
    copies = copies_of_point(distribution) * models.memory_factor(distribution.x.shape[1])
    for rows in rows_to_do(distribution.chunks(copies), evaluation.state()):
        evaluation.evaluate(rows)
    return evaluation.risks()


class _Evaluation:
    """The tensors that the chunks fill in. A leading axis of 2 holds the lower and upper ends."""

    def __init__(
        self,
        models: Stack,
        losses: Sequence[Loss],
        distribution: Distribution,
        settings: EvaluationSettings,
    ) -> None:
        self.models = models
        self.losses = losses
        self.distribution = distribution
        self.settings = settings
        self.clean = clean_risks(models, (), distribution)
        self.certify = _points_to_certify(models, distribution, settings)
        self.uncovered = _obstacle(models, distribution, self.certify)
        # Only the action that is taken can be robust, and that matters only if it gains something.
        self.matters = distribution.target.earned(distribution.p, self.clean.decision) > 0

        shape = len(models), len(distribution.x)
        self.robust = self.clean.scores.new_zeros(2, *shape)
        self.surrogate = self.clean.scores.new_zeros(2, len(models), 2, len(distribution.x))
        self.masked = self.clean.masked.clone()
        self.left_out = self.clean.left_out.clone()
        shuffled = np.random.default_rng(1).permutation(len(distribution.x))
        self.shuffled = torch.from_numpy(shuffled).to(distribution.x.device)
        # For each model, the nodes and the mixed-integer programs that earlier chunks left over.
        self.left = torch.tensor([[0, settings.milp_programs]] * len(models), device="cpu")

    def state(self) -> dict[str, Tensor]:
        return {
            "robust": self.robust,
            "surrogate": self.surrogate,
            "masked": self.masked,
            "left_out": self.left_out,
            "left": self.left,
        }

    def evaluate(self, chunk: slice) -> None:
        rows = self.shuffled[chunk].sort().values
        attack = self._attack(rows, seed=chunk.start)
        worst_z = self._evaluate_decisions(rows, attack)
        self._evaluate_losses(rows, attack, worst_z)
        left = [[budget.branches, budget.milp_programs] for budget in attack.budgets]
        self.left.copy_(self.left.new_tensor(left))

    def risks(self) -> Risks:
        certified, unbroken = self.robust
        # Lemma 11: where the ball holds a point whose scores are all 0, they tie.
        unbroken = unbroken * (self.distribution.ranges.over_ball.hi > 0)
        if (certified > unbroken).any():
            raise Unsound("a point is certified robust although all scores tie within its ball")
        return replace(
            self.clean,
            robust=Interval(certified, unbroken),
            surrogate=Interval(*self.surrogate),
            masked=self.masked,
            left_out=self.left_out,
            uncovered=self.uncovered,
        )

    def _budgets(self, rows: Tensor, seed: int) -> list[Budget]:
        """Each model's: this chunk's share of the nodes, and what earlier chunks left over."""
        settings = self.settings
        certified = max(1, int(self.certify.sum()))
        share = round(settings.branches * int(self.certify[rows].sum()) / certified)
        return [
            Budget(
                generator=torch.Generator(self.distribution.x.device).manual_seed(seed),
                branches=branches + share,
                milp_programs=programs,
                milp_nodes=settings.milp_nodes,
                loss_nodes=settings.loss_branches / certified if settings.certify else 0.0,
            )
            for branches, programs in self.left.tolist()
        ]

    def _attack(self, rows: Tensor, seed: int) -> AttackedRows:
        """On a chunk's points, with no rows yet. Decisions and losses share its certifiers."""
        x = self.distribution.x[rows]
        threat = self.distribution.threat
        is_covered = self.certify.any() and not self.uncovered
        no_rows = torch.zeros(0, dtype=torch.long, device=x.device)
        return AttackedRows(
            models=self.models,
            budgets=self._budgets(rows, seed),
            certifiers=certifiers_around(self.models, x, threat) if is_covered else [],
            threat=threat,
            points=x,
            point=no_rows,
            cell=no_rows,
            steps=self.settings.attack_steps,
            restarts=self.settings.restarts,
            queries=self.settings.queries,
        )

    def _evaluate_decisions(self, rows: Tensor, attack: AttackedRows) -> Tensor:
        """It returns the perturbation that did each decision the most harm, [cells, rows, d]."""
        worst_z = attack.points.new_zeros(len(self.models), *attack.points.shape)
        cell, point = self.matters[:, rows].nonzero().T
        if not len(cell):
            return worst_z
        row = rows[point]
        attack = attack.with_rows(point, cell)
        found = robustness(attack, self.clean.decision[cell, row], self.certify[row])
        self.robust[:, cell, row] = torch.stack([found.robust.lo, found.robust.hi]).double()
        self.masked[cell, row] = found.masked
        self.left_out[cell, _OF_ERROR, row] = found.left_out
        worst_z[cell, point] = found.z
        return worst_z

    def _evaluate_losses(self, rows: Tensor, attack: AttackedRows, worst_z: Tensor) -> None:
        """What harms a decision is also tried on the losses at its point."""
        pairs = LabelledPairs.of(self.distribution, rows)
        if not len(pairs):
            return
        for loss, cells in runs_of(self.losses):
            # A row for each model of this loss, and each pair.
            models = torch.arange(cells.start, cells.stop, device=worst_z.device)
            cell = models.repeat_interleave(len(pairs))
            point = pairs.point.repeat(len(models))
            label = pairs.label.repeat(len(models))
            suprema = supremum(
                attack=attack.with_rows(point, cell),
                loss=loss,
                one_hot_labels=one_hot(label, self.distribution.outputs).to(worst_z),
                weights=pairs.mass[0].repeat(len(models)),
                hint=worst_z[cell, point],
                certify=self.certify[rows][point],
            )
            by_pair = torch.stack([*suprema.ends]).view(2, len(models), len(pairs))
            self.surrogate[:, cells, :, rows] = pairs.conditional_risks(by_pair)
            left_out_cell = cell[suprema.left_out]
            left_out_row = rows[point[suprema.left_out]]
            self.left_out[left_out_cell, _OF_LOSS, left_out_row] = True


def _points_to_certify(
    models: Stack, distribution: Distribution, settings: EvaluationSettings
) -> Tensor:
    """A mask [n]. A closed form costs nothing, and so is used at every point."""
    points = len(distribution.x)
    certifier = certifier_of(models)
    has_closed_form = certifier is not None and certifier.exact
    certify = torch.full((points,), has_closed_form, device=distribution.x.device)
    if settings.certify:
        shuffled = np.random.default_rng(0).permutation(points)
        certify[shuffled[: settings.certify_points]] = True
    return certify


def _obstacle(models: Stack, distribution: Distribution, certify: Tensor) -> str:
    """Why the set's certifier does not cover one of these models at these points, or nothing."""
    certifier = certifier_of(models)
    if certifier is None:
        return ""
    for rows in distribution.chunks(2 * models.memory_factor(distribution.x.shape[1])):
        x = distribution.x[rows][certify[rows]]
        if not len(x):
            continue
        for model in models:
            if reason := certifier.obstacle(model, x, distribution.threat):
                return reason
    return ""
