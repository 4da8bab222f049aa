"""Choosing settings on the validation part."""

import numpy as np
import pandas as pd
import pytest
import torch

import hbounds as hb
from hbounds.config.file import read_config
from hbounds.pipeline.jobs.context import DataContext
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import LEAN, stored_times, sweep, write_config

GRID = {
    "hypotheses": {"lin": {"kind": "linear", "W": [0.01, 30]}},
    "losses": ["logistic", {"name": "comp_sum", "tau": [0.5, 1.5]}],
    "select": ["W", "tau"],
}


def test_each_fold_keeps_its_least_validation_risk_which_brute_force_confirms(tmp_path):
    datasets = {"iris": {"source": "iris", "folds": 2}}
    plan, tables = sweep(tmp_path, **GRID, datasets=datasets, gamma=[0, 0.05], seeds=[0, 1])
    cells = tables.cells
    assert len(cells) == 2 * 3 * 2 * 2 * 2 and set(cells.status) == {"ok"}
    for _, method in cells.groupby([cells.loss.str[:4], "gamma", "fold"]):
        risks = method.groupby(["W", "loss"]).validation_risk.mean()
        kept = method[method.selected]
        assert len(kept) == 2 and kept.validation_risk.mean() == pytest.approx(risks.min())

    for row in cells.query("gamma > 0 and W == 30 and loss == 'logistic'").itertuples():
        cell, model = plan.config.cells[row.cell_id], hb.load_model(plan.root, row.cell_id)
        parts = DataContext(plan.store, cell, torch.device("cpu")).with_training_rows(cell)
        x, y = torch.tensor(parts.validation.x), torch.tensor(parts.validation.p).argmax(1)
        corners = torch.cartesian_prod(*[torch.tensor([-0.05, 0.05], dtype=x.dtype)] * 4)
        wrong = torch.stack([hb.predict(model(x + corner)) != y for corner in corners]).any(0)
        assert row.validation_risk == pytest.approx(wrong.double().mean().item())
        seen = {tuple(one) for part in (parts.train, parts.test) for one in part.x}
        assert not seen & {tuple(one) for one in parts.validation.x}

    assert sorted(tables.ranking.loss) == ["comp_sum", "comp_sum", "logistic", "logistic"]
    (ranked,) = tables.ranking.query("gamma == 0 and loss == 'logistic'").itertuples()
    kept = cells.query("gamma == 0 and loss == 'logistic' and selected")
    assert ranked.error_hi == pytest.approx(np.average(kept.clean_error, weights=kept.eval_rows))
    assert "W=30" in ranked.chosen and ranked.hypothesis_label == "lin"
    assert "W=30" in (plan.root / "tables/paper/loss_ranking.md").read_text()
    assert "chosen on validation" in " ".join(
        (plan.root / "tables/summary.txt").read_text().split()
    )


def test_a_new_candidate_is_the_only_one_trained(tmp_path):
    options = {"losses": "logistic", "select": "weight_decay"}
    plan, _ = sweep(tmp_path, **options, training={"steps": 40, "weight_decay": [0, 5]})
    before = stored_times(plan.root)
    _, tables = sweep(tmp_path, **options, training={"steps": 40, "weight_decay": [0, 0.1, 5]})
    after = stored_times(plan.root)
    assert before.items() <= after.items()
    assert len({path.parent for path in after.keys() - before.keys()}) == 1
    assert tables.cells.weight_decay.tolist() == [0, 0.1, 5] and len(tables.ranking) == 1


def test_twenty_useless_candidates_do_not_flatter_a_method(tmp_path):
    """The labels are coin flips, so every model's true error is a half."""
    random, datasets = np.random.default_rng(0), {}
    for draw in range(8):
        rows = np.c_[random.normal(size=(150, 30)), random.permutation(150) % 2]
        np.savetxt(tmp_path / f"{draw}.csv", rows, "%g", ",")
        datasets[f"noise{draw}"] = {"path": f"{draw}.csv"}
    _, tables = sweep(
        tmp_path,
        datasets=datasets,
        losses={"name": "c_loss", "T": np.geomspace(0.01, 100, 20).round(3).tolist()},
        select="T",
        training={"steps": 20, "lr": 0.5},
        evaluation=LEAN | {"certify": False},
    )
    usual = tables.cells.groupby("dataset").clean_error
    flattery = usual.mean() - tables.ranking.set_index("dataset").error_hi
    on_test_rows = usual.mean() - usual.min()
    assert on_test_rows.mean() > 4 * on_test_rows.sem()
    assert flattery.mean() < min(2 * flattery.sem(), on_test_rows.mean() / 2)
    assert (tables.ranking.error_ci_high < 0.5).sum() <= 1  # each may miss 2.5% of the time


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"select": "w"}, "select.*did you mean 'W'"), ({"select": "gamma"}, "select.*gamma")],
)
def test_a_key_that_cannot_be_chosen_is_refused(tmp_path, changes, message):
    with pytest.raises(hb.InputError, match=message):
        read_config(write_config(tmp_path, **GRID | changes))


def test_with_three_groups_one_validates_or_the_sweep_is_refused_before_any_job(tmp_path):
    rows = pd.DataFrame({"x": np.arange(60) % 3 + np.arange(60) / 100, "site": np.arange(60) // 20})
    rows.assign(label=np.arange(60) % 3).to_csv(tmp_path / "d.csv", index=False)
    keys = {"hypotheses": {"lin": {"kind": "linear", "W": [1, 20]}}, "select": "W"}
    keys |= {"datasets": {"d": {"path": "d.csv", "group": "site", "folds": 3}}}
    cells = sweep(tmp_path, losses="logistic", **keys)[1].cells
    assert set(cells.train_rows) == {20} and cells.validation_risk.notna().all()
    rows.assign(label=rows.site).to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(hb.InputError, match="40 training rows leave none to `select` on"):
        make_plan(write_config(tmp_path, **keys))
