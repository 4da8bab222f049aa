"""Small sweeps that reach every solver, to compare two versions of the source by.

    python -m benchmarks.regression record BEFORE [SWEEP ...]
    (change the source)
    python -m benchmarks.regression record AFTER [SWEEP ...]
    python -m benchmarks.regression compare BEFORE AFTER

A move or a rename must leave every id and number as it is. Another algorithm may change a number,
but both intervals hold the truth, so they must overlap, and the median width must not grow by more
than a tenth. The last digits depend on the processor, so both sides are recorded on one machine.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.tabulate import write_tables

EXAMPLES = Path(__file__).parents[1] / "examples"
MOST_GROWTH = 1.1  # of a median width
ROUNDING = 1e-6  # by which two sound intervals may miss each other

MIXTURE = {"source": "gaussian_mixture", "spread": [0.6, 1.4, 0.9], "size": 300, "eval_size": 150}
DIGITS = {"source": "digits", "train_size": 300, "eval_size": 80, "clip": [0, 1]}
TRIAGE = {"path": "examples/triage.csv", "label": "label", "eval_size": 150}
LINEAR = {"kind": "linear", "W": 10}
RELU = {"kind": "relu", "hidden": 8, "W": 10, "Lambda": 10}
SHORT = {"fit_steps": 150, "starts": 4, "calibrate": False, "loss_branches": 10_000}
TARGETS = {
    "balanced": "balanced",
    "weights": {"weights": [1, 2, 5]},
    "costs": {"costs": [[0, 1, 2], [1, 0, 3], [2, 1, 0]]},
    "abstain": {"abstain": 0.2},
}

SWEEPS = {
    "linear": {
        "datasets": {"mixture": MIXTURE},
        "hypotheses": {"linear": LINEAR},
        "losses": ["*/hinge", "sum/exp", "constrained/sq_hinge", "sum/rho", "logistic", "c_loss"],
        "gamma": [0, 0.05],
    },
    "relu": {
        "datasets": {"mixture": MIXTURE},
        "hypotheses": {"relu": RELU},
        "losses": ["max/rho", "sum/exp", "constrained/hinge", "logistic"],
        "gamma": [0, 0.05],
    },
    "digits": {
        "datasets": {"digits": DIGITS},
        "hypotheses": {"linear": LINEAR, "relu": RELU},
        "losses": ["sum/sq_hinge", "constrained/rho"],
        "gamma": [0, 0.05],
    },
    "norms": {
        "datasets": {"mixture": MIXTURE},
        "hypotheses": {"linear": LINEAR | {"W": 2, "B": 1}},
        "losses": ["sum/exp", "max/sq_hinge"],
        "norm": [2, 1],
        "gamma": [0, 0.1],
    },
    "targets": {
        "datasets": {
            **{name: MIXTURE | {"target": target} for name, target in TARGETS.items()},
            "defer": TRIAGE | {"target": {"defer": {"expert": ["specialist", "generalist"]}}},
            "top_k": {**MIXTURE, "classes": 5, "spread": None, "target": {"top_k": 2}},
        },
        "hypotheses": {"linear": LINEAR},
        "losses": ["logistic", "sum/hinge"],
    },
    "network": {
        "datasets": {"digits": DIGITS | {"eval_size": 30}},
        "hypotheses": {"conv": {"kind": "module", "factory": "examples/convnet.py:plain"}},
        "losses": ["logistic"],
        "objective": ["pgd", "ibp"],
        "gamma": [0.03],
        "training": {"steps": 60, "attack_steps": 2},
        "evaluation": SHORT | {"best_in_class": False, "branches": 2000, "loss_branches": 500},
    },
    "choices": {
        "datasets": {"wine": {"source": "wine", "folds": 2}},
        "hypotheses": {"linear": LINEAR | {"W": [1, 10]}},
        "losses": ["logistic", "max/hinge"],
        "objective": ["pgd", "trades", "smooth"],
        "gamma": [0.05],
        "select": ["W"],
        "training": {"steps": 100, "lr": [0.01, 0.2]},
        "evaluation": SHORT | {"best_in_class": False},
    },
    "curves": {
        "datasets": {"mixture": MIXTURE},
        "hypotheses": {"all": {"kind": "all"}},
        "losses": ["sum/exp", "max/hinge", "gce", "coherence", "examples/my_loss.py:brier"],
        "evaluation": SHORT | {"calibrate": True},
    },
}


def record(folder: Path, names: list[str]) -> None:
    torch.set_num_threads(1)
    shutil.copytree(EXAMPLES, folder / "examples", dirs_exist_ok=True)
    for name in names or SWEEPS:
        shutil.rmtree(folder / name, ignore_errors=True)
        config = {"name": name, "output": str(folder), "training": {"steps": 150}}
        config |= {"evaluation": SHORT} | SWEEPS[name]
        path = folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(config, sort_keys=False))

        start = time.process_time()
        plan = make_plan(path)
        for job in plan.jobs.values():
            run_job(plan, job)
        write_tables(plan)
        print(f"{name}: {time.process_time() - start:.1f} s of CPU time", flush=True)


def compare(before: Path, after: Path) -> bool:
    """Print what differs, and say whether all of it is allowed."""
    faults = []
    for name in (name for name in SWEEPS if (after / name).is_dir()):
        print(f"{name}:")
        if record_ids(before / name) != record_ids(after / name):
            faults.append(f"{name}: the records' ids differ")
        for path in sorted((before / name / "tables").glob("*.csv")):
            old = pd.read_csv(path)
            new = pd.read_csv(after / name / "tables" / path.name)
            faults += [
                f"{name}/{path.name}: {fault}" for fault in table_faults(path.stem, old, new)
            ]
    print("\n".join(faults) or "No faults.")
    return not faults


def record_ids(sweep: Path) -> set[Path]:
    return {path.relative_to(sweep) for path in (sweep / "store").rglob("*.npz")}


def table_faults(table: str, old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    if list(old) != list(new) or len(old) != len(new):
        return ["its columns or its number of rows differ"]
    changed = [column for column in old if not old[column].equals(new[column])]
    if changed:
        print(f"  {table}: {', '.join(describe(old[name], new[name]) for name in changed)}")
    if table != "cells":
        return []
    intervals = [name.removesuffix("_lo") for name in old if name.endswith("_lo")]
    certain = [name for name in intervals if not name.startswith("population")]
    return [fault for name in certain for fault in interval_faults(name, old, new)]


def describe(old: pd.Series, new: pd.Series) -> str:
    """A column's name, and for numbers the largest change."""
    if old.dtype != float or new.dtype != float:
        return str(old.name)
    return f"{old.name} ±{(old - new).abs().max():.1g}"


def interval_faults(name: str, old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    lo = f"{name}_lo"
    hi = f"{name}_hi"
    faults = []
    # Only R* is the same quantity for two models that were trained otherwise.
    apart = np.maximum(old[lo], new[lo]) - np.minimum(old[hi], new[hi])
    if name.endswith("best_in_class") and (apart > ROUNDING).any():
        faults.append(f"the two intervals for {name} miss each other by {apart.max():.3g}")
    for gamma in old["gamma"].unique():
        rows = old["gamma"] == gamma
        was = (old[hi] - old[lo])[rows].median()
        now = (new[hi] - new[lo])[rows].median()
        if now > MOST_GROWTH * was + ROUNDING:
            faults.append(f"{name}'s median width at γ = {gamma} grew from {was:.3g} to {now:.3g}")
    return faults


if __name__ == "__main__":
    action, first, *others = sys.argv[1:]
    if action == "record":
        record(Path(first).resolve(), others)
    else:
        sys.exit(not compare(Path(first), Path(others[0])))
