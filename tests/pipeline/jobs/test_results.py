"""What a sweep's tables say, with the jobs run in this process."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris

import hbounds as hb
from hbounds.store.prepared import load_dataset
from tests.sweeps import LEAN, ROOT, TINY, sweep

LINEAR = {"lin": {"kind": "linear"}}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    hypotheses = {
        "lin": {"kind": "linear", "W": 30},
        "tight": {"kind": "linear", "W": 2, "B": [0, 0.2]},
        "own": {"kind": "relu", "hidden": 3, "shared": False},
        "all": {"kind": "all"},
    }
    losses = ["max/rho", "sum/sq_hinge", "constrained/hinge", "max/hinge", "gce"]
    options = {
        "gamma": [0, 0.05],
        "witnesses": True,
        "evaluation": {"calibrate": False, "fit_steps": 100},
    }
    return sweep(
        tmp_path_factory.mktemp("wide"),
        hypotheses=hypotheses,
        losses=losses,
        training={"steps": 100},
        **options,
    )


def test_every_cell_has_a_row_a_verdict_and_ordered_intervals(wide):
    plan, tables = wide
    cells, ok = tables.cells, tables.cells[tables.cells.status == "ok"]
    assert list(cells.cell_id) == list(plan.config.cells) and set(tables.bounds.cell_id) == set(
        cells.cell_id
    )
    skipped = cells[cells.status != "ok"]
    assert set(zip(skipped.status, skipped.hypothesis, skipped.gamma, strict=True)) == {
        ("skipped", "all", 0.05)
    }
    assert not tables.bounds.duplicated(["cell_id", "theorem", "variant"]).any()
    for side in ("target", "surrogate"):
        ends = {
            q: ok[[f"{side}_{q}_lo", f"{side}_{q}_hi"]].to_numpy()
            for q in ("risk", "regret", "estimation_error", "gap")
        }
        assert all((pair[:, 0] >= 0).all() and (np.diff(pair) >= 0).all() for pair in ends.values())
        for quantity in ("estimation_error", "gap"):
            (lo, hi), estimate = ends[quantity].T, ok[f"{side}_{quantity}_estimate"]
            assert ((lo - 1e-12 <= estimate) & (estimate <= hi + 1e-12)).all()
        parts = ends["estimation_error"] + ends["gap"]
        assert (parts[:, 0] <= ends["regret"][:, 0] + 1e-9).all() and (
            parts[:, 1] >= ends["regret"][:, 1] - 1e-9
        ).all()
    assert (ok[ok.hypothesis == "all"].surrogate_gap_hi == 0).all()
    own = tables.bounds.query("theorem == 'Distribution bound' and verdict != 'not_applicable'")
    assert list(own.cell_id) == list(ok.cell_id) and set(own.standing) == {"proved"}
    certified = ok[ok.fit_certified & ((ok.gamma == 0) | (ok.family == "max"))]
    assert (
        len(certified) == 12
        and (certified.surrogate_best_in_class_hi - certified.surrogate_best_in_class_lo).max()
        < 1e-3
    )


def test_proved_bounds_hold_and_the_three_printed_ones_are_violated(wide):
    bounds = wide[1].bounds
    assert set(bounds[bounds.standing == "proved"].verdict) == {"holds", "not_applicable"}
    violated = bounds[bounds.verdict == "violated"]
    assert set(violated.theorem) == {"Theorem 22", "Theorem 26", "Theorem 27"}
    assert set(violated.standing) == {"refuted"}
    record = wide[1].theorems.set_index(["theorem", "variant"])
    floors = record.floor_shown.dropna().to_dict()
    assert floors == pytest.approx(
        {
            ("Theorem 6", "printed"): 1 / 2,
            ("Theorem 10", "printed"): 1 / 6,
            ("Theorem 14", "printed"): 1 / 2,
            ("Theorem 14", "derived"): 1 / 3,
        }
    )
    for general in (
        "Theorem 1",
        "Theorem 2",
        "Theorem 4",
        "Theorem 5",
        "Theorem 12",
        "Theorem 13",
        "Lemma 3",
        "Lemma 11",
    ):
        (row,) = record.loc[[(general, "printed")]].itertuples()
        assert row.holds > 0 == row.violated


@pytest.mark.parametrize(
    ("name", "target", "surrogate"),
    [
        ("theorem_26", 1 / 3, 4 / 47),
        ("theorem_27", 1 / 3, 2 - 3 * (5 / 18) ** (1 / 3)),
        ("theorem_22", 1 / 20, 529 / 213780),
        ("theorem_10", 1 / 6, 0),
    ],
)
def test_witnesses_have_the_regrets_worked_by_hand(wide, name, target, surrogate):
    (row,) = wide[1].cells.query(f"dataset == 'witness:{name}'").itertuples()
    assert (
        row.target_regret_lo,
        row.surrogate_regret_lo,
        row.surrogate_regret_hi,
    ) == pytest.approx((target, surrogate, surrogate), abs=1e-9)


def test_a_loaded_model_has_the_tables_risks(wide):
    plan, tables = wide
    for row in tables.cells.query("gamma == 0 and steps > 0").itertuples():
        test = load_dataset(plan.store, plan.config.cells[row.cell_id].data_id).test
        model, p = hb.load_model(plan.root, row.cell_id), torch.tensor(test.p)
        scores = model(torch.tensor(test.x)).detach()
        risk = sum(p[:, y] * hb.loss(row.loss)(scores, torch.full((len(p),), y)) for y in range(3))
        assert (
            isinstance(model, torch.nn.Module)
            and model(torch.tensor(test.x).float()).dtype == torch.float32
        )
        assert float(risk.mean()) == pytest.approx(row.surrogate_risk_hi, abs=1e-12)
        assert 1 - float(p.gather(1, hb.predict(scores)[:, None]).mean()) == pytest.approx(
            row.clean_error
        )


def test_every_model_is_attacked_at_every_gamma(wide):
    table = wide[1].robustness.query("hypothesis in ('lin', 'tight', 'own')")
    errors = table.pivot(index="cell_id", columns="attack_gamma", values="target_risk_lo")
    assert errors.shape == (40, 2) and (errors[0.05] >= errors[0]).all()


def test_theorem_9_waits_for_a_separating_model(tmp_path):
    datasets = {
        name: {"source": name, "size": 200, "eval_size": 200} for name in ("realizable", "islands")
    }
    bounds = sweep(tmp_path, datasets=datasets, losses="max/hinge", training={})[1].bounds
    assert bounds[bounds.theorem == "Theorem 9"].verdict.tolist() == ["holds", "not_applicable"]


def test_without_a_majority_label_max_rho_nears_the_bayes_error_while_max_hinge_idles(tmp_path):
    options = {"hypotheses": {"lin": {"kind": "linear", "W": 50}}, "training": {}}
    datasets = {"split": {"source": "no_majority", "size": 1500}}
    cells = sweep(tmp_path, datasets=datasets, losses=["max/rho", "max/hinge"], **options)[1].cells
    assert cells.target_regret_hi[0] < 0.02 and not cells.constant[0]
    assert cells.surrogate_risk_hi[1] == pytest.approx(1, abs=0.01)  # the risk of h = 0


def test_a_fit_that_interpolates_is_flagged(tmp_path):
    datasets = {"few": {"source": "digits"}, "many": {"source": "gaussian_mixture"}}
    options = {"hypotheses": LINEAR, "losses": "logistic", "evaluation": {"calibrate": False}}
    assert sweep(tmp_path, datasets=datasets, **options)[1].cells.fit_interpolates.tolist() == [
        True,
        False,
    ]


def test_a_subsample_gives_wider_intervals_that_contain_the_full_ones(tmp_path):
    options = {
        "hypotheses": TINY["hypotheses"] | {"net": {"kind": "relu"}},
        "losses": "max/exp",
        "gamma": 0.05,
    }
    some = {"certify_points": 30, "fit_points": 30, "calibrate": False, "fit_steps": 40}
    wider, full = (
        sweep(tmp_path, evaluation=e, **options)[1].cells
        for e in (some, {"calibrate": False, "fit_steps": 40})
    )
    for name, row in (("surrogate_best_in_class", 0), ("target_risk", 1)):
        assert (
            wider[f"{name}_lo"][row]
            <= full[f"{name}_lo"][row]
            <= full[f"{name}_hi"][row]
            < wider[f"{name}_hi"][row]
        )


def test_cells_that_diverge_or_stop_early_or_predict_one_class_are_flagged(tmp_path):
    net = {"net": {"kind": "relu"}}
    cells = sweep(tmp_path, hypotheses=net, losses="sum/exp", training={"steps": 20, "lr": 1e30})[
        1
    ].cells
    assert cells.status.tolist() == ["diverged"]
    with pytest.raises(hb.InputError, match="diverged"):
        hb.load_model(tmp_path / "results/tiny", cells.cell_id[0])
    digits = {"digits": {"source": "digits"}}
    short, default = (
        sweep(tmp_path, datasets=digits, hypotheses=net, losses="logistic", training=t)[1].cells
        for t in ({"steps": 15}, {})
    )
    assert "converged" in short.reason[0] and default.reason[0] == ""
    tables = sweep(tmp_path, losses="max/rho", gamma=0.4, training={"steps": 300})[1]
    assert "predicts one class" in tables.cells.reason[0]
    assert tables.ranking.standing.tolist() == ["no better than a constant"]


def test_the_rate_is_chosen_on_a_validation_part(tmp_path):
    cells = sweep(
        tmp_path,
        training={"steps": 60, "lr": [1e-7, 0.3, 1e38]},
        hypotheses=LINEAR,
        losses="sum/exp",
    )[1].cells
    assert (cells.lr[0], cells.train_rows[0], cells.status[0]) == (0.3, 160, "ok")


def test_a_users_loss_and_auxiliary_in_a_sweep(tmp_path):
    (tmp_path / "mine.py").write_text(
        """
