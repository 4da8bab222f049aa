"""How much the 312-cell grid says: its bounds, and the widths of its intervals at γ = 0.1."""

import tempfile
from pathlib import Path

import pandas as pd

import hbounds as hb
from benchmarks.clock import ROOT, python

CONVEX = "(sum|constrained)/(hinge|sq_hinge|exp)|c_loss"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        workflow = ["-s", ROOT / "Snakefile", "--configfile", ROOT / "benchmarks/grid.yaml"]
        python(["-m", "snakemake", *workflow, "--until", "tabulate"], Path(scratch))
        print(figures(Path(scratch) / "results/default").to_string())


def figures(results: Path) -> pd.Series:
    """A width is (hi − lo)/hi: its median and mean over the `CONVEX` losses."""
    tables = hb.load_results(results)
    cells, bounds = tables.cells, tables.bounds
    proved = bounds[(bounds.standing == "proved") & (bounds.verdict != "not_applicable")]
    clean = proved[(proved.gamma == 0) & ~proved.vacuous.astype(bool)]
    attacked = cells[(cells.gamma > 0) & cells.loss.str.fullmatch(CONVEX)]

    def width(name: str, dataset: str, *kinds: str) -> str:
        rows = attacked[(attacked.dataset == dataset) & attacked.kind.isin(kinds)]
        widths = 1 - rows[f"{name}_lo"] / rows[f"{name}_hi"]
        return f"{widths.median():.2%}, {widths.mean():.2%}"

    risk, best = "surrogate_risk", "surrogate_best_in_class"
    mixture = cells[(cells.gamma > 0) & (cells.dataset == "mixture")]
    return pd.Series(
        {
            "cells with a proved bound": proved.cell_id.nunique(),
            "proved checks violated": (proved.verdict == "violated").sum(),
            "proved checks undecided": (proved.verdict == "undecided").sum(),
            "cells with one that is not vacuous, γ = 0": clean.cell_id.nunique(),
            "surrogate risk: linear, digits": width(risk, "digits", "linear"),
            "surrogate risk: both sets, mixture": width(risk, "mixture", "linear", "relu"),
            "surrogate risk: network, mixture": width(risk, "mixture", "relu"),
            "surrogate risk: network, digits": width(risk, "digits", "relu"),
            "surrogate R*: linear, digits": width(best, "digits", "linear"),
            "surrogate R*: linear, mixture": width(best, "mixture", "linear"),
            "surrogate R*: network, mixture": width(best, "mixture", "relu"),
            "target R* on mixture, lower end": round(mixture.target_best_in_class_lo.min(), 4),
            "mean error at γ, upper end": round(cells.target_risk_hi.mean(), 4),
        }
    )
