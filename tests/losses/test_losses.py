import math

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hbounds as hb
from hbounds.losses.auxiliaries import Hinge, PlainAuxiliary
from hbounds.losses.base import margin
from hbounds.losses.catalog import LOSSES
from hbounds.losses.families import SumLoss
from hbounds.losses.spec import LossSpec
from tests.models import built_in, normal, priors_for

PHI = {
    "hinge": lambda t: max(0, 1 - t),
    "sq_hinge": lambda t: max(0, 1 - t) ** 2,
    "exp": lambda t: mpmath.exp(-t),
    "rho": lambda t: min(1, max(0, 1 - t)),
    "logistic": lambda t: mpmath.log(1 + mpmath.exp(-t)),
}
quick = settings(max_examples=60, derandomize=True, deadline=None)


def reference(name, h, y, T=1, u=1):
    """The definitions, one row at a time, in 50 digits."""
    with mpmath.workdps(50):
        h = [mpmath.mpf(value) for value in h]
        others = [value for j, value in enumerate(h) if j != y]
        family, _, phi = name.partition("/")
        u = 0 if name == "logistic" else u
        softmax = 1 / sum(mpmath.exp(value - h[y]) for value in h)
        shifted = [mpmath.exp((u + value - h[y]) / T) for value in others]
        adjusted = [pi * mpmath.exp(value) for pi, value in zip(priors_for(len(h)), h, strict=True)]
        return {
            "max": lambda: PHI[phi](h[y] - max(others)),
            "sum": lambda: sum(PHI[phi](h[y] - value) for value in others),
            "constrained": lambda: sum(PHI[phi](sum(h) / len(h) - value) for value in others),
            "c_loss": lambda: T * mpmath.log(1 + sum(shifted)),
            "logistic": lambda: mpmath.log(1 + sum(shifted)),
            "margin_hinge": lambda: max(h[y], u + max(others)) - h[y],
            "coherence": lambda: T * sum(mpmath.log(1 + term) for term in shifted),
            "gce": lambda: (1 - softmax**0.7) / 0.7,
            "comp_sum": lambda: -mpmath.log(softmax),
            "logit_adjusted": lambda: mpmath.log(sum(adjusted) / adjusted[y]),
            "mae": lambda: 1 - softmax,
            "top_k_hinge": lambda: max(0, 1 + sorted(h)[-2] - h[y]),
            "average_top_k_hinge": lambda: max(h[y], 1 + max(others)) - h[y],
        }[family]()


def reference_gradient(name, h, y, step, **parameters):
    """One-sided differences along each score."""
    with mpmath.workdps(50):
        moved = [[mpmath.mpf(v) + step * (i == j) for i, v in enumerate(h)] for j in range(len(h))]
        here = reference(name, h, y, **parameters)
        return torch.tensor(
            [float((reference(name, row, y, **parameters) - here) / step) for row in moved],
            dtype=torch.float64,
        )


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("c", [2, 3, 10])
@pytest.mark.parametrize("ties", [False, True])
def test_values_and_gradients_agree_with_the_definitions(name, c, ties):
    scores, labels, loss = normal(6, c, seed=c), torch.arange(6) % c, built_in(name, c)
    scores = (scores.round() if ties else scores).requires_grad_()
    values = loss(scores, labels)
    (automatic,) = torch.autograd.grad(values.sum(), scores)
    one_hot_labels = torch.eye(c, dtype=torch.float64)[labels]
    by_hand = loss.slope(scores.detach(), one_hot_labels)
    torch.testing.assert_close(loss.on_one_hot(scores.detach(), one_hot_labels), values.detach())
    for row, (h, y) in enumerate(zip(scores.tolist(), labels.tolist(), strict=True)):
        assert values[row].item() == pytest.approx(float(reference(name, h, y)), abs=1e-12)
        if ties and name.endswith(("rho", "top_k_hinge")):
            continue  # at two corners at once, a non-convex loss has no subgradient
        left, right = (reference_gradient(name, h, y, mpmath.mpf(s)) for s in ("-1e-12", "1e-12"))
        for gradient in (automatic[row], by_hand[row]):
            assert (gradient >= left.minimum(right) - 1e-9).all()
            assert (gradient <= left.maximum(right) + 1e-9).all()


