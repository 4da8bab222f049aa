import math

import pytest
import torch

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.hypotheses.stack import Stack
from tests.models import NORMS, normal, random_model, trainer_for

SETS = [
    Linear(W=0.7, B=0.1),
    Linear(W=0.5, B=0),
    Relu(4, 0.7, 0.1, 1.5),
    Relu(2, 0.7, 0, 1.5, False),
]
DUAL = {math.inf: 1, 2.0: 2, 1.0: math.inf}


@pytest.mark.parametrize("hypothesis", SETS)
@pytest.mark.parametrize("norm", NORMS)
def test_bounds_and_zero_sum_hold_along_the_way_and_together_once_trained(hypothesis, norm):
    x, p = normal(50, 5), (3 * normal(50, 4, seed=1)).softmax(-1)
    names = ["sum/exp"] + ["constrained/hinge"] * getattr(hypothesis, "shared", True)
    trainer = trainer_for(hypothesis, names, x, p, Threat(norm, 0.05), steps=30, dtype="float64")
    reach = hypothesis.score_range(torch.linalg.vector_norm(x, norm, dim=-1))

    def check(stack, bounded):
        scores = stack.scores(x.expand(len(names), -1, -1))
        parameters = {name: value[bounded] for name, value in stack.parameters.items()}
        largest = torch.linalg.vector_norm(parameters["weight"], DUAL[norm], dim=-1).max()
        assert largest <= hypothesis.W + 1e-12
        assert parameters["bias"].abs().max() <= hypothesis.B + 1e-12
        if isinstance(hypothesis, Relu):
            assert parameters["outer"].abs().sum(-1).max() <= hypothesis.Lambda + 1e-12
        assert (scores[bounded].abs() <= reach[:, None] + 1e-12).all()
        assert scores[1:].sum(-1).abs().sum() < 1e-11
        return largest

    for _ in range(30):
        trainer.step()
        check(trainer.stack, slice(1))  # a zero-sum iterate only nears its bounds
    largest = check(trainer.finished(), slice(None))
    assert largest > 0.5 * hypothesis.W  # the bound was in play


@pytest.mark.parametrize("hypothesis", [Linear(), Relu(4), Relu(2, shared=False)])
def test_gradients_worked_by_hand_agree_with_autograd(hypothesis):
    model = random_model(hypothesis, 5, 3)
    x, z, slope, reach = normal(1, 7, 5), normal(1, 7, 5, seed=1), normal(1, 7, 3), normal(5)
    torch.testing.assert_close(
        model.gradients(x, lambda _: slope), Stack.gradients(model, x, lambda _: slope)
    )
    (scores, back), (expected, plain) = model.probe(x, reach)(z), Stack.probe(model, x, reach)(z)
    torch.testing.assert_close(scores, expected)
    torch.testing.assert_close(back(slope), plain(slope))


def test_each_label_sees_only_its_own_units():
    model, x = random_model(Relu(2, shared=False), 5, 3), normal(7, 5)
    weight, bias, outer = (model.parameters[name][0] for name in ("weight", "bias", "outer"))
    expected = ((x @ weight.T + bias).relu().view(7, 3, 2) * outer).sum(-1)
    torch.testing.assert_close(model.scores(x[None])[0], expected)


def test_score_ranges():
    sizes = torch.tensor([0.0, 0.5])
    assert Linear(W=4, B=1).score_range(sizes).tolist() == [1, 3]
    assert Relu(W=4, B=1, Lambda=2).score_range(sizes).tolist() == [2, 6]
    assert Relu(B=0).score_range(sizes).tolist() == [0, math.inf]
    assert Relu(B=0).origin_range == 0 and Relu(B=1).origin_range == math.inf
