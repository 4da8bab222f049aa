"""The estimates against truths that can be computed: the minimizer, R*, and the population's."""

import math
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.convex_fit import certified_fit
from hbounds.config.parsing import parse_config
from hbounds.data.generators import Layout, gaussian_mixture
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import plan_config
from hbounds.reporting.tables.long_tables import long_tables

SMOOTH = ["logistic", "c_loss", "coherence", "*/exp", "*/sq_hinge", "*/logistic"]
DRAWS = int(os.environ.get("DRAWS", "60"))
TRAIN, TEST, TRUTH = 1200, 500, 40_000


def cells(folder: str, **config: Any) -> pd.DataFrame:
    entries = {"name": "sweep", "output": folder, "losses": "logistic", **config}
    entries["evaluation"] = {"calibrate": False, "bound_labels": 0, **config.get("evaluation", {})}
    with redirect_stderr(StringIO()):
        plan = plan_config(parse_config(entries, Path()), "benchmark")
    for job in plan.jobs.values():
        run_job(plan, job)
    return long_tables(plan)["cells"]


def above_the_minimum() -> pd.Series:
    """The training risk over the certified minimum, less 1."""
    found, data = {}, {"digits": {"source": "digits", "train_size": 600}}
    grid = {"datasets": data, "hypotheses": {"h": {"kind": "linear", "W": 5}}, "losses": SMOOTH}
    with tempfile.TemporaryDirectory() as folder:
        for cell in cells(folder, **grid, evaluation={"best_in_class": False}).itertuples():
            rows, loss = hb.load_data(f"{folder}/sweep", cell.cell_id), hb.loss(cell.loss)
            on = Distribution(rows.train_x, rows.train_p, Linear(5), Threat(math.inf, 0.0))
            scores = hb.load_model(f"{folder}/sweep", cell.cell_id)(on.x).detach()
            risk = float(loss.conditional_risk(scores, on.p).mean())
            found[cell.loss] = f"{risk / certified_fit(loss, on).lower - 1:.2%}"
    return pd.Series(found)


def on_rings() -> pd.DataFrame:
    data = {"rings": {"source": "rings", "train_size": 60, "eval_size": 1000}}
    grid = {"datasets": data, "hypotheses": {"h": {"kind": "linear", "W": 50}}, "gamma": [0, 0.05]}
    with tempfile.TemporaryDirectory() as folder:
        found = cells(folder, **grid, losses="max/rho")
    return found[["gamma", "target_best_in_class_hi", "surrogate_best_in_class_hi"]]


@dataclass(frozen=True)
class Population:
    """A mixture on 40,000 points with their true p(y|x). Its models are [c, d + 1] arrays."""

    layout: Layout
    gamma: float = 0.0  # of ℓ∞, in the plane, where the logistic loss peaks at one of four corners

    def risks(self, model: np.ndarray) -> tuple[float, float]:
        points, classes = _points(self.layout), self.layout.classes
        weight, bias = np.split(model.reshape(classes, -1), [-1], axis=1)
        scores = points.x @ weight.T + bias.T
        moves = [0.0]
        if self.gamma:
            moves = self.gamma * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) @ weight.T
        top, losses = scores.argmax(1), -np.inf
        robust = np.ones(len(top), bool)
        for moved in (scores + move for move in moves):
            robust &= moved.argmax(1) == top
            losses = np.maximum(losses, logsumexp(moved, 1, keepdims=True) - moved)
        earned = points.p[np.arange(len(top)), top] * robust
        return 1 - earned.mean(), (points.p * losses).sum(1).mean()


@cache
def _points(layout: Layout) -> Any:
    return gaussian_mixture(layout, TRUTH, np.random.default_rng(2**40))


def least_risks(population: Population) -> np.ndarray:
    """With equal spreads Bayes' rule is linear, and minimizes both. Otherwise SciPy searches."""
    centres = population.layout.centres()
    best = np.c_[centres, -(centres**2).sum(1) / 2].ravel()
    if not population.layout.spread:
        return np.array(population.risks(best))
    surrogate = minimize(lambda model: population.risks(model)[1], best, method="L-BFGS-B")
    simplex = {"maxfev": 1500, "initial_simplex": surrogate.x + np.eye(10, 9) / 2}
    target = minimize(
        lambda model: population.risks(model)[0], surrogate.x, method="Nelder-Mead", options=simplex
    )
    return np.array([target.fun, surrogate.fun])


def one_draw(population: Population, least: np.ndarray, draw: int) -> list[dict[str, Any]]:
    """The product sees a file of one-hot rows, as it would of real data."""
    rng, rows = np.random.default_rng(draw), []
    points = gaussian_mixture(population.layout, TRAIN + TEST, rng)
    x, y = points.x, rng.multinomial(1, points.p).argmax(1)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/rows.npz"
        np.savez(path, x_train=x[TEST:], y_train=y[TEST:], x_test=x[:TEST], y_test=y[:TEST])
        data = {"d": {"path": path, "scale": "none", "train_size": [100, TRAIN]}}
        sets = {"h": {"kind": "linear", "W": 50}}
        found = cells(folder, datasets=data, hypotheses=sets, gamma=population.gamma)
        for cell in found.to_dict("records"):
            weight, bias = hb.load_model(f"{folder}/sweep", cell["cell_id"]).parameters()
            risks = population.risks(torch.column_stack([weight, bias]).detach().numpy())
            for side, risk, best in zip(("target", "surrogate"), risks, least, strict=True):
                row = {"rows": cell["train_size"], "of the": side, "truth": risk - best}
                row["in-sample"] = cell[f"{side}_estimation_error_estimate"]
                for name, truth in (("risk", risk), ("estimation_error", risk - best)):
                    lo, hi = (cell[f"population_{side}_{name}_{end}"] for end in ("lo", "hi"))
                    row[f"{name} covered"] = lo <= truth <= hi
                value = cell[f"population_{side}_estimation_error_estimate"]
                rows.append(row | {"estimate": value, "lo": lo, "hi": hi})
    return rows


def against_the_truth(population: Population) -> pd.DataFrame:
    """Means over the draws; the bias is over those that gave an estimate."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        given = [population] * DRAWS, [least_risks(population)] * DRAWS, range(DRAWS)
        rows = pd.DataFrame(row for found in pool.map(one_draw, *given) for row in found)
    rows["estimated"], rows["error"] = rows.estimate.notna(), rows.estimate - rows.truth
    table = (groups := rows.groupby(["rows", "of the"])).mean()
    table["bias"], table["its s.e."] = (e / table.truth for e in (table.error, groups.error.sem()))
    return table.drop(columns="error").round(3)


POPULATIONS = [
    Population(Layout(4, 10, 2.5)),
    Population(Layout(5, 20, 2.5)),
    Population(Layout(10, 64, 2.5)),
    *(Population(Layout(3, 2, 2.5, (0.6, 1.4, 0.9)), gamma) for gamma in (0.0, 0.3)),
]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    print(above_the_minimum().to_string(), on_rings().to_string(index=False), sep="\n", flush=True)
    for population in POPULATIONS:
        print(population, against_the_truth(population).to_string(), sep="\n", flush=True)
