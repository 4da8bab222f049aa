"""The set bound, the frontier and the finite-sample bound, through whole sweeps."""

import math

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.reporting.tabulate import write_tables
from hbounds.theory.finite_sample import Covering
from tests.sweeps import sweep

FITS = {"calibrate": False, "loss_branches": 2000, "fit_steps": 150, "starts": 2}
MIX = {"source": "gaussian_mixture", "size": 300, "eval_size": 80, "spread": [0.6, 1.4, 0.9]}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontier")
    (folder / "own.py").write_text("def phi(t):\n    return (1 - t).relu() ** 1.5\n")
    return sweep(
        folder,
        datasets={"mix": MIX},
        hypotheses={"lin": {"kind": "linear", "W": 30}, "net": {"kind": "relu", "hidden": 4}},
        losses=["logistic", "max/rho", {"name": "sum/own.py:phi", "declares": "convex"}],
        gamma=[0, 0.04],
        training={"steps": 200},
        evaluation=FITS | {"frontier": [0.01, 0.1], "meeting_points": 400},
    )


def test_the_set_bound_is_where_a_certificate_is_and_never_above_the_distribution_bound(swept):
    rows = swept[1].comparison
    convex = rows.loss != "max/rho"
    has = convex & ((rows.hypothesis_label == "lin") | (rows.gamma > 0))
    assert (rows.set_verdict.notna() == has).all() and set(rows.set_verdict[has]) == {"holds"}
    for part in ("lo", "hi", "estimate"):
        assert (rows[f"set_bound_{part}"] <= rows[f"distribution_bound_{part}"])[has].all()
    linear = rows[convex & (rows.hypothesis_label == "lin")]
    assert (linear.set_bound_estimate < 0.95 * linear.distribution_bound_estimate).all()


def test_each_witness_loads_and_has_the_risks_that_its_row_claims(swept):
    plan, tables = swept
    frontier = tables.frontier.merge(tables.cells, on=["hypothesis_label", "loss", "gamma"])
    assert len(frontier) == 2 * 12
    assert (frontier.target_risk_found <= frontier.target_risk_bound).all()
    for row in frontier[frontier.loss.isin(["logistic", "max/rho"])].itertuples():
        model, data = (
            hb.load_model(plan.root, row.member_id),
            hb.load_data(plan.root, row.member_id),
        )
        found = hb.evaluate(model, data.test_x, data.test_p, row.loss, row.gamma, queries=0)
        assert found["target_risk_lo"] == pytest.approx(
            row.target_risk_found, abs=row.gamma + 1e-12
        )
        error = found["surrogate_risk_lo"] - row.surrogate_best_in_class_lo
        assert error <= row.surrogate_estimation_error + 1e-6
        assert row.level < 0.1 or row.target_risk_found > row.target_best_in_class_hi + 0.01
    with pytest.raises(hb.InputError, match=r"frontier\.csv"):
        hb.load_model(plan.root, frontier.member_id[0] + "7")


def test_a_frontier_above_a_proved_bound_fails_the_cell(tmp_path):
    plan, tables = sweep(tmp_path, losses=["logistic", "sum/exp"], evaluation=FITS)
    (record,) = plan.records("fit", plan.config.cells[tables.cells.cell_id[0]])
    values, arrays = record.read()
    values["frontier"][0]["target"][0] = tables.frontier.target_risk_bound[0] + 1e-3
    record.write(values, arrays)
    write_tables(plan)
    cells = hb.load_results(plan.root).cells
    assert cells.status.tolist() == ["failed", "ok"] and "bound allows it only" in cells.reason[0]


def test_a_bound_from_few_of_the_points_is_rounded_up(tmp_path):
    mix = {"source": "gaussian_mixture", "size": 200, "seed": 5, "eval_size": 5000}
    _, tables = sweep(
        tmp_path,
        datasets={"mix": mix | {"target": {"weights": {"0": 0.61, "1": 2.6, "2": 1.67}}}},
        hypotheses={"lin": {"kind": "linear", "W": 5, "B": 0}},
        losses=["max/hinge"],
        gamma=2,
        evaluation=FITS | {"fit_points": 1, "meeting_points": 0},
    )
    assert tables.comparison.set_verdict.tolist() == ["holds"]


