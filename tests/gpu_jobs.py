"""Whole jobs, with nothing but the libraries that a job imports."""

from pathlib import Path

import numpy as np

from hbounds.config.parsing import parse_config
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import plan_config
from hbounds.reporting.tables.long_tables import long_tables

ROOT = Path(__file__).parents[1]
SMALL = {"fit_steps": 30, "calibrate": False, "loss_branches": 500, "branches": 500}
GRIDS = {
    "stacks": {
        "datasets": {"mix": {"source": "gaussian_mixture", "size": 200, "eval_size": 60}},
        "hypotheses": {"lin": {"kind": "linear", "W": 30}, "net": {"kind": "relu", "hidden": 8}},
        "losses": ["sum/exp", "max/rho", "logistic"],
        "gamma": [0, 0.05],
        "training": {"steps": 100},
        "evaluation": SMALL | {"mixed_attacks": 50, "meeting_points": 100},
    },
    "network": {
        "datasets": {"digits": {"source": "digits", "clip": [0, 1], "test_size": 0.07}},
        "hypotheses": {"conv": {"kind": "module", "factory": "examples/convnet.py:small"}},
        "losses": ["logistic"],
        "objective": ["pgd", "trades", "ibp:alpha=0.1"],
        "gamma": [0.02],
        "training": {"epochs": 8, "attack_steps": 2, "augment": ["flip"]},
        "evaluation": SMALL | {"best_in_class": False, "queries": 10},
    },
}


def tables(folder, grid, device):
    entries = GRIDS[grid] | {"name": grid, "output": str(folder), "device": device}
    plan = plan_config(parse_config(entries, ROOT), grid)
    for job in plan.jobs.values():
        run_job(plan, job)
    return long_tables(plan)


def assert_alike(here, there):
    """Devices draw different random numbers, so that their models agree only as two seeds do."""
    assert (there["cells"].status == "ok").all()
    for column in ("clean_error", "target_risk_lo"):
        assert np.abs(here["cells"][column] - there["cells"][column]).max() < 0.1
    assert "violated" not in set(there["bounds"].query("standing == 'proved'").verdict)
