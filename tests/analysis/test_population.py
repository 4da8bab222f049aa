"""The population's figures, against the population."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

import hbounds as hb
from hbounds.core.interval import Interval
from hbounds.data.generators import Layout, gaussian_mixture
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.prose.wording import estimated, of_population
from hbounds.targets.base import ZERO_ONE
from tests.sweeps import sweep

FITS = {"calibrate": False, "bound_labels": 0}
LAYOUT = Layout(4, 10, 2.5)


def ends(cell, name):
    return [cell[f"population_{name}_{part}"] for part in ("lo", "estimate", "hi")]


@pytest.mark.parametrize("errors", [0, 3, 40, 100])
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_a_plain_error_rate_gets_clopper_and_pearson_s_interval(errors, confidence):
    sample = Sample.of(np.eye(2)[[0] * 100], None, ZERO_ONE, (), confidence)
    found = sample.risk_interval(1 * (np.arange(100) < errors), Interval.exact(1))
    assert found == pytest.approx(tuple(binomtest(errors, 100).proportion_ci(confidence)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: 1.0 * (rng.random(n) < 0.01),
        lambda rng, n: rng.lognormal(-0.5, 1, n) / 100,
        lambda rng, n: rng.exponential(0.01, n // 10).repeat(10),
    ],
    ids=["rare", "skewed", "grouped"],
)
def test_a_mean_s_interval_covers_the_truth_in_95_percent_of_samples(draw):
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    sample = Sample.of(np.ones((200, 1)), groups, ZERO_ONE)
    means = [draw(rng, 200) for _ in range(1000)]
    spans = (1.0 if (values == values.round()).all() else None for values in means)
    half_widths = map(sample.half_width, means, spans)
    assert (
        np.mean([abs(v.mean() - 0.01) <= r for v, r in zip(means, half_widths, strict=True)]) > 0.94
    )


def test_one_hot_rows_give_the_population_s_estimation_error(tmp_path):
    """Bayes' rule is linear here, so R* is known. The in-sample figure is far too high."""
    rng, truths, found = np.random.default_rng(0), [], []
    everyone = gaussian_mixture(LAYOUT, 20_000, rng)
    data = {}
    for draw in range(6):
        points = gaussian_mixture(LAYOUT, 1500, rng)
        x, y = points.x, rng.multinomial(1, points.p).argmax(1)
        np.savez(
            tmp_path / f"{draw}.npz",
            x_train=x[300:],
            y_train=y[300:],
            x_test=x[:300],
            y_test=y[:300],
        )
        data[f"d{draw}"] = {"path": f"{draw}.npz", "scale": "none", "train_size": 300}
    grid = {"datasets": data, "losses": "logistic", "training": {}}
    plan, tables = sweep(tmp_path, **grid, evaluation=FITS | {"starts": 4})
    x, p = torch.tensor(everyone.x), torch.tensor(everyone.p)
    for cell in tables.cells.to_dict("records"):
        scores = hb.load_model(plan.root, cell["cell_id"])(x).detach()
        error = (p.amax(1) - p[range(len(p)), scores.argmax(1)]).mean()
        divergence = (p * (p.log() - scores.log_softmax(1))).sum(1).mean()
        truths.append([float(error), float(divergence)])
        found.append([ends(cell, f"{side}_estimation_error") for side in ("target", "surrogate")])
    (lo, value, hi), truths = np.moveaxis(found, 2, 0), np.array(truths)
    assert (lo <= truths).all() and (truths <= hi).all()
    assert value.mean(0) == pytest.approx(truths.mean(0), rel=0.4)
    inside = tables.cells[
        ["target_estimation_error_estimate", "surrogate_estimation_error_estimate"]
    ]
    assert (inside.mean() > 1.6 * truths.mean(0)).all()


def test_a_fit_that_interpolates_gives_an_interval_and_no_estimate(tmp_path):
    data = {"d": {"source": "digits", "train_size": 100, "eval_size": 200}}
    sets, options = {"h": {"kind": "linear"}}, {"fit_steps": 300, "starts": 2}
    plan, tables = sweep(
        tmp_path, datasets=data, hypotheses=sets, losses="logistic", evaluation=FITS | options
    )
    (cell,) = tables.cells.to_dict("records")
    lo, value, hi = ends(cell, "target_estimation_error")
    assert cell["fit_interpolates"] and np.isnan(value) and 0 < lo < cell["clean_error"] < hi
    paper = pd.read_csv(plan.root / "tables/paper/table4_other.csv")
    assert paper["Population target est. error"].str.fullmatch(r"\(0.\d+ to 0.\d+\)").all()


def test_confidence_sets_every_interval_and_retrains_nothing(tmp_path):
    usual, sure = (sweep(tmp_path, evaluation=FITS, confidence=c)[1].cells for c in (0.8, 0.999))
    assert usual.cell_id.equals(sure.cell_id)
    for name in usual.filter(regex="^population.*_hi|ci_high"):
        assert (usual[name] < sure[name]).all()
    with pytest.raises(hb.InputError, match="confidence: 95 is out of range"):
        sweep(tmp_path, confidence=95)


def test_repeated_rows_keep_their_own_labels_in_the_surrogate_s_interval(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=2000)
    pd.DataFrame({"x": x, "label": x ^ (rng.random(2000) < 0.3)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    grid = {"datasets": {"d": {"path": "a.csv"}}, "losses": "logistic", "training": {}}
    lo, value, hi = ends(sweep(tmp_path, **grid)[1].cells.iloc[0], "surrogate_risk")
    by_hand = 1.96 * np.log(0.7 / 0.3) * (0.21 / 600) ** 0.5
    assert hi - value == pytest.approx(by_hand, rel=0.2) == value - lo


def test_a_network_s_estimation_error_is_its_regret_where_p_is_known(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\ndef make(d, c):\n    return torch.nn.Linear(d, c)\n"
    )
    data = {"known": {"source": "gaussian_mixture", "size": 100}, "drawn": {"source": "iris"}}
    sets = {"net": {"kind": "module", "factory": "net.py:make"}, "table": {"kind": "all"}}
    cells = sweep(tmp_path, datasets=data, hypotheses=sets, losses="logistic")[1].cells
    known, table, drawn, _ = cells.to_dict("records")
    lo, value, hi = ends(known, "target_estimation_error")
    assert 0 < lo < value == known["target_regret_lo"] < hi
    lo, value, hi = ends(drawn, "target_estimation_error")
    assert lo == 0 and np.isnan(value) and hi > drawn["clean_error"]
    assert np.isnan(ends(table, "target_risk")).all()


@pytest.mark.parametrize(
    ("parts", "brief", "population"),
    [
        ((0.007, 0.0, 0.13), "≈0.007 [0.000, 0.130]", "≈0.007 (0.000 to 0.130)"),
        ((0.1, 0.09, 0.1201), "≈0.100", "≈0.100 (0.090 to 0.121)"),
        ((np.nan, 0.0, np.inf), "[0.000, ∞]", "(0.000 to ∞)"),
    ],
)
def test_no_estimate_stands_bare_in_an_interval_wider_than_itself(parts, brief, population):
    values = dict(zip(("e_estimate", "e_lo", "e_hi"), parts, strict=True))
    row = SimpleNamespace(**values, **{f"population_{k}": v for k, v in values.items()})
    assert (estimated(row, "e", ends=False), of_population(row, "e")) == (brief, population)
