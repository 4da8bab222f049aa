"""How time and memory grow with cells and rows; planning 10,000 cells; start-up."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.clock import ROOT, Usage, python
from hbounds.experiment.plan import Plan

_MIXTURE = {"source": "gaussian_mixture", "size": 200, "eval_size": 500}
_LEAN = {"best_in_class": False, "calibrate": False}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        start_up = min(python(["-m", "hbounds.cli", "--help"], folder).seconds for _ in range(3))
        print(f"hbounds --help: {start_up:.2f} s")
        grid = {
            "datasets": {"digits": {"source": "digits"}},
            "hypotheses": {"net": {"kind": "relu"}},
        }
        grid |= {"gamma": 0.1, "training": {"steps": 100}}
        usages = {
            f"{12 * n} cells": _jobs(folder / f"cells{n}", grid | {"seeds": list(range(n))})
            for n in (2, 20)
        }
        for rows in (20_000, 200_000):
            grid = {"datasets": {"table": {"path": _table(folder, rows), "label": "label"}}}
            grid |= {"losses": "sum/exp", "gamma": [0, 0.01], "training": {"steps": 600}}
            usages[f"{rows:,} rows"] = _jobs(folder / f"rows{rows}", grid)
        print(pd.DataFrame(map(vars, usages.values()), list(usages)).round(1).to_string())
        _ten_thousand(folder / "dry", folder / "wide")


def _table(folder: Path, rows: int) -> str:
    x = np.random.default_rng(0).standard_normal((rows, 20))
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(label=x[:, :5].argmax(1))
    frame.to_csv(path := folder / f"{rows}.csv", index=False)
    return str(path)


def _snakemake(folder: Path, config: dict, *options: str) -> Usage:
    folder.mkdir(exist_ok=True)
    (folder / "grid.yaml").write_text(yaml.safe_dump({"evaluation": _LEAN} | config))
    return python(
        ["-m", "snakemake", "-s", ROOT / "Snakefile", "--configfile", "grid.yaml", *options], folder
    )


def _jobs(folder: Path, config: dict) -> Usage:
    """From the config to the tables."""
    return _snakemake(folder, config, "--until", "tabulate")


def _ten_thousand(dry: Path, folder: Path) -> None:
    datasets = {f"d{seed}": _MIXTURE | {"seed": seed} for seed in range(5)}
    grid = {
        "datasets": datasets,
        "losses": ["*/*", "c_loss"],
        "gamma": [0, 0.05],
        "seeds": list(range(39)),
    }
    planning = _snakemake(dry, grid | {"evaluation": {}}, "-n")
    plan = Plan.load(next(dry.glob("results/grid/plans/h???????????????.json")))
    print(
        f"{len(plan.config.cells):,} cells are planned in {planning.seconds:.1f} s, into "
        f"{len(plan.jobs)} jobs."
    )
    brief = {"training": {"steps": 1}, "evaluation": _LEAN | {"attack_steps": 1, "certify": False}}
    _jobs(folder, grid | brief)
    again = _snakemake(folder, grid | brief, "-n")
    path = next(folder.glob("results/grid/plans/h???????????????.json"))
    tables = python(["-m", "hbounds.steps", path, "tables"], folder)
    print(
        f"Once stored, planned in {again.seconds:.1f} s; tabulated in {tables.seconds:.1f} s "
        f"and {tables.megabytes:.0f} MB."
    )