import torch

def soft(scores, labels, tau=1.0):
    return tau * torch.nn.functional.cross_entropy(scores / tau, labels, reduction="none")

def least(p, tau=1.0):
    return tau * torch.special.entr(p).sum(-1)

def phi(t):
    return (-t).exp()
"""
    )
    losses = [
        {
            "name": "mine.py:soft",
            "tau": [0.5, 1],
            "bound": "sqrt(2*r/tau)",
            "minimal_risk": "least",
        },
        {
            "name": "mine.py:soft",
            "tau": 2,
            "bound": "r/1000",
            "warm_start": "logistic",
            "zero_sum": True,
        },
        "*/mine.py:phi",
        "sum/exp",
    ]
    plan, tables = sweep(
        tmp_path,
        datasets={"rings": {"source": "rings", "size": 200, "eval_size": 50}},
        losses=losses,
        gamma=[0, 0.05],
        training={"steps": 40, "lr": 0.2, "dtype": "float64"},
    )
    cells, user = (
        tables.cells.set_index(["loss", "gamma"]),
        tables.bounds.query("variant == 'user' and gamma == 0"),
    )
    assert user.verdict.tolist() == ["holds", "holds", "violated"] and set(user.standing) == {
        "conjectured"
    }
    assert user.basis.tolist() == ["supplied", "supplied", "estimate"]
    assert user.reason.iloc[2].startswith("an estimate")
    assert cells.surrogate_regret_hi["mine.py:soft:tau=2", 0] == math.inf
    assert cells.surrogate_risk_hi["mine.py:soft:tau=1", 0.05] == math.inf
    assert (
        hb.load_model(plan.root, cells.cell_id["mine.py:soft:tau=2", 0])(torch.ones(2).double())
        .sum()
        .abs()
        < 1e-12
    )
    for column in ("surrogate_risk_hi", "surrogate_regret_lo"):
        assert cells[column]["sum/mine.py:phi", 0] == pytest.approx(
            cells[column]["sum/exp", 0], abs=1e-4
        )
    assert cells.surrogate_risk_hi["constrained/mine.py:phi", 0.05] < math.inf


def test_a_users_network_trains_and_is_certified(tmp_path):
    hypotheses = {"conv": {"kind": "module", "factory": f"{ROOT}/examples/convnet.py:make"}}
    options = {
        "losses": ["logistic", "constrained/sq_hinge"],
        "gamma": [0, 0.05],
        "training": {"steps": 60, "attack_steps": 2},
    }
    datasets = {"digits": {"source": "digits", "eval_size": 60, "clip": [0, 1]}}
    plan, tables = sweep(
        tmp_path,
        datasets=datasets,
        hypotheses=hypotheses,
        evaluation=LEAN | {"attack_steps": 3},
        **options,
    )
    clean, attacked = (tables.cells[tables.cells.gamma == gamma] for gamma in (0, 0.05))
    assert clean.clean_error.max() < 0.25 and (clean.target_gap_hi == 0).all()
    assert attacked.eval("clean_error < target_risk_lo <= target_risk_hi < 0.6").all()
    assert (
        hb.load_model(plan.root, clean.cell_id.iloc[1])(torch.ones(5, 64)).sum(-1).abs().max()
        < 1e-4
    )


def test_the_predictor_maps_raw_rows_to_names_and_formats_agree(tmp_path):
    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[iris.target], site=["north", "south"] * 75)
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    frame.to_parquet(tmp_path / "a.parquet")
    threat = {"label": "species", "budget": {"petal length (cm)": 0.3}, "scale": "standard"}
    datasets = {name: {"path": name, **threat} for name in ("a.csv", "a.parquet")}
    plan, tables = sweep(tmp_path, datasets=datasets, losses="max/hinge", gamma=1, training={})
    assert tables.cells.surrogate_risk_hi[0] == tables.cells.surrogate_risk_hi[1]
    predict = hb.load_predictor(plan.root, tables.cells.cell_id[0])
    assert (predict(frame.drop(columns="species").iloc[:, ::-1]) == frame.species).mean() > 0.92
    assert list(predict(pd.DataFrame([frame.iloc[0]]))) == ["setosa"]


def test_a_hundred_classes_with_soft_labels(tmp_path):
    datasets = {
        "many": {"source": "gaussian_mixture", "classes": 100, "size": 300, "eval_size": 30}
    }
    options = {"losses": ["sum/sq_hinge", "max/rho"], "gamma": [0, 0.01], "training": {"steps": 5}}
    bounds = sweep(tmp_path, datasets=datasets, **options)[1].bounds
    assert (
        bounds.query("standing == 'proved' and verdict != 'not_applicable'").verdict.tolist()
        == ["holds"] * 7
    )