def test_the_sum_hinge_and_the_logistic_loss_agree_with_pytorch():
    scores, labels = normal(20, 5), torch.arange(20) % 5
    functional = torch.nn.functional
    expected = 5 * functional.multi_margin_loss(scores, labels, reduction="none")
    torch.testing.assert_close(hb.loss("sum/hinge")(scores, labels), expected)
    expected = functional.cross_entropy(scores, labels, reduction="none")
    torch.testing.assert_close(hb.loss("logistic")(scores, labels), expected)


@pytest.mark.parametrize("name", ["c_loss", "coherence"])
@pytest.mark.parametrize("T", [1e-4, 1.0, 100.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_smooth_losses_are_accurate_at_extremes(name, T, dtype):
    rows = [[1e4, -1e4, 0.0], [-1e4, 1e4, 1e4], [1e4, 1e4, 1e4], [1e4, 9998.0, -1e4]]
    scores = torch.tensor(rows, dtype=dtype, requires_grad=True)
    values = hb.loss(name, T=T)(scores, torch.zeros(4, dtype=torch.long))
    values.sum().backward()
    for h, value, gradient in zip(rows, values, scores.grad, strict=True):
        assert value.item() == pytest.approx(float(reference(name, h, 0, T)), rel=1e-5, abs=1e-30)
        expected = reference_gradient(name, h, 0, mpmath.mpf("1e-15"), T=T)
        torch.testing.assert_close(gradient.double(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["max/exp", "sum/exp", "constrained/exp"])
def test_an_overflow_is_infinite_and_a_label_of_probability_zero_ignores_it(name):
    loss, scores = hb.loss(name), torch.tensor([[1e4, -5e3, -5e3]])
    assert loss.for_each_label(scores).tolist() == [[0, math.inf, math.inf]]
    assert loss.conditional_risk(scores, torch.tensor([[1.0, 0, 0]])) == 0
    assert loss.conditional_risk(scores, torch.tensor([[0.5, 0.5, 0]])) == math.inf


def test_ties_go_to_the_highest_index():
    assert hb.predict(torch.tensor([[1.0, 1, 0], [0, 0, 0], [2, 1, 1]])).tolist() == [1, 2, 0]


def test_the_margin_is_right_when_all_scores_are_negative():
    assert margin(torch.tensor([-1.0, -2, -3]), torch.tensor(0)) == 1


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_takes_any_leading_axes(name):
    scores, labels = normal(2, 2, 3), torch.tensor([[0, 2], [2, 0]])
    flat = built_in(name)(scores.reshape(4, 3), labels.flatten())
    torch.testing.assert_close(built_in(name)(scores, labels), flat.view(2, 2))


@pytest.mark.parametrize("name", LOSSES)
def test_an_attack_has_a_direction_where_the_loss_is_flat(name):
    ascent = built_in(name).ascent(torch.tensor([[3e3, -1e3, -2e3]]), torch.eye(3)[:1])[0]
    assert ascent[1] > max(ascent[0], ascent[2], 1e-3)


@pytest.mark.parametrize("name", ["sum/hinge", "sum/sq_hinge", "sum/exp", "sum/logistic"])
def test_on_an_error_the_attack_on_a_convex_sum_loss_follows_its_gradient(name):
    loss = hb.loss(name)
    scores = torch.tensor([[0.0, 2.0, -0.5, -3.0]], dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss(scores, torch.tensor([0])).sum(), scores)
    ascent = loss.ascent(scores.detach(), torch.eye(4).double()[:1])
    torch.testing.assert_close(ascent, gradient)


def test_the_attack_on_a_c_loss_weighs_the_rivals_by_their_softmax_at_its_temperature():
    scores = torch.tensor([[5.0, 2 * math.log(3), 0.0]])
    ascent = hb.loss("c_loss", T=2).ascent(scores, torch.eye(3)[:1])[0]
    assert (ascent / -ascent[0]).tolist() == pytest.approx([-1, 0.75, 0.25])


def test_the_focused_attack_prefers_a_rival_on_the_ramp_to_one_past_the_cap():
    scores = torch.tensor([[0.0, 4.0, -0.5]])
    ascent = hb.loss("sum/rho").focused_ascent()(scores, torch.eye(3)[:1])[0]
    assert ascent[2] > 10 * ascent[1] > 0
    assert float(ascent.sum()) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("q", [-0.5, 0.3])
def test_a_comp_sum_loss_has_the_value_and_gradient_of_its_formula(q):
    scores = normal(6, 4).requires_grad_()
    labels = torch.arange(6) % 4
    expected = (1 - scores.softmax(-1)[range(6), labels] ** q) / q
    (gradient,) = torch.autograd.grad(expected.sum(), scores)
    loss = hb.loss("comp_sum", tau=1 + q)
    torch.testing.assert_close(loss(scores, labels), expected)
    torch.testing.assert_close(loss.slope(scores.detach(), torch.eye(4).double()[labels]), gradient)


rows = st.lists(st.floats(-20, 20), min_size=2, max_size=8)


@quick
@given(rows, st.floats(1e-3, 10), st.floats(0, 3))
def test_the_c_loss_is_within_t_log_c_of_the_hinge_and_below_the_coherence_loss(row, T, u):
    """Proposition 11 of Zhang and others (2014)."""
    h, c = torch.tensor(row, dtype=torch.float64), len(row)
    hinge, smooth = hb.loss("margin_hinge", u=u), hb.loss("c_loss", T=T, u=u)
    wrong = torch.arange(c) != hb.predict(h)
    chain = [u * wrong.double(), hinge.for_each_label(h), smooth.for_each_label(h)]
    assert (torch.stack([*chain, chain[1] + T * math.log(c)]).diff(dim=0) >= -1e-9).all()
    excess = hb.loss("coherence", T=T).for_each_label(h) - hb.loss("c_loss", T=T).for_each_label(h)
    assert (excess >= -1e-9).all() and (c > 2 or excess.max() < 1e-9)


@quick
@given(rows, st.floats(1e-3, 10), st.floats(0, 3))
def test_the_c_loss_tends_to_the_maximum_when_cold_and_to_the_mean_when_hot(row, T, u):
    """Proposition 12 of Zhang and others (2014)."""
    h, c = torch.tensor(row, dtype=torch.float64), len(row)
    one_hot_labels, y = torch.eye(c, dtype=torch.float64)[0], torch.tensor(0)
    cold, warm, warmer, hot = (hb.loss("c_loss", T=t, u=u) for t in (1e-8, T, 1.5 * T, 1e7))
    shifted = h + u * (1 - one_hot_labels) - h[0]
    assert warm(h, y) <= warmer(h, y) + 1e-12
    assert float(cold(h, y)) == pytest.approx(float(shifted.max()), abs=1e-6)
    assert float(hot(h, y)) - 1e7 * math.log(c) == pytest.approx(float(shifted.mean()), abs=1e-3)
    torch.testing.assert_close(
        hot.slope(h, one_hot_labels) + one_hot_labels, torch.full_like(h, 1 / c), atol=1e-5, rtol=0
    )
    if shifted.topk(2).values.diff().abs() > 1e-4:
        torch.testing.assert_close(
            cold.slope(h, one_hot_labels) + one_hot_labels, (shifted == shifted.max()).double()
        )


def test_a_loss_string_and_keywords_name_the_same_loss():
    assert hb.loss("c_loss:T=0.5,u=2") == hb.loss("c_loss", u=2, T="1/2")
    assert str(LossSpec.parse("c_loss: u=2.0, T=5e-1")) == "c_loss:T=0.5,u=2"
    assert hb.loss("max/rho", rho=0.5)(torch.tensor([0.25, 0]), torch.tensor(0)) == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum/hing", "did you mean 'sum/hinge'"),
        ("c_loss:t=1", "did you mean 'T'"),
        ("c_loss:T=0", "T: 0 is out of range"),
        ("logistic:T=2", "there are none"),
    ],
)
def test_a_bad_name_or_parameter_is_refused_with_its_cure(text, message):
    with pytest.raises(hb.InputError, match=message):
        hb.loss(text)


def test_the_one_hot_form_follows_a_subclass_and_an_auxiliary_that_is_infinite_at_0():
    class Doubled(SumLoss, keeps_declarations=True):
        def of_terms(self, terms, label_mask):
            return 2 * super().of_terms(terms, label_mask)

    scores, one_hot_labels = torch.tensor([[2.0, 0, 1.5]]), torch.tensor([[1.0, 0, 0]])
    assert Doubled(Hinge()).on_one_hot(scores, one_hot_labels) == 1
    assert (
        SumLoss(PlainAuxiliary(lambda t: t.relu().reciprocal())).on_one_hot(scores, one_hot_labels)
        == 2.5
    )
