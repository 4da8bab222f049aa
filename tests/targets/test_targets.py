"""Balanced error, class weights and costs, from the config to the tables."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import hbounds as hb
from hbounds.cli import main
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import sweep, write_config

NAMES = ["common", "middling", "rare"]
COSTS = np.array([[0, 1, 2], [3, 0.5, 1], [30, 8, 0]])
FITTED = {"calibrate": False, "fit_steps": 150, "loss_branches": 2000}


def skewed(folder):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [1200, 180, 60])
    x = np.array([[1, 0], [0, 1], [-0.5, -0.5]])[y] + rng.standard_normal((len(y), 2))
    pd.DataFrame(x).add_prefix("x").assign(y=np.array(NAMES)[y]).to_csv(
        folder / "a.csv", index=False
    )
    costs = pd.DataFrame(COSTS, NAMES, NAMES)
    costs.iloc[[2, 0, 1], [1, 2, 0]].to_csv(folder / "costs.csv")
    (1 - costs * 0 - np.eye(3)).to_csv(folder / "plain.csv")
    return {"path": "a.csv"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    targets = {
        "usual": "zero_one",
        "balanced": "balanced",
        "weights": {"weights": {"rare": 20, "common": 0.5}},
        "costs": {"costs": "costs.csv"},
        "plain": {"costs": "plain.csv"},
    }
    return sweep(
        folder,
        datasets={name: skewed(folder) | {"target": t} for name, t in targets.items()},
        losses=[{"name": "logistic", "weighted": [True, False]}, "constrained/exp", "max/rho"],
        hypotheses={"lin": {"kind": "linear", "W": 200}},
        gamma=[0, 0.02],
        training={"steps": 200},
        evaluation=FITTED,
    )


def predictions(plan, cell):
    data, model = hb.load_data(plan.root, cell.cell_id), hb.load_model(plan.root, cell.cell_id)
    return data.test_p.argmax(1).numpy(), hb.predict(model(data.test_x)).numpy()


def test_each_risk_equals_scikit_learns_or_the_mean_cost(swept):
    plan, tables = swept
    for cell in tables.cells.query("gamma == 0").itertuples():
        y, guess = predictions(plan, cell)

        def risk(guess, y=y, name=cell.dataset):
            if name == "balanced":
                return 1 - balanced_accuracy_score(y, guess)
            weights = np.array([0.5, 1, 20] if name == "weights" else [1, 1, 1])
            return (COSTS[y, guess] if name == "costs" else weights[y] * (y != guess)).mean()

        assert (cell.target_risk_lo, cell.target_risk_hi) == pytest.approx((risk(guess),) * 2)
        assert cell.majority_error == pytest.approx(min(risk(0 * y + k) for k in range(3)))
        assert cell.clean_error == pytest.approx((y != guess).mean())


def test_the_weighted_form_wins_on_its_target_and_leads_the_ranking(swept):
    ranking = swept[1].ranking.query("gamma == 0 and loss == 'logistic'")
    errors = ranking.set_index(["dataset", "weighted"]).error_hi
    for name in ("balanced", "weights", "costs"):
        assert errors[name, True] < 0.9 * errors[name, False]
    assert ranking.query("dataset == 'balanced' and weighted").standing.item() in ("best", "tied")
    assert len(ranking.query("dataset == 'usual'")) == 1


def test_bounds_are_scaled_by_the_mean_gain_and_need_the_weighted_form(swept):
    plan, tables = swept
    cells, bounds = tables.cells.set_index("cell_id"), tables.bounds
    assert set(bounds.query("standing == 'proved'").verdict) == {"holds", "not_applicable"}
    assert set(bounds.query("standing == 'proved'").premise) == {"holds", ""}
    theorem = bounds.query("theorem == 'C-loss bound' and gamma == 0").set_index(
        ["dataset", "weighted"]
    )
    assert "weighted: true" in theorem.reason["costs", False]
    row = theorem.loc["costs", True]
    data, model = hb.load_data(plan.root, row.cell_id), hb.load_model(plan.root, row.cell_id)
    q = data.test_p @ torch.tensor(COSTS.max(1, keepdims=True) - COSTS)
    total = q.sum(1, keepdim=True)
    regret = (
        (torch.xlogy(q, q / total) - q * model(data.test_x).log_softmax(1)).sum(1).mean().item()
    )
    assert cells.surrogate_regret_hi[row.cell_id] == pytest.approx(regret)
    assert row.mean_gain == pytest.approx(total.mean().item())
    assert row.regret_bound_hi == pytest.approx((2 * regret * row.mean_gain) ** 0.5)
    own = bounds.query("theorem == 'Distribution bound' and verdict == 'holds'")
    assert len(own) == (cells.status == "ok").sum()


def test_the_least_weighted_risk_is_certified_and_agrees_with_scikit_learn(swept):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    plan, tables = swept
    (cell,) = tables.cells.query(
        "dataset == 'weights' and loss == 'logistic' and weighted and gamma == 0"
    ).itertuples()
    data = hb.load_data(plan.root, cell.cell_id)
    y = data.test_p.argmax(1).numpy()
    weights = np.array([0.5, 1, 20])[y]
    peer = LogisticRegression(C=1e8, tol=1e-9, max_iter=5000).fit(data.test_x, y, weights)
    assert np.abs(peer.coef_).sum(1).max() < 200  # so it is in the set
    least = log_loss(y, peer.predict_proba(data.test_x), sample_weight=weights) * weights.mean()
    lo, hi = cell.surrogate_best_in_class_lo, cell.surrogate_best_in_class_hi
    assert lo - 1e-6 <= least <= hi + 1e-6 and hi - lo < 2e-3


def test_weights_under_an_adversary_equal_the_worst_corner(swept):
    plan, tables = swept
    corners = 0.02 * torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]], dtype=torch.float64)
    for cell in tables.cells.query("dataset == 'weights' and gamma > 0").itertuples():
        data, model = hb.load_data(plan.root, cell.cell_id), hb.load_model(plan.root, cell.cell_id)
        y, scores = data.test_p.argmax(1), model(data.test_x + corners[:, None]).detach()
        weights = torch.tensor([0.5, 1, 20])[y]
        wrong = (hb.predict(scores) != y).any(0)
        assert cell.target_risk_hi == pytest.approx((weights * wrong).mean().item())
        worst = hb.loss(cell.loss)(scores, y.expand(4, -1)).amax(0) * weights**cell.weighted
        assert cell.surrogate_risk_lo - 1e-9 <= worst.mean() <= cell.surrogate_risk_hi + 1e-9


def test_costs_are_skipped_under_an_adversary_and_the_plain_matrix_changes_nothing(swept):
    tables = swept[1]
    skipped = tables.cells.query("status != 'ok'")
    assert set(skipped.dataset) == {"costs", "plain"} and (skipped.gamma > 0).all()
    assert skipped.reason.str.contains("cost matrix has no bound under an adversary").all()
    for name, column in (("cells", "surrogate_regret_hi"), ("bounds", "regret_bound_hi")):
        usual, plain = (
            tables[name].query(f"dataset == '{data}' and gamma == 0 and weighted")
            for data in ("usual", "plain")
        )
        np.testing.assert_allclose(plain[column], usual[column], atol=1e-3)
        same = ["verdict", "theorem"] if name == "bounds" else ["target_risk_hi", "majority_error"]
        assert plain[same].to_numpy().tolist() == usual[same].to_numpy().tolist()


def test_the_summary_names_each_target_and_suggests_folds(swept):
    text = " ".join((swept[0].root / "tables/summary.txt").read_text().split())
    tables = "".join(file.read_text() for file in swept[0].root.glob("tables/paper/errors_*.md"))
    assert "balanced, the set" in tables and "judged by the balanced error" in tables
    assert "costs, the set" in tables and "judged by the mean cost" in tables
    assert "logistic (unweighted)" in tables and "logistic (weighted)" in tables
    assert "give it `folds: 5`" in text


def test_the_rate_is_chosen_by_the_target(tmp_path):
    """Untrained, the unweighted loss favours no class. That is better than its minimizer is."""
    data = skewed(tmp_path)
    grid = {
        "datasets": {"usual": data, "rare": data | {"target": {"weights": {"common": 0}}}},
        "losses": {"name": "logistic", "weighted": False},
        "training": {"steps": 150, "lr": [1e-9, 0.3]},
    }
    assert sweep(tmp_path, **grid)[1].cells.lr.tolist() == [0.3, 1e-9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",common,rare\ncommon,0,1\nrare,1,0\n", "lacks the class 'middling'"),
        (
            ",common,rare\ncommon,0,1\nrare,1,0\nmiddling,1,1\n",
            "it has the rows .* and the columns",
        ),
        (",common,rare\ncommon,0,-1\nrare,1,0\n", "row 'common', column 'rare': -1.0 is negative"),
        (",common,rare\ncommon,0,high\nrare,1,0\n", "column 'rare': 'high' is not a number"),
        (",common,rare\ncommon,0,\nrare,1,0\n", "column 'rare': .* is not a number"),
        (",common,rare\ncommon,0,1\ncommon,1,0\n", "name one class twice"),
        (",common,rair\ncommon,0,1\nrair,1,0\n", "unknown class 'rair'; did you mean 'rare'"),
        ("0,1,1\n1,0,1\n1,1,0\n", "all named"),
    ],
)
def test_a_bad_cost_matrix_is_refused_before_training(tmp_path, text, message):
    data = skewed(tmp_path) | {"target": {"costs": "bad.csv"}}
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(hb.InputError, match=f"datasets.mine.*{message}"):
        make_plan(write_config(tmp_path, datasets={"mine": data}))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("balance", "did you mean 'balanced'"),
        ("weights", "write zero_one, balanced"),
        ({"weights": {"rare": -1}}, "rare: -1 is negative"),
        ({"weights": {"fraud": 2}}, "unknown class 'fraud'"),
        ({"weights": dict.fromkeys(NAMES, 0)}, "every prediction costs the same"),
        ({"weights": [1, 2]}, "2 rows, for 3 classes"),
        ({"costs": "absent.csv"}, "is not a file"),
    ],
)
def test_a_bad_target_is_refused(tmp_path, target, message):
    with pytest.raises(hb.InputError, match=message):
        make_plan(write_config(tmp_path, datasets={"mine": skewed(tmp_path) | {"target": target}}))


def test_audit_and_evaluate_on_hand_worked_costs(tmp_path, capsys):
    skewed(tmp_path)
    scores = pd.DataFrame(np.eye(3)[[0, 0, 2, 1]], columns=NAMES)
    labels = pd.Series(["common", "rare", "middling", "middling"])
    found = hb.audit(scores, labels, "logistic", target={"costs": tmp_path / "costs.csv"})
    assert found["target_risk"] == pytest.approx((0 + 30 + 1 + 0.5) / 4)
    assert found["target_regret_hi"] == pytest.approx((0 + 30 + 0.5 + 0) / 4)
    assert [row["verdict"] for row in found["bounds"]] == ["not_applicable", *["holds"] * 3]

    scores.to_csv(tmp_path / "s.csv", index=False)
    labels.rename("y").to_csv(tmp_path / "y.csv", index=False)
    words = f"audit --scores {tmp_path}/s.csv --labels {tmp_path}/y.csv --loss mae --json".split()
    for target, risk in (("balanced", (0 + 0.5 + 1) / 3), ("{weights: {rare: 7}}", 8 / 4)):
        assert main([*words, "--target", target]) == 0
        assert json.loads(capsys.readouterr().out)["target_risk"] == pytest.approx(risk)

    network, x = torch.nn.Linear(4, 3, bias=False), torch.eye(4)
    network.weight.data = torch.tensor(scores.to_numpy().T).float()
    found = hb.evaluate(network, x, [0, 2, 1, 1], target={"costs": COSTS})
    assert found["target_risk_hi"] == pytest.approx(31.5 / 4) and found["weighted"]
    found = hb.evaluate(network, x, [0, 2, 1, 1], gamma=0.01, target="balanced")
    assert found["target_risk_hi"] == pytest.approx(0.5) == found["balanced_error"]
    with pytest.raises(hb.InputError, match="no bound under an adversary"):
        hb.evaluate(network, x, [0, 2, 1, 1], gamma=0.1, target={"costs": COSTS})


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("name", ["logistic", "sum/rho", "constrained/sq_hinge", "max/hinge"])
def test_no_scores_break_a_proved_bound_under_random_costs(name, weighted):
    rng = np.random.default_rng(0)
    for size in (1e-3, 1, 1e5):
        p, costs = rng.dirichlet(np.ones(3), 2), size * rng.integers(0, 9, (3, 3))
        q = p @ (costs.max(1, keepdims=True) - costs)
        for noise in (0.05, 0.5, 3):
            scores = np.log(q / size + 1e-3 if weighted else p) + noise * rng.normal(size=p.shape)
            rows = hb.audit(scores, p, name, target={"costs": costs}, weighted=weighted)["bounds"]
            assert rows[-1]["verdict"] == "holds"
            assert all(row["verdict"] != "violated" for row in rows if row["standing"] == "proved")
