"""Whole sweeps, against one job for each cell and against the last release."""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

import hbounds as hb
from benchmarks.clock import ROOT, Usage, python, seconds
from benchmarks.intervals import figures
from benchmarks.release import RELEASE, both_sources
from benchmarks.usual import loop
from hbounds.attacks.threat import Threat
from hbounds.config.grid import Cell
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.store.plan import Plan
from hbounds.store.prepared import load_dataset

GRID = "benchmarks/grid.yaml"
TITLES = {
    "lean": "the grid, evaluated by PGD alone",
    "full": "  with certificates, best-in-class fits and calibration",
}
PGD_ONLY = {"certify": False, "best_in_class": False, "calibrate": False, "bound_labels": 0}
ROUNDS = 1  # of about six minutes
EVERY = 11  # the baseline runs every 11th cell, which meets every setup and loss


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    times, errors, widths = {}, {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        sides, swept = both_sources(Path(scratch)), defaultdict(list)
        # A machine's speed drifts, so the two sides of a ratio follow each other.
        for _, name, (side, source) in product(range(ROUNDS), TITLES, sides.items()):
            config = yaml.safe_load((source / GRID).read_text())
            config |= {"evaluation": PGD_ONLY} if name == "lean" else {}
            swept[side, name].append(_ours(source, Path(scratch) / f"{side}-{name}", config, cores))
        for side in sides:
            lean, full = (Path(scratch) / f"{side}-{name}" for name in ("lean", "full"))
            times[side] = {
                title: [usage.seconds for usage in swept[side, name]]
                for name, title in TITLES.items()
            }
            megabytes = [usage.megabytes for usage in swept[side, "full"]]
            cells = hb.load_results(lean / "results/default").cells
            errors[side] = (sample := cells.iloc[::EVERY]).target_risk_lo.to_numpy()
            widths[side] = figures(full / "results/default")
            widths[side]["largest process, MB"] = round(max(megabytes))
        usual, found = _baseline(Path(scratch) / "usual", lean / "results/default", sample, cores)
    usual *= len(cells) / len(sample)
    print(f"One job for each of {len(cells)} cells on {cores} cores takes {usual:.0f} s, ", end="")
    print(f"scaled up from {len(sample)} of them. Median seconds, and ratios:")
    rounds = pd.DataFrame(times)
    table, gains = rounds.map(np.median), rounds[RELEASE].map(np.array) / rounds.now.map(np.array)
    ratios = (usual / table).add_prefix("that over ")
    table = table.join(ratios).assign(gains=gains.map(lambda each: each.round(2)))
    print(table.round(2).to_string(), pd.DataFrame(widths).to_string(), sep="\n\n")
    print("\nMean error at γ on the sample:")
    groups = found.assign(**errors).groupby([sample.gamma.to_numpy(), sample.kind.to_numpy()])
    print(groups.mean().round(3).to_string())


def _ours(source: Path, folder: Path, config: dict, cores: int) -> Usage:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    config = config | {"output": str(folder / "results")}  # so that the plan's paths are absolute
    (file := folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    command = [
        "-m",
        "snakemake",
        "-s",
        source / "Snakefile",
        "--configfile",
        file,
        "--cores",
        cores,
    ]
    return python(command, folder, PYTHONPATH=str(source / "src"))


def _baseline(
    folder: Path, results: Path, sample: pd.DataFrame, cores: int
) -> tuple[float, pd.DataFrame]:
    """Its data is prepared and its database made beforehand, off the clock."""
    plan = Plan.load(results / "plan.json")
    library = _faster_library()
    (folder / "cells").mkdir(parents=True)
    for cell in sample.itertuples():
        data = plan.store.data(plan.config.cells[cell.cell_id].data_id).path
        spec = {name: getattr(cell, name) for name in ("loss", "gamma", "seed")}
        spec["lr"] = 0.05 if cell.kind == "linear" else 0.01
        spec |= {
            "steps": int(cell.steps),
            "hidden": 0 if pd.isna(cell.hidden) else int(cell.hidden),
        }
        (folder / f"cells/{cell.cell_id}.json").write_text(
            json.dumps(spec | {"data": str(data), "library": library})
        )
    (folder / "grid.json").write_text(json.dumps({"cells": list(sample.cell_id)}))
    tracking = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    python(["-c", "import mlflow; mlflow.set_experiment('usual')"], folder, **tracking)
    snakefile = ROOT / "benchmarks/usual/Snakefile"
    command = ["-m", "snakemake", "-s", snakefile, "--configfile", "grid.json", "--cores", cores]
    # Snakemake's own start is paid once, not once for every sample of this size.
    start_up = python([*command, "-n"], folder).seconds
    taken = python(command, folder, **tracking).seconds - start_up
    return taken, pd.DataFrame(
        [_errors(folder, plan, plan.config.cells[c]) for c in sample.cell_id]
    )


def _errors(folder: Path, plan: Plan, cell: Cell) -> dict[str, float]:
    """A baseline model's error by its own attack, and by the one that hbounds' models face."""
    weight, bias, *outer = torch.load(folder / f"done/{cell.id}.pt", weights_only=True).values()
    parameters = dict(zip(("weight", "bias", "outer"), (weight, bias, *outer), strict=False))
    hypothesis = Relu(len(bias)) if outer else Linear()
    stacked = {name: value[None].double() for name, value in parameters.items()}
    model = hypothesis.stack_class()(hypothesis, cell.norm, stacked, (False,))
    test = load_dataset(plan.store, cell.data_id).test
    on = Distribution(
        torch.tensor(test.x), torch.tensor(test.p), hypothesis, Threat(cell.norm, cell.gamma)
    )
    return {
        "baseline, own attack": json.loads((folder / f"done/{cell.id}.json").read_text())["error"],
        "baseline, our attack": measure(model, [], on, plan.config.evaluation)[0].target.risk.lo,
    }


def _faster_library() -> str:
    torch.set_num_threads(1)
    model, x, y = loop.network(64, 32, 10), torch.rand(128, 64), torch.arange(128) % 10
    attacks = {
        name: loop.library_pgd(name, model, 0.1, 10, clip=False) for name in loop.libraries()
    }
    return min(attacks, key=lambda name: seconds(lambda: attacks[name](x, y), repeats=20))
