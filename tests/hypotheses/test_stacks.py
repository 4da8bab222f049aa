import math

import pytest
import torch

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.hypotheses.stack import Geometry, Stack, points_fastest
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
def test_training_keeps_the_bounds_and_the_zero_sum(hypothesis, norm):
    x, p = normal(50, 5), (3 * normal(50, 4, seed=1)).softmax(-1)
    names = ["sum/exp"] + ["constrained/hinge"] * getattr(hypothesis, "shared", True)
    trainer = trainer_for(hypothesis, names, x, p, Threat(norm, 0.05), steps=30, dtype="float64")
    score_range = hypothesis.score_range(torch.linalg.vector_norm(x, norm, dim=-1))

    def check(stack, bounded):
        scores = stack.scores(x.expand(len(names), -1, -1))
        parameters = {name: value[bounded] for name, value in stack.parameters.items()}
        largest = torch.linalg.vector_norm(parameters["weight"], DUAL[norm], dim=-1).max()
        assert largest <= hypothesis.W + 1e-12
        assert parameters["bias"].abs().max() <= hypothesis.B + 1e-12
        if isinstance(hypothesis, Relu):
            assert parameters["outer"].abs().sum(-1).max() <= hypothesis.Lambda + 1e-12
        assert (scores[bounded].abs() <= score_range[:, None] + 1e-12).all()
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
    x = normal(1, 7, 5)
    score_gradient = normal(1, 7, 3)
    by_hand = model.gradients(x, lambda scores: score_gradient)
    by_autograd = Stack.gradients(model, x, lambda scores: score_gradient)
    torch.testing.assert_close(by_hand, by_autograd)

    z = normal(1, 7, 5, seed=1)
    radii = normal(5)
    scores, backward = model.perturbed_scores(x, radii)(z)
    plain_scores, plain_backward = Stack.perturbed_scores(model, x, radii)(z)
    torch.testing.assert_close(scores, plain_scores)
    torch.testing.assert_close(backward(score_gradient), plain_backward(score_gradient))


@pytest.mark.parametrize("hypothesis", [Linear(), Relu(4)])
def test_the_scores_have_the_fast_layout_and_the_same_values_from_any_layout(hypothesis):
    model = random_model(hypothesis, 5, 3)
    x = normal(1, 7, 5)
    scores = model.scores(points_fastest(x))
    assert scores.mT.is_contiguous()
    torch.testing.assert_close(scores, model.scores(x))


def test_a_projection_centres_only_the_zero_sum_cells_and_keeps_both_in_bounds():
    weight = torch.tensor([[3.0], [3.0], [-3.0]]).expand(2, 3, 1)
    tensors = {"weight": weight, "bias": torch.zeros(2, 3)}
    stack = LinearStack.of(Linear(W=1), 2.0, tensors, zero_sum=[False, True]).exactly_inside()
    found = stack.parameters["weight"].flatten().tolist()
    assert found == pytest.approx([1, 1, -1, 0.5, 0.5, -1])


def test_only_a_feature_in_other_units_is_given_a_range_of_its_own():
    wide = torch.linspace(0, 100, 101)
    seldom_nonzero = torch.eye(101)[0]
    x = torch.stack([wide, wide / 2, wide / 100, seldom_nonzero, 0 * wide], 1)
    assert Geometry.of(x, classes=2).extent.tolist() == [100, 100, 1, 100, 100]


def test_each_label_sees_only_its_own_units():
    model, x = random_model(Relu(2, shared=False), 5, 3), normal(7, 5)
    weight, bias, outer = (model.parameters[name][0] for name in ("weight", "bias", "outer"))
    expected = ((x @ weight.T + bias).relu().view(7, 3, 2) * outer).sum(-1)
    torch.testing.assert_close(model.scores(x[None])[0], expected)


def test_the_score_ranges_are_as_worked_by_hand():
    sizes = torch.tensor([0.0, 0.5])
    assert Linear(W=4, B=1).score_range(sizes).tolist() == [1, 3]
    assert Relu(W=4, B=1, Lambda=2).score_range(sizes).tolist() == [2, 6]
    assert Relu(B=0).score_range(sizes).tolist() == [0, math.inf]
    assert Relu(B=0).origin_range == 0 and Relu(B=1).origin_range == math.inf
