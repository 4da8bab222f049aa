"""Long tails, noisy training labels, and a test file with other class shares."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score

import hbounds as hb
from hbounds.data.class_shares import class_weights, differ_beyond_chance, effective_share
from hbounds.data.corruption import Corruption
from hbounds.pipeline.jobs.refit import refitted
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import LEAN, sweep, write_config

FITS = {"calibrate": False, "frontier": []}
OWN_LOSS = """
from torch.nn.functional import cross_entropy

def f(scores, labels, priors):
    return cross_entropy(scores + priors.log(), labels, reduction="none")

def least(p, priors):
    assert priors.shape == p.shape[1:]
    return -p.xlogy(p).sum(-1)
"""


def gaussians(rows, rng):
    y = rng.permutation(np.repeat(np.arange(len(rows)), rows))
    return 1.5 * np.eye(len(rows))[y] + rng.normal(size=(len(y), len(rows))), y


def tailed_file(folder, train=(1500, 300, 60), test=(400, 400, 400)):
    rng = np.random.default_rng(0)
    parts = [*gaussians(train, rng), *gaussians(test, rng)]
    names = ("x_train", "y_train", "x_test", "y_test")
    np.savez(folder / "rows.npz", **dict(zip(names, parts, strict=True)))
    return {"path": "rows.npz", "scale": "none"}, parts


def scores_of(plan, cell_id, x):
    return hb.load_model(plan.root, cell_id)(torch.as_tensor(x)).detach()


def test_the_profile_is_that_of_long_tailed_cifar():
    published = [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert Corruption(100).kept(np.full(10, 5000.0)).tolist() == published
    assert Corruption(4).kept(np.array([100, 10, 100])).tolist() == [20, 10, 5]


def test_priors_are_the_shares_after_the_noise():
    assert Corruption(9, 0.25).priors(np.array([90, 90])) == pytest.approx([0.7, 0.3])


def test_the_effective_rows_are_kishs():
    weights = class_weights([90, 10], wanted=[5, 5])
    of_rows = np.repeat(weights, [90, 10])
    assert of_rows[:90].sum() == pytest.approx(of_rows[90:].sum())
    kish = of_rows.sum() ** 2 / (of_rows**2).sum()
    assert 100 * effective_share([90, 10], weights) == pytest.approx(kish)


def test_shares_that_differ_by_chance_are_seldom_noticed():
    rng, shares = np.random.default_rng(0), [0.6, 0.3, 0.1, 0]
    pairs = [(rng.multinomial(900, shares), rng.multinomial(300, shares)) for _ in range(1000)]
    assert sum(differ_beyond_chance(*pair) for pair in pairs) <= 5
    assert differ_beyond_chance([540, 270, 90], [100, 100, 100])


def test_the_reference_is_fitted_at_the_shares_of_the_test_file(tmp_path):
    dataset, (x, y, test_x, test_y) = tailed_file(tmp_path)
    plan, tables = sweep(
        tmp_path, datasets={"d": dataset}, losses="logistic", training={}, evaluation=FITS
    )
    (cell,) = tables.cells.itertuples()
    weights = (1 / np.bincount(y))[y] * len(y) / 3
    fitted = LogisticRegression(C=1e9).fit(test_x, test_y)
    reference = LogisticRegression(C=1e9).fit(x, y, weights)
    risks = [log_loss(test_y, model.predict_proba(test_x)) for model in (fitted, reference)]
    least = np.average(risks, weights=[1200, weights.sum() ** 2 / (weights**2).sum()])
    estimate = cell.population_surrogate_estimation_error_estimate
    assert estimate == pytest.approx(cell.surrogate_risk_lo - least, abs=2e-4)

    new_x, new_y = gaussians([50_000] * 3, np.random.default_rng(1))
    predicted = scores_of(plan, cell.cell_id, new_x).argmax(1).numpy()
    truth = (predicted != new_y).mean() - (new_x.argmax(1) != new_y).mean()
    assert cell.population_target_estimation_error_estimate == pytest.approx(truth, rel=0.25)
    assert "different class shares" in (plan.root / "tables/findings.txt").read_text()


def test_under_the_balanced_error_a_surrogate_is_judged_at_the_training_shares(tmp_path):
    dataset, (_, _, x, y) = tailed_file(tmp_path)
    (tmp_path / "own.py").write_text(OWN_LOSS)
    own = {"name": "own.py:f", "minimal_risk": "least", "bound": "sqrt(2*r)/(c*pi_min)"}
    plan, tables = sweep(
        tmp_path,
        datasets={"d": dataset | {"target": "balanced"}},
        losses=[{"name": "logistic", "weighted": [False, True]}, "logit_adjusted", own],
        training={},
        evaluation=FITS,
    )
    priors = np.array([1500, 300, 60]) / 1860
    for cell in tables.cells.itertuples():
        scores = scores_of(plan, cell.cell_id, x)
        adjusted = scores if cell.loss == "logistic" else scores + torch.tensor(priors).log()
        weights = None if cell.weighted else priors[y]
        risk = log_loss(y, adjusted.softmax(1), sample_weight=weights)
        assert cell.surrogate_risk_lo == pytest.approx(risk)
        assert cell.population_surrogate_estimation_error_estimate < 0.02

        rows = tables.classes[tables.classes.cell_id == cell.cell_id]
        missed = 1 - recall_score(y, scores.argmax(1), average=None)
        assert rows.error.tolist() == pytest.approx(missed)
        assert (rows.train_rows.tolist(), rows.eval_rows.tolist()) == ([1500, 300, 60], [400] * 3)

    plain, _, built_in, mine = tables.cells.target_risk_hi
    assert built_in == pytest.approx(mine, abs=0.005) and built_in < plain - 0.1
    theorems = tables.bounds[~tables.bounds.theorem.isin(["Distribution bound", "Set bound"])]
    applied = theorems[theorems.verdict.isin(["holds", "violated", "undecided"])]
    assert set(applied.verdict) == set(applied.premise) == {"holds"}
    assert applied[applied.loss == "logistic"].weighted.all()
    bounds = applied.set_index("theorem").bound_hi
    assert bounds["Conjecture"] == pytest.approx(bounds["Logit-adjusted bound"], rel=0.01)
    assert "violated" not in set(tables.bounds.verdict)


def test_the_targets_least_risk_is_not_weighed_to_the_training_shares(tmp_path):
    """Two classes meet, and equal evaluation counts make the balanced error the 0/1 loss."""
    centres = np.array([[0.0], [0.1], [9.0], [-9.0]])
    y_train = np.repeat(range(4), [150, 150, 10, 10])
    y_test = np.repeat(range(4), 25)
    x_train = centres[y_train] + np.linspace(0, 0.01, 320)[:, None]
    x_test = centres[y_test] + np.linspace(0.02, 0.03, 100)[:, None]
    np.savez(tmp_path / "rows.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    dataset = {"path": "rows.npz", "scale": "none", "target": "balanced"}
    grid = {"losses": "logit_adjusted", "gamma": 0.5, "training": {}, "evaluation": FITS}
    _, tables = sweep(tmp_path, datasets={"d": dataset}, **grid)
    assert tables.cells.target_best_in_class_lo[0] == pytest.approx(1 / 4, abs=0.01)


def test_rows_that_lack_a_class_keep_their_own_shares():
    scores = np.random.default_rng(0).normal(size=(100, 3))
    labels = np.repeat([0, 1], [30, 70])
    priors = np.array([0.7, 0.2, 0.1])
    audit = hb.audit(scores, labels, loss="logit_adjusted", target="balanced", priors=priors)
    adjusted = torch.tensor(scores + np.log(priors)).softmax(1)
    risk = log_loss(labels, adjusted, labels=range(3))
    assert audit["surrogate_regret_lo"] == pytest.approx(risk)  # C* is 0 under hard labels


def test_named_priors_go_to_the_classes_of_those_names():
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.normal(size=(60, 3)), columns=["wren", "owl", "crow"])
    labels = pd.Series(np.repeat(scores.columns, 20))

    def regret(priors, scores=scores, labels=labels):
        return hb.audit(scores, labels, "logit_adjusted", priors=priors)["surrogate_regret_lo"]

    named = {"owl": 39, "crow": 175, "wren": 8}
    assert regret(named) == regret(pd.Series(named)) == regret([8, 39, 175]) != regret([175, 39, 8])
    counted = pd.Series(np.repeat(range(3), [8, 39, 175])).value_counts()
    assert regret(counted, scores.to_numpy(), np.repeat(range(3), 20)) == regret(named)
    with pytest.raises(hb.InputError, match="but the classes are wren, owl, crow"):
        regret({"x": 1, "y": 2, "z": 3})
    with pytest.raises(hb.InputError, match="but the classes are 0, 1, 2"):
        hb.loss("logit_adjusted", priors=named)


def test_a_refit_takes_the_priors_of_all_its_rows(tmp_path):
    dataset, _ = tailed_file(tmp_path, train=(600, 100, 10), test=(10, 510, 600))
    plan, tables = sweep(tmp_path, datasets={"d": dataset}, losses="logit_adjusted", training={})
    model, _ = refitted(plan.store, plan.config.cells[tables.cells.cell_id[0]])
    x, y = gaussians([5000] * 3, np.random.default_rng(1))
    predicted = model.scores(torch.tensor(x)[None])[0].argmax(1).numpy()
    assert (predicted != y).mean() < (x.argmax(1) != y).mean() + 0.01


@pytest.mark.parametrize(
    "source",
    [
        {"source": "digits"},
        {"source": "digits", "labels": "teacher", "folds": 2},
        {"source": "gaussian_mixture", "size": 600, "eval_size": 100},
    ],
)
def test_each_seed_draws_its_own_long_tail_and_evaluation_keeps_its_rows(tmp_path, source):
    datasets = {"tail": source | {"imbalance": 10}, "whole": source}
    plan, tables = sweep(tmp_path, datasets=datasets, losses="logit_adjusted", seeds=[0, 1])
    cells = tables.cells[tables.cells.fold.fillna(0) == 0]
    first, second, whole, _ = (hb.load_data(plan.root, one) for one in cells.cell_id)
    for rows in (first, second):
        counts = rows.train_p.sum(0)
        profile = 10 ** -torch.linspace(0, 1, len(counts))
        assert (counts / counts.sum()).tolist() == pytest.approx(profile / profile.sum(), abs=0.02)
        assert torch.equal(rows.test_x, whole.test_x)
    assert {*map(tuple, first.train_x.tolist())} != {*map(tuple, second.train_x.tolist())}


def test_a_sample_of_a_generators_long_tail_has_the_size_and_the_shares(tmp_path):
    tail = {"source": "gaussian_mixture", "imbalance": 16, "train_size": 8400, "eval_size": 50}
    _, tables = sweep(tmp_path, datasets={"tail": tail}, losses="logistic")
    assert tables.classes.train_rows.sum() == 8400
    assert tables.classes.train_rows.tolist() == pytest.approx([6400, 1600, 400], rel=0.01)


def test_noise_reaches_the_training_labels_alone(tmp_path):
    noisy = {"source": "realizable", "size": 2000, "eval_size": 200, "train_label_noise": [0, 0.3]}
    plan, tables = sweep(
        tmp_path,
        datasets={"d": noisy},
        hypotheses={"lin": {"kind": "linear", "W": 5, "B": 5}},
        losses=["logistic", "max/rho"],
        evaluation=FITS,
    )
    cells = tables.cells.query("loss == 'logistic'")
    assert cells.dataset.tolist() == ["d:train_label_noise=0", "d:train_label_noise=0.3"]
    clean, corrupted = (hb.load_data(plan.root, one) for one in cells.cell_id)
    assert torch.equal(clean.train_x, corrupted.train_x)
    assert torch.equal(clean.test_p, corrupted.test_p)
    changed = (clean.train_p != corrupted.train_p).any(1).double().mean()
    assert changed == pytest.approx(0.3, abs=0.03)

    # One reference, on the true labels, serves both.
    assert len(list((plan.root / "store/fits").glob("*.npz"))) == 2
    assert len(tables.ranking) == 4 and "violated" not in set(tables.bounds.verdict)
    with_finite_sample = tables.bounds.dropna(subset="finite_sample_bound")
    assert set(with_finite_sample.dataset) == {"d:train_label_noise=0"}


def test_a_test_file_with_other_shares_has_no_finite_sample_bound(tmp_path):
    bounded = {"lin": {"kind": "linear", "W": 5, "B": 5}}
    for test, has_bound in [((150, 30, 6), True), ((60, 60, 60), False)]:
        dataset, _ = tailed_file(tmp_path, test=test)
        tables = sweep(tmp_path, datasets={"d": dataset}, hypotheses=bounded, losses="max/rho")[1]
        assert tables.bounds.finite_sample_bound.notna().any() == has_bound


def test_under_an_adversary_each_class_has_both_ends(tmp_path):
    datasets = {"d": {"source": "iris", "imbalance": 5, "target": "balanced"}}
    _, tables = sweep(
        tmp_path, datasets=datasets, losses="logit_adjusted", gamma=0.05, evaluation=LEAN
    )
    ends = tables.classes[["error_lo", "error_hi"]].mean().tolist()
    assert ends == pytest.approx(tables.cells.loc[0, ["target_risk_lo", "target_risk_hi"]].tolist())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"imbalance": 100}, "datasets.d: imbalance: 100 leaves the last class no training row"),
        ({"imbalance": 0.1}, "imbalance: 0.1 is out of range"),
        ({"imbalance": 10, "train_size": 60}, "60 is more than the 49 training rows"),
        ({"imbalance": 10, "train_labels": "exact"}, "remove `train_labels: exact`"),
        ({"train_label_noise": [0, 20]}, "train_label_noise: 20 is not a share"),
        ({"target": {"abstain": 0.1}}, "further action"),
    ],
)
def test_what_cannot_run_is_refused_before_any_training(tmp_path, keys, message):
    path = write_config(
        tmp_path, datasets={"d": {"source": "iris", **keys}}, losses="logit_adjusted"
    )
    with pytest.raises(hb.InputError, match=message):
        make_plan(path)


def test_a_class_without_training_rows_has_no_prior(tmp_path):
    dataset, _ = tailed_file(tmp_path, train=(50, 50, 0))
    with pytest.raises(hb.InputError, match="class 2 has no training row"):
        make_plan(write_config(tmp_path, datasets={"d": dataset}, losses="logit_adjusted"))