def test_evaluation_rows_without_any_weight_have_no_frontier(tmp_path):
    rows = "".join(f"{i / 7},{i % 5},{2 if i < 1 else i % 2}\n" for i in range(90))
    (tmp_path / "a.csv").write_text("a,b,label\n" + rows)
    data = {"path": "a.csv", "eval_size": 4, "target": {"weights": {"0": 0, "1": 0}}}
    _, tables = sweep(tmp_path, datasets={"a": data}, gamma=[0, 0.05], evaluation=FITS)
    assert set(tables.cells.status) == {"ok"} and not len(tables.frontier)


def test_without_a_fit_a_vacuous_bound_says_to_turn_it_on(tmp_path):
    rings = {"rings": {"source": "rings", "size": 200, "eval_size": 100}}
    plan, tables = sweep(tmp_path, datasets=rings, losses=["sum/exp"])
    assert "no fit" in set(tables.bounds.vacuous_because)
    _, tables = sweep(tmp_path, datasets=rings, losses=["sum/exp"], evaluation=FITS)
    theorem = tables.bounds[tables.bounds.theorem == "Theorem 23"]
    assert theorem.vacuous_because.tolist() == ["gap"] and len(plan.config.cells) == 1


def test_the_covering_term_and_the_rows_that_it_needs_match_values_by_hand():
    covering = Covering(0.1, 10_000, 9, 1, 2 * 100)
    by_hand = min(
        400 * eta + math.sqrt((9 * math.log(1 + 2 / eta) + math.log(20)) / 20_000)
        for eta in np.geomspace(1e-8, 1e-3, 2000)
    )
    assert covering.population_risk(0.05) == pytest.approx(0.1 + by_hand, abs=1e-5)
    assert round(by_hand, 2) == 0.08
    rows = covering.rows_for(0.15, 0.05)
    fewer, enough = (Covering(0.1, m, 9, 1, 200).population_risk(0.05) for m in (rows - 2, rows))
    assert enough < 0.15 < fewer and covering.rows_for(0.1, 0.05) == math.inf


def test_the_finite_sample_bound_is_above_the_populations_regret(tmp_path):
    sets = {"lin": {"kind": "linear", "W": 20, "B": 20}, "free": {"kind": "linear", "W": 20}}
    mix = MIX | {"train_size": [30, 20_000], "eval_size": 4000}
    changes = {"datasets": {"mix": mix}, "hypotheses": sets, "gamma": [0, 0.02]}
    plan, tables = sweep(
        tmp_path, losses=["max/rho", "logistic"], training={"steps": 200}, **changes
    )
    rows = tables.bounds.merge(tables.cells[["cell_id", "target_regret_hi", "worst_regret"]])
    rows = rows[rows.finite_sample_bound.notna()]
    assert set(zip(rows.hypothesis, rows.loss, strict=True)) == {("lin", "max/rho")}
    few, many = rows[rows.train_size == 30], rows[rows.train_size > 30]
    assert (few.finite_sample_bound > few.worst_regret).all()
    assert few.finite_sample_rows_estimate.between(31, 1000).all()
    assert many.finite_sample_rows_estimate.isna().all()
    assert many.finite_sample_bound.between(many.target_regret_hi + 0.05, 0.35).all()

    # The certified training risk is the model's, on the labels that it was given.
    clean = many[many.gamma == 0].cell_id.iloc[0]
    data, covering = hb.load_data(plan.root, clean), plan.store.model(clean).values()["covering"]
    with torch.no_grad():
        scores = hb.load_model(plan.root, clean)(data.train_x)
    risk = float(hb.loss("max/rho")(scores, data.train_p.argmax(1)).mean())
    swing = 2 * (20 * float(torch.cat([data.train_x, data.test_x]).abs().max()) + 20)
    expected = {"risk": risk, "rows": 20_000, "parameters": 9, "most": 1, "swing": swing}
    assert covering == pytest.approx(expected)
