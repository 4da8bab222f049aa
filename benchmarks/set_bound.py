"""What the set bound adds, and the width of R*, for the default linear set and convex losses."""

import tempfile
from pathlib import Path

import pandas as pd
import yaml

import hbounds as hb
from benchmarks.clock import ROOT, python


def main() -> None:
    config = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    config["hypotheses"] = {"linear": config["hypotheses"]["linear"]}
    config["datasets"]["mixture"]["train_size"] = max(config["datasets"]["mixture"]["train_size"])
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch) / "config.yaml").write_text(yaml.safe_dump(config))
        workflow = ["-s", ROOT / "Snakefile", "--configfile", path, "--until", "tabulate"]
        python(["-m", "snakemake", *workflow], path.parent)
        print(figures(path.parent / "results/default").to_string())


def figures(results: Path) -> pd.Series:
    tables = hb.load_results(results)
    ends = ["cell_id", "surrogate_best_in_class_lo", "surrogate_best_in_class_hi"]
    rows = tables.comparison.merge(tables.cells[ends]).dropna(subset="set_verdict")
    rows["width"] = 1 - rows[ends[1]] / rows[ends[2]]
    clean, attacked = (rows.query(f"dataset == 'mixture' and gamma {is_} 0") for is_ in ("==", ">"))
    ratios = {
        part: (clean[f"set_bound_{part}"] / clean[f"distribution_bound_{part}"]).median()
        for part in ("estimate", "hi")
    }
    useful = {k: (attacked[f"{k}_vacuous"].eq(False)).sum() for k in ("set", "distribution")}
    digits = rows.query("dataset == 'digits' and gamma > 0")
    return pd.Series(
        {
            "set over distribution bound, γ = 0, median": f"{ratios['estimate']:.2f}",
            "… of the upper ends": f"{ratios['hi']:.2f}",
            "set bounds that are not vacuous, γ > 0": f"{useful['set']} of {len(attacked)}",
            "… distribution bounds": f"{useful['distribution']} of {len(attacked)}",
            "width of the surrogate's R*, γ > 0, median: mixture": f"{attacked.width.median():.2%}",
            "… widest": f"{attacked.width.max():.2%}",
            "… median: digits": f"{digits.width.median():.2%}",
            "… widest of digits": f"{digits.width.max():.2%}",
            "cells that failed": (tables.cells.status != "ok").sum(),
        }
    )
