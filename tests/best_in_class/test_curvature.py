"""What Newton's method is given, against autograd and plain sums."""

import pytest
import torch
from torch.autograd.functional import hessian

import hbounds as hb
from hbounds.best_in_class.hessian import Lifted
from hbounds.losses.minimal_risk.curvature import Pairs, expand
from tests.models import normal

SCORES, SOFT = normal(5, 4), normal(5, 4, seed=1).softmax(-1)
NAMES = ["logistic", "sum/hinge", "sum/exp", "max/hinge", "max/sq_hinge"]


def expansion(loss, p, caution=0.0):
    pairs = Pairs(p)
    return expand(loss, pairs, pairs.terms(loss, SCORES), 0.3, caution)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("p", [SOFT, SOFT * (SOFT > 0.2)], ids=["every label", "some labels"])
def test_the_derivatives_are_autograds(name, p):
    loss, scores = hb.loss(name), SCORES.clone().requires_grad_()

    def risk(scores):
        return loss.smoothed(0.3).conditional_risk(scores, p).sum()

    local = expansion(loss, p)
    assert torch.allclose(local.gradient(), torch.autograd.grad(risk(scores), scores)[0])
    assert torch.allclose(local.hessian(), hessian(risk, SCORES).diagonal(0, 0, 2).permute(2, 0, 1))


@pytest.mark.parametrize("name", ["sum/hinge", "max/hinge", "max/sq_hinge"])
def test_caution_changes_the_hessian_and_leaves_the_plane(name):
    plain, careful = (expansion(hb.loss(name), SOFT, caution) for caution in (0.0, 0.8))
    assert plain.floor.equal(careful.floor) and plain.pull.equal(careful.pull)
    assert not torch.allclose(plain.hessian(), careful.hessian())
    assert torch.linalg.eigvalsh(careful.hessian()).min() > -1e-12


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_a_lifted_hessian_is_the_plain_sum_and_stays_flat_along_a_common_shift(dtype, error):
    x, by_point = normal(5, 3, seed=2), expansion(hb.loss("logistic"), SOFT).hessian()
    lifted = Lifted(x, 4, dtype)(by_point)
    assert (lifted - torch.einsum("njk,na,nb->jakb", by_point, x, x)).abs().max() < error
    assert lifted.sum(0).abs().max() < 1e-14
