"""Each thing that a user calls, on a small input and on one a hundred times as large.

Every call starts a new process, so its imports count, as they do for a user.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from playwright.sync_api import sync_playwright

from benchmarks.clock import Usage, python
from benchmarks.release import RELEASE, both_sources

SCALES = {"small": 1, "large": 100}
CLASSES = 6
ROUNDS = 5  # of the one-cell sweep
ONE_CELL = {
    "datasets": {"digits": {"source": "digits"}},
    "hypotheses": {"linear": {"kind": "linear", "W": 20}},
    "losses": "logistic",
    "gamma": 0,
    "seeds": [0],
}
_EVALUATE = """
import sys, torch, hbounds as hb
from examples.convnet import small
torch.manual_seed(0)
network, x = small(256, 10, (1, 16, 16)).eval(), torch.rand(int(sys.argv[1]), 1, 16, 16)
hb.evaluate(network, x, network(x).argmax(1), gamma=0.003, clip=(0, 1))
"""

Timings = Iterator[tuple[str, Usage]]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print(_one_cell(Path(scratch)), flush=True)
        usages = {}
        for size, scale in SCALES.items():
            folder = Path(scratch) / size
            folder.mkdir()
            for timings in (_many_cells, _many_rows, _without_a_sweep):
                for name, usage in timings(folder, scale):
                    usages[name, size] = vars(usage)
    table = pd.DataFrame(usages).T.unstack(sort=False)
    table["growth"] = table["seconds", "large"] / table["seconds", "small"]
    print(table.round(1).to_string())


def _one_cell(scratch: Path) -> str:
    """From an empty folder, so with MLflow's set-up. The two sources take turns."""
    sources = both_sources(scratch)
    usages = []
    for turn in range(ROUNDS):
        for side, source in sources.items():
            folder = scratch / f"{side}-{turn}"
            folder.mkdir()
            (folder / "one.yaml").write_text(yaml.safe_dump(ONE_CELL))
            command = ["-m", "hbounds.cli", "run", "one.yaml"]
            usage = python(command, folder, PYTHONPATH=str(source / "src"))
            usages.append({"source": side} | vars(usage))
    medians = pd.DataFrame(usages).groupby("source").median()
    medians.loc["ratio"] = medians.loc["now"] / medians.loc[RELEASE]
    return f"A sweep of one cell, medians of {ROUNDS}:\n{medians.round(2).to_string()}\n"


def _many_cells(folder: Path, scale: int) -> Timings:
    """4 cells for each unit of the scale: two losses, with and without an adversary."""
    _write_table(folder / "few.csv", 1000)
    config = _config("few.csv") | {"losses": ["gce", "sum/sq_hinge"], "gamma": [0, 0.02]}
    (folder / "cells.yaml").write_text(yaml.safe_dump(config | {"seeds": list(range(scale))}))
    yield "run: 4 cells", _hbounds(folder, "run", "cells.yaml")
    yield "run again, with nothing to do", _hbounds(folder, "run", "cells.yaml")
    yield "status", _hbounds(folder, "status", "cells.yaml")
    yield "report", _hbounds(folder, "report", "cells.yaml")
    if shutil.which("chromium"):
        yield "opening the report", _opening(folder / "results/cells/report.html")


def _many_rows(folder: Path, scale: int) -> Timings:
    _write_table(folder / "rows.csv", 2000 * scale)
    _write_table(folder / "new.csv", 10_000 * scale)
    (folder / "rows.yaml").write_text(yaml.safe_dump(_config("rows.csv")))
    yield "run: one cell on 2,000 rows", _hbounds(folder, "run", "rows.yaml")
    (cell,) = pd.read_csv(folder / "results/rows/tables/cells.csv").cell_id
    yield "export", _hbounds(folder, "export", "results/rows", cell, "model")
    yield "export --refit", _hbounds(folder, "export", "results/rows", cell, "refitted", "--refit")
    yield "predict: 10,000 rows", _hbounds(folder, "predict", "model", "new.csv")


def _without_a_sweep(folder: Path, scale: int) -> Timings:
    rng = np.random.default_rng(scale)
    scores = rng.normal(size=(10_000 * scale, CLASSES))
    np.save(folder / "scores.npy", scores)
    np.save(folder / "labels.npy", (scores + rng.gumbel(size=scores.shape)).argmax(1))
    files = ["--scores", "scores.npy", "--labels", "labels.npy"]
    yield "audit: 10,000 rows", _hbounds(folder, "audit", *files, "--loss", "sum/sq_hinge")
    # A check grows with the pairs of a label and a score, so with the square of the classes.
    classes = 3 * round(scale**0.5)
    yield "check: 3² pairs", _hbounds(folder, "check", "gce", "--classes", classes)
    yield "hb.evaluate: 50 images", python(["-c", _EVALUATE, 50 * scale], folder)


def _config(table: str) -> dict:
    return {
        "datasets": {"table": {"path": table, "label": "kind"}},
        "hypotheses": {"net": {"kind": "relu", "hidden": 16, "W": 10, "Lambda": 10}},
        "losses": "logistic",
        "gamma": 0,
        "seeds": [0],
    }


def _write_table(path: Path, rows: int) -> None:
    """Twelve numbers, a category, and a noisy label that depends on both."""
    weights = np.random.default_rng(0).normal(size=(13, CLASSES))
    rng = np.random.default_rng(rows)
    numbers = rng.normal(size=(rows, 12))
    site = rng.integers(4, size=rows)
    scores = np.column_stack([numbers, site]) @ weights + rng.gumbel(size=(rows, CLASSES))
    table = pd.DataFrame(numbers.round(3)).add_prefix("x")
    table["site"] = np.array(["north", "east", "south", "west"])[site]
    table["kind"] = np.array(list("abcdef"))[scores.argmax(1)]
    table.to_csv(path, index=False)


def _hbounds(folder: Path, *words: object) -> Usage:
    return python(["-m", "hbounds.cli", *words], folder)


def _opening(report: Path) -> Usage:
    """Until the page has loaded, in a browser that is already running. Only its time is known."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(report.as_uri())
        return Usage(time.perf_counter() - start, np.nan, np.nan)
