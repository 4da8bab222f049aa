"""A stack is judged model by model, by whatever target and certifier it is given."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.analysis.assessment import assess
from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import CERTIFIERS
from hbounds.certificates.interface import Certifier
from hbounds.data.dataset import Dataset, Points
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.quick_estimates import estimated_risks
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.free_scores import TableStack
from hbounds.hypotheses.layers import ReluStack
from hbounds.hypotheses.sets import AllFunctions, Linear, Relu
from hbounds.losses.spec import LossSpec
from hbounds.targets.base import Target
from hbounds.theory.loss_choice import LossChoice
from tests.models import measured, normal, random_model

NAMES = ["sum/exp", "sum/exp", "max/rho", "constrained/hinge", "logistic"]


def stack_and_points(hypothesis, gamma):
    losses = [hb.loss(name) for name in NAMES]
    models = [
        random_model(hypothesis, 4, 3, zero_sum=loss.zero_sum, seed=7 * seed)
        for seed, loss in enumerate(losses)
    ]
    p = (2 * normal(60, 3, seed=1)).softmax(-1)
    p[::2] = torch.eye(3).double()[p[::2].argmax(-1)]
    return (
        models,
        losses,
        Distribution(normal(60, 4, seed=2), p, hypothesis, Threat(math.inf, gamma)),
    )


@pytest.mark.parametrize("gamma", [0.0, 0.2])
@pytest.mark.parametrize("hypothesis", [Linear(), Relu(6)], ids=["linear", "relu"])
def test_each_model_of_a_stack_gets_what_it_would_alone(hypothesis, gamma):
    models, losses, on = stack_and_points(hypothesis, gamma)
    settings, stack = EvaluationSettings(loss_branches=2000), models[0].joined(*models[1:])
    together, quick = measure(stack, losses, on, settings), estimated_risks(stack, losses, on)
    assert len({round(one.target.risk.lo, 6) for one in together}) == len(models)
    for model, loss, found, estimate in zip(models, losses, together, quick, strict=True):
        alone = measured(model, loss, on, settings)
        assert np.array_equal(found.decisions.predicted, alone.decisions.predicted)
        assert [*found.target.risk] == pytest.approx([*alone.target.risk], abs=1e-12)
        assert [*found.surrogate.risk] == pytest.approx([*alone.surrogate.risk], rel=1e-4)
        for risk, value in zip((found.target.risk, found.surrogate.risk), estimate, strict=True):
            assert (0.85 if gamma else 1) * risk.lo - 1e-9 <= value <= risk.hi + 1e-9


def test_a_target_with_a_further_action_needs_nothing_but_its_costs():
    """Abstaining costs 0.2. Chow's rule abstains at the second point, and nowhere else."""
    target = Target("abstain", np.array([[0, 1, 0.2], [1, 0, 0.2]]), ("abstain",))
    p = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.0, 1.0]], dtype=torch.float64)
    scores = torch.eye(3).double()[torch.tensor([[0, 2, 1], [2, 0, 1]])]
    on = Distribution(0 * p[:, :1], p, AllFunctions(), Threat(2.0, 0.0), target, weighted=True)
    models = TableStack(on.hypothesis, 2.0, {"table": scores}, (False, False))
    losses = [LossChoice(LossSpec.parse("logistic"))] * 2
    sample = Sample.of(p.numpy(), None, target)
    chow, other = assess(models, losses, on, sample, EvaluationSettings())
    assert chow.model.measured.target.risk.hi == pytest.approx((0.1 + 0.2 + 0) / 3)
    assert chow.model.measured.target.regret.hi == pytest.approx(0)
    assert other.model.measured.target.regret.lo == pytest.approx((0.1 + 0.2) / 3)
    # The weighted cross-entropy is Mozannar and Sontag's loss.
    weights = torch.cat([p, torch.full((3, 1), 0.8)], 1)
    expected = -(weights * scores[1].log_softmax(-1)).sum(-1).mean()
    assert other.model.measured.surrogate.risk.hi == pytest.approx(float(expected))
    assert {row.verdict for row in other.verdicts} == {"holds", "not_applicable"}


@dataclass(frozen=True)
class Lipschitz(Certifier):
    """All that a certifier must give. It knows no units, and its planes are flat."""

    members = ReluStack
    model: ReluStack
    x: torch.Tensor

    @classmethod
    def of(cls, model, x, threat):
        return cls(threat.ball(x), 0 * x[:, 0] + 1e-9, model, x)

    def __getitem__(self, rows):
        return replace(super().__getitem__(rows), x=self.x[rows])

    def scores(self, z):
        return self.model.scores((self.x + z)[None])[0]

    def planes(self, functions):
        rows = self.model.parameters["weight"][0].abs().sum(-1)
        swing = self.ball.radius * (functions @ self.model.second_layer()[0]).abs() @ rows
        height = (self.scores(0)[:, None] * functions).sum(-1) - swing
        return height, 0 * height[..., None] * self.influence

    @property
    def influence(self):
        return self.x.new_ones(self.x.shape[1])


def test_a_certifier_without_refinements_gives_wider_intervals(monkeypatch):
    models, losses, on = stack_and_points(Relu(6), 0.02)
    stack, settings = models[0].joined(*models[1:]), EvaluationSettings(loss_branches=500)
    fine = measure(stack, losses, on, settings)
    monkeypatch.setitem(CERTIFIERS, "relu", Lipschitz)
    for tight, loose in zip(fine, measure(stack, losses, on, settings), strict=True):
        assert tight.target.risk.hi <= loose.target.risk.hi < 0.95
        assert tight.surrogate.risk.hi < loose.surrogate.risk.hi < math.inf


def test_the_validation_part_is_stratified_and_keeps_groups_whole():
    labels, groups = np.arange(200) // 2 % 5 == 0, np.arange(200) // 2
    rows = Points(np.arange(200.0)[:, None], np.eye(2)[labels * 1], groups=groups)
    data = Dataset(rows, rows[:1], np.ones(1), None, None, {}).with_training_rows(rows[:100], 0.2)
    assert data.validation.p.sum(0).tolist() == [16, 4] and data.train.p.sum(0).tolist() == [64, 16]
    assert not set(data.validation.groups) & set(data.train.groups)
