"""The warm-started adversary, against every vertex of the ball."""

import math

import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.adversarial_descent import AdversarialDescent
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear
from tests.models import normal, random_model


@pytest.mark.parametrize("name", ["max/hinge", "sum/sq_hinge", "logistic"])
def test_a_settled_adversary_nearly_attains_the_adversarial_risk(name):
    """A convex loss of a linear model is largest at a vertex."""
    loss = hb.loss(name)
    gamma = 0.5
    x = normal(40, 4)
    p = normal(40, 5, seed=1).softmax(-1)
    model = random_model(Linear(), 4, 5)
    vertices = torch.cartesian_prod(*[torch.tensor([-gamma, gamma]).double()] * 4)
    scores = model.scores((x + vertices[:, None]).flatten(0, 1)[None]).view(16, 40, 5)
    adversarial_risk = float((p * loss.for_each_label(scores).amax(0)).sum(-1).mean())

    distribution = Distribution(x, p, Linear(), Threat(math.inf, gamma))
    descent = AdversarialDescent(model, [loss], distribution)
    descent.settle_adversary()
    found = float(descent.risks(descent.attacked_scores()))
    assert 0.998 * adversarial_risk <= found <= (1 + 1e-5) * adversarial_risk
