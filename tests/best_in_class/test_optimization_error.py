"""What training leaves is reported as a lower end, and decides `converged` and the advice."""

import math

import pytest

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Relu
from hbounds.reporting.prose.findings import remarks
from hbounds.reporting.sweep import Sweep
from hbounds.store.models import stored_model
from tests.models import measured
from tests.sweeps import LEAN, sweep

NETWORK = {"net": {"kind": "relu", "hidden": 6, "W": 8, "Lambda": 10}}


@pytest.mark.parametrize("gamma", [0, 0.05])
def test_a_network_that_stops_early_is_found_out(tmp_path, gamma):
    """A model that trained for long shows roughly what the true optimization error is."""
    losses = ["logistic", "sum/hinge", "max/rho"]
    grid = {"hypotheses": NETWORK, "losses": losses, "gamma": gamma}
    plan, tables = sweep(tmp_path, **grid, training={"steps": [6, 1500]})

    def training_risk(cell):
        _, model = stored_model(plan.store.model(cell.cell_id))
        rows = hb.load_data(plan.root, cell.cell_id)
        on = Distribution(
            rows.train_x, rows.train_p, Relu(6, 8, Lambda=10), Threat(math.inf, gamma)
        )
        return measured(model, hb.loss(cell.loss), on).surrogate.risk

    for _, of_loss in tables.cells.groupby("loss"):
        early, late = of_loss.sort_values("steps").itertuples()
        left = training_risk(early).hi - training_risk(late).lo
        assert 0.3 * left < early.optimization_error < left + 0.02
        assert not early.converged and "has not converged" in early.reason
        assert late.converged and late.optimization_error < 0.01 + 0.02 * late.training_risk
        assert (early.converged_basis, late.converged_basis) == ("search", "search")


@pytest.mark.parametrize(
    ("changes", "is_given"),
    [
        ({"training": {"steps": 20, "weight_decay": 0.01}}, False),
        ({"objective": "trades", "gamma": 0.05}, False),
        ({"objective": "clean", "gamma": 0.05}, False),
        ({"objective": "trades"}, True),  # without an adversary its penalty is 0
        ({"hypotheses": {"all": {"kind": "all"}}}, True),
    ],
)
def test_it_is_empty_where_training_minimizes_something_else(tmp_path, changes, is_given):
    cells = sweep(tmp_path, **changes)[1].cells
    assert (cells.optimization_error.notna() == is_given).all()


def test_a_table_of_scores_has_its_regret_as_its_optimization_error(tmp_path):
    grid = {"hypotheses": {"all": {"kind": "all"}}, "losses": "logistic", "training": {"steps": 3}}
    (cell,) = sweep(tmp_path, **grid)[1].cells.itertuples()
    assert cell.optimization_error == pytest.approx(cell.surrogate_regret_lo, abs=1e-6)
    assert cell.optimization_error > 0.05 and not cell.converged


@pytest.mark.parametrize(
    ("train_size", "training", "advice", "wrong_advice"),
    [
        (12, {"steps": 600}, "add training rows", "training.steps"),
        (1000, {"steps": 1, "lr": 1e-4}, "raise `training.steps`", "add training rows"),
    ],
)
def test_the_advice_tells_overfitting_from_too_few_steps(
    tmp_path, train_size, training, advice, wrong_advice
):
    data = {"d": {"source": "gaussian_mixture", "train_size": train_size, "eval_size": 300}}
    plan, tables = sweep(
        tmp_path,
        datasets=data,
        hypotheses={"net": {"kind": "relu", "hidden": 16, "W": 20, "Lambda": 40}},
        losses="sum/exp",
        seeds=[0, 1, 2],
        training=training,
        evaluation=LEAN | {"best_in_class": True, "fit_steps": 300, "frontier": [], "starts": 0},
    )
    findings = remarks(Sweep.of(plan, tables))
    said = [one.text for one in findings if "every bound is vacuous" in one.text]
    assert len(said) == 1 and advice in said[0] and wrong_advice not in said[0]
