"""A user's network in a sweep: what its jobs ask for, certified training, and checkpoints."""

import numpy as np
import pandas as pd
import pytest
import torch

import hbounds as hb
from hbounds.best_in_class import fit
from hbounds.evaluation import adversarial_risks, distribution
from hbounds.pipeline.planning.planner import make_plan
from hbounds.pipeline.planning.trial import measured_sizes
from tests.sweeps import LEAN, ROOT, run_jobs, sweep, write_config

NETS = """
from torch import nn

def deep(features, classes):
    layers = [nn.Linear(features, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(32, classes))

def smooth(features, classes):
    return nn.Sequential(nn.Linear(features, 4), nn.Tanh(), nn.Linear(4, classes))
"""
DIGITS = {"digits": {"source": "digits", "clip": [0, 1], "eval_size": 150}}


def network(folder, name):
    (folder / "nets.py").write_text(NETS)
    return {"net": {"kind": "module", "factory": f"nets.py:{name}"}}


def test_training_on_intervals_gives_a_network_that_they_certify(tmp_path):
    plan, tables = sweep(
        tmp_path,
        datasets=DIGITS,
        hypotheses=network(tmp_path, "deep"),
        losses=["logistic"],
        objective=["pgd", {"name": "ibp", "alpha": [1, 0.5]}],
        gamma=0.05,
        training={"steps": 400, "attack_steps": 2},
        evaluation=LEAN | {"branches": 0, "loss_branches": 0, "queries": 0},
    )
    cells, ranking = (tables[name].set_index("objective") for name in ("cells", "ranking"))
    assert cells.target_risk_hi["pgd"] > 0.9
    assert cells.target_risk_hi[["ibp", "ibp:alpha=0.5"]].max() < 0.35
    row, cell = ranking.loc["ibp"], cells.loc["ibp"]
    found = [1 - row[f"{kind}_accuracy"] for kind in ("clean", "attacked", "certified")]
    assert found == pytest.approx([cell.clean_error, cell.target_risk_lo, cell.target_risk_hi])
    by_hand = (cell.target_risk_hi * (1 - cell.target_risk_hi) / 149) ** 0.5
    assert row.certified_accuracy_standard_error == pytest.approx(by_hand)
    assert "Certified" in (plan.root / "tables/paper/robust_accuracy.tex").read_text()


def test_what_intervals_cannot_train_is_skipped_or_refused_before_any_training(tmp_path):
    (tmp_path / "own.py").write_text(
        "def f(h, y):\n    return -h.log_softmax(1)[range(len(y)), y]\n"
    )
    changes = {"objective": "ibp", "gamma": 0.05}
    cells = sweep(tmp_path, losses=["own.py:f", "sum/exp"], **changes)[1].cells
    assert cells.status.tolist() == ["skipped", "ok"] and "has certificates" in cells.reason[0]
    with pytest.raises(
        hb.InputError, match="`ibp` needs a certificate, but its network uses `tanh`"
    ):
        make_plan(write_config(tmp_path, hypotheses=network(tmp_path, "smooth"), **changes))


def test_a_job_asks_for_what_its_network_and_its_attack_need(tmp_path):
    images = {"pictures": {"path": "x.npz", "shape": [3, 32, 32], "scale": "none"}}
    x = torch.rand(400, 3072, generator=torch.Generator().manual_seed(0)).numpy()
    np.savez(tmp_path / "x.npz", x=x, y=torch.arange(400).numpy() % 10)

    def job(name, **changes):
        sets = {"net": {"kind": "module", "factory": f"{ROOT}/examples/convnet.py:{name}"}}
        grid = {"datasets": images, "hypotheses": sets, "losses": ["logistic"], "gamma": 0.03}
        plan = make_plan(write_config(tmp_path, **grid | changes))
        return plan, *plan.jobs.values()

    plan, large = job("resnet18")
    (size,) = measured_sizes(plan.store, plan.config, *plan.datasets).values()
    # As published for this network on 32 × 32 images.
    assert size.products == pytest.approx(555e6, rel=0.01)
    assert size.parameters == pytest.approx(11.17e6, rel=0.01)
    small = job("small")[1]
    assert large.seconds > 100 * small.seconds and large.megabytes > small.megabytes + 1500
    on_gpu = job("resnet18", resources={"gpu": True}, training={"steps": 1})[1]
    longer = job(
        "resnet18",
        resources={"gpu": True},
        training={"steps": 1},
        evaluation=LEAN | {"attack_steps": 100, "restarts": 4},
    )[1]
    assert on_gpu.megabytes < large.megabytes - 500 and longer.seconds > 10 * on_gpu.seconds


def fails_at(monkeypatch, module, name, call):
    """Count the calls of a function, and stop the job at one of them."""
    real, calls = getattr(module, name), []

    def counted(*given):
        calls.append(1)
        if len(calls) == call:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(module, name, counted)
    return calls


@pytest.mark.parametrize(
    ("module", "name"), [(adversarial_risks, "robustness"), (fit, "_before_frontier")]
)
def test_an_evaluation_and_a_fit_go_on_where_they_stopped(tmp_path, monkeypatch, module, name):
    """With four chunks of rows, or four losses, and a stop at the third."""
    grid = {"resources": {"checkpoint_seconds": 1e-9}, "gamma": 0.03}
    if module is adversarial_risks:
        monkeypatch.setattr(distribution, "_CPU_VALUES", 2**19 * 3 // 2)
        grid |= {
            "datasets": DIGITS,
            "hypotheses": network(tmp_path, "deep"),
            "losses": ["logistic"],
        }
        grid |= {"evaluation": LEAN | {"branches": 40, "loss_branches": 0, "queries": 5}}
    else:
        grid |= {"losses": ["max/hinge", "max/exp", "max/rho", "logistic"]}
        grid |= {"evaluation": LEAN | {"best_in_class": True, "fit_steps": 20, "starts": 1}}
    unbroken = sweep(tmp_path, name="unbroken", **grid)[1]
    calls = fails_at(monkeypatch, module, name, 3)
    with pytest.raises(KeyboardInterrupt):
        run_jobs(write_config(tmp_path, **grid))
    plan, tables = sweep(tmp_path, **grid)
    assert len(calls) == 5 and not plan.store.checkpoints()
    for table in ("cells", "frontier"):
        pd.testing.assert_frame_equal(tables[table], unbroken[table])
