import math

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.theory.expression import as_latex, parse_bound
from hbounds.theory.inverses import CONSTRAINED_EXP, CONSTRAINED_SQ_HINGE, comp_sum
from tests.models import normal

TAUS = [0, 0.3, 1 - 1e-9, 1, 1 + 1e-9, 1.5, 1.999, 2]


def plain_psi(tau, c, t):
    with mp.workdps(60):
        tau, t = mp.mpf(tau), mp.mpf(t)
        if tau in (1, 2):
            return t / c if tau == 2 else ((1 + t) * mp.log(1 + t) + (1 - t) * mp.log(1 - t)) / 2
        mean = (((1 + t) ** (1 / (2 - tau)) + (1 - t) ** (1 / (2 - tau))) / 2) ** (2 - tau)
        if tau < 1:
            return 2 ** (1 - tau) * (1 - mean) / (1 - tau)
        return (mean - 1) / ((tau - 1) * c ** (tau - 1))


@pytest.mark.parametrize("tau", TAUS)
def test_psi_and_its_inverse_agree_with_sixty_digits(tau):
    transform, t = comp_sum(tau, 5), np.array([1e-5, 1e-3, 0.1, 0.5, 0.9, 1 - 1e-6])
    exact = np.array([float(plain_psi(tau, 5, one)) for one in t])
    np.testing.assert_allclose(transform.inverse(t), exact, rtol=1e-8)
    np.testing.assert_allclose(transform(exact), t, rtol=1e-8)
    assert (transform(0.0), transform(5.0), transform(math.inf)) == (0, 1, 1)


@pytest.mark.parametrize("transform", [CONSTRAINED_EXP, CONSTRAINED_SQ_HINGE, comp_sum(1.7, 4)])
def test_the_printed_text_is_the_same_function(transform):
    r = np.array([0, 1e-8, 1e-3, 0.2, 0.99, 1, 7, math.inf])
    np.testing.assert_allclose(parse_bound(str(transform), {"c": 4})(r), transform(r), atol=1e-10)
    assert "psi" not in as_latex(str(transform))


@pytest.mark.parametrize(
    ("tau", "name"), [(0, "sum/exp"), (1, "logistic"), (1.7, "gce"), (2, "mae")]
)
def test_comp_sum_equals_four_known_losses_at_their_tau(tau, name):
    scores, labels = normal(20, 4), torch.arange(20) % 4
    for near in {tau, min(tau + 1e-9, 2)}:
        found = hb.loss("comp_sum", tau=near)(scores, labels)
        torch.testing.assert_close(found, hb.loss(name)(scores, labels), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("tau", [0.01, 0.5, 1 - 1e-10])
@pytest.mark.parametrize("box", [0.0, 0.7, 40, math.inf])
def test_comp_sums_minimal_risk_agrees_with_cvxpy(tau, box):
    for p in ([0.5, 0.3, 0.15, 0.05], [0.7, 0.3, 0, 0]):
        h = cp.Variable(4)
        logs = [cp.log_sum_exp(h) - h[y] for y in range(4) if p[y]]
        terms = logs if tau > 0.9 else [(cp.exp((1 - tau) * x) - 1) / (1 - tau) for x in logs]
        risk = sum(weight * term for weight, term in zip(p, terms, strict=False))
        best = cp.Problem(cp.Minimize(risk), [cp.abs(h) <= min(box, 12)]).solve(cp.CLARABEL)
        lo, hi = hb.minimal_conditional_risk(f"comp_sum:tau={tau}", [p], box)
        assert lo.item() == pytest.approx(best, abs=2e-6) and hi - lo < 1e-8


@pytest.mark.parametrize("tau", [0.5, 1.5])
def test_the_comp_sum_bound_touches_the_calibration_curve(tau):
    found = hb.check(f"comp_sum:tau={tau}", 4)
    (result,) = found["results"]
    assert result["verdict"] == "not_refuted" and result["tightness"] == pytest.approx(1, abs=1e-4)
