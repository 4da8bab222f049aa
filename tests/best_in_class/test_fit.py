"""The best-in-class fit by itself, with no job and no store."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.ends import FitRows
from hbounds.best_in_class.fit import fit_best_in_class
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Linear
from hbounds.store.fits import pack_fit, unpack_fit
from hbounds.targets.base import ZERO_ONE
from hbounds.training.task import Learner

W = 2.0


def noisy_line(seed):
    """40 points in [0, 1], whose two labels are split at ½ but for some noise."""
    rng = np.random.default_rng(seed)
    x = rng.random((40, 1))
    labels = (x[:, 0] + 0.2 * rng.standard_normal(40) > 0.5).astype(int)
    p = torch.tensor(np.eye(2)[labels])
    return Distribution(torch.tensor(x), p, Linear(W=W), Threat(2.0, 0.0))


@pytest.fixture(scope="module")
def fitted():
    evaluation = noisy_line(0)
    sample = Sample.of(evaluation.p.numpy(), None, ZERO_ONE)
    rows = FitRows(evaluation, sample, evaluation, noisy_line(1))
    loss = hb.loss("logistic")
    settings = EvaluationSettings(starts=2, frontier=(0.1,))
    fits = fit_best_in_class(rows, {"mine": Learner(loss, loss, 0)}, settings)
    return evaluation.x.numpy()[:, 0], evaluation.p.numpy(), fits["mine"].fit


def test_the_ends_hold_the_least_risk_that_scipy_finds(fitted):
    x, p, fit = fitted

    def risk(theta):
        scores = x[:, None] * theta[:2] + theta[2:]
        return np.mean(logsumexp(scores, 1) - (p * scores).sum(1))

    least = minimize(risk, np.zeros(4), bounds=[(-W, W)] * 2 + [(None, None)] * 2, tol=1e-12).fun
    assert least - 1e-3 < fit.surrogate.dual_bound <= least + 1e-9
    assert least - 1e-9 <= fit.surrogate.best_member.hi < least + 1e-3


def test_the_best_member_errs_as_little_as_the_best_threshold(fitted):
    x, p, fit = fitted
    errors = [np.mean((x > cut) != p[:, 1]) for cut in [-1, *x]]
    assert fit.target.best_member.hi == pytest.approx(min(errors))


def test_a_fit_comes_back_from_its_record(fitted):
    *_, fit = fitted
    back = unpack_fit(*pack_fit(fit))
    assert back.frontier == fit.frontier and back.frontier[0].member_id == "mine-0"
    assert back.training_rows == 40
    assert np.array_equal(back.set_bound.heights, fit.set_bound.heights)
    for side in ("target", "surrogate"):
        for name, value in vars(getattr(fit, side)).items():
            np.testing.assert_equal(
                *(as_array(one) for one in (value, vars(getattr(back, side))[name]))
            )


def as_array(value):
    return np.array(list(value)) if hasattr(value, "lo") else value
