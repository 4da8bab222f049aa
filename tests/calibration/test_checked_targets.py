"""`check` against abstention, deferral and top-k, and on a loss of one's own."""

import math

import pytest
import torch

import hbounds as hb


def brier(scores, labels):
    return (scores.softmax(-1) - torch.eye(scores.shape[1])[labels]).square().sum(-1)


def least(p):
    return 1 - p.square().sum(-1)


def reproduced(found, capsys, **scope):
    exec(found["reproduce"], scope)
    witness = found["witness"]
    expected = witness["target_regret"], witness["surrogate_regret"]
    return [*map(float, capsys.readouterr().out.split())] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "classes"), [("constrained/hinge", 3), ("mae", 3), ("average_top_k_hinge", 5)]
)
def test_inconsistent_top_2_losses_are_refuted_with_a_witness_that_reproduces(
    name, classes, capsys
):
    found = hb.check(name, classes, target={"top_k": 2})
    assert found["verdict"] == "refuted" and found["floor"] >= 0.3
    assert reproduced(found, capsys)


@pytest.mark.parametrize("name", ["sum/exp", "top_k_hinge"])
def test_the_top_k_bounds_are_not_refuted_and_are_sharp(name):
    found = hb.check(name, 4, target={"top_k": 2})
    (result,) = found["results"]
    assert found["verdict"] == result["verdict"] == "not_refuted"
    assert result["tightness"] == pytest.approx(1, abs=0.01)


def test_a_loss_that_never_abstains_has_the_floor_of_chows_rule(capsys):
    def head(scores, labels):
        return torch.nn.functional.cross_entropy(scores[:, :-1], labels, reduction="none")

    found = hb.check(head, 2, target={"abstain": 0.2})
    assert found["floor"] >= 0.299 and reproduced(found, capsys, head=head)
    assert hb.check("logistic", 2, target={"abstain": 0.2})["verdict"] == "not_refuted"


def test_deferral_searches_the_experts_chance(capsys):
    """The weighted logistic loss has t ≤ √(2Zr), and Z reaches 1.9 with a sure expert."""
    target = {"defer": {"cost": 0.1}}
    found = hb.check("logistic", 2, "sqrt(3.3*r)", target=target)
    assert found["witness"]["expert_right"][0] > 0.7 and reproduced(found, capsys)
    assert hb.check("logistic", 2, "sqrt(3.8*r)", target=target)["verdict"] == "not_refuted"


def test_a_supplied_minimum_and_order_give_a_proof_that_names_them():
    given = {"minimal_risk": least, "prove": True, "epsilon": 0.03}
    found = hb.check(brier, 3, "sqrt(2*r)", declares="order_preserving", **given)
    assert found["verdict"] == "proved"
    assert "minimal_risk" in found["notes"][0] and "order-preserving" in found["notes"][0]
    assert "order_preserving" in hb.check(brier, 3, "sqrt(2*r)", **given)["proof"]["reason"]


def test_a_wrong_minimum_gives_no_proof():
    def high_at_ties(p):
        first, second, third = p.sort(descending=True).values.T
        return least(p) + 0.02 * ((first - second < 1e-9) & (third > 0.1) & (third < 0.2))

    given = {"declares": "order_preserving", "prove": True}
    with pytest.raises(hb.InputError, match="but some scores reach"):
        hb.check(brier, 3, "sqrt(2*r)", minimal_risk=high_at_ties, **given)
    # Too low and too concave: it would prove a bound that is false.
    found = hb.check(brier, 3, "sqrt(r)", minimal_risk=lambda p: 2 * least(p) - 1, **given)
    assert found["verdict"] == "not_refuted" and "come near" in found["proof"]["reason"]


@pytest.mark.parametrize(
    ("phi", "psi"),
    [("(1 + t * t).sqrt() - t", "1-sqrt(1-t*t)"), ("1 - t.asinh() / (1 + t.asinh().abs())", "t")],
)
def test_a_minimum_at_infinite_scores_refutes_a_false_bound_and_no_true_one(tmp_path, phi, psi):
    (tmp_path / "a.py").write_text(f"def phi(t):\n    return {phi}\n")
    name = f"sum/{tmp_path}/a.py:phi"
    found = hb.check(name, 2, psi=psi)
    assert found["verdict"] == "not_refuted" and not found["fails_on_mixtures"]
    assert math.isfinite(found["tightness"])
    assert hb.check(name, 2, psi=f"1.01*({psi})")["verdict"] == "refuted"
