"""The estimates against truths that can be computed: the minimizer, R*, and the population's."""

import math
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

import hbounds as hb
from benchmarks import class_shares
from benchmarks.in_process import cells
from benchmarks.truth import Population
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.convex_fit import certified_fit
from hbounds.data.generators import Layout, gaussian_mixture
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu

AUXILIARIES = ("hinge", "sq_hinge", "exp", "rho")
SMOOTH = ["logistic", "c_loss", "coherence", "*/exp", "*/sq_hinge", "*/logistic"]
FAMILIES = (
    *(f"{family}/{phi}" for family in ("max", "sum", "constrained") for phi in AUXILIARIES),
    "c_loss",
)
SET_KEYS = ("W", "hidden", "Lambda")
SPREAD = (0.6, 1.4, 0.9)
DRAWS = int(os.environ.get("DRAWS", "12"))
TRAIN = 1200
TEST = 500
Row = dict[str, Any]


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


def ramp_minima() -> pd.DataFrame:
    """The training risks of the ρ-margin losses, on the default sweep's linear set."""
    data = {
        "mixture": {"source": "gaussian_mixture", "spread": list(SPREAD), "train_size": 1500},
        "digits": {"source": "digits", "train_size": 600},
    }
    grid = {"datasets": data, "hypotheses": {"h": {"kind": "linear", "W": 50}}, "gamma": [0, 0.05]}
    with tempfile.TemporaryDirectory() as folder:
        found = cells(folder, **grid, losses="*/rho", evaluation={"best_in_class": False})
    return found.pivot_table("training_risk", ["dataset", "gamma"], "loss").round(3)


@dataclass(frozen=True)
class Experiment:
    """With `drawn_labels` the product sees a file of one-hot rows, and otherwise the generator."""

    population: Population
    losses: tuple[str, ...]
    train_sizes: tuple[int, ...]
    drawn_labels: bool
    draws: int

    def dataset(self, folder: str, draw: int) -> dict[str, Any]:
        layout = self.population.layout
        entry = {"scale": "none", "train_size": list(self.train_sizes)}
        if not self.drawn_labels:
            generator = {"source": "gaussian_mixture", "seed": draw, "eval_size": 1000}
            return entry | generator | {"dim": layout.dim, "spread": list(layout.spread)}
        rng = np.random.default_rng(draw)
        points = gaussian_mixture(layout, TRAIN + TEST, rng)
        x = points.x
        y = rng.multinomial(1, points.p).argmax(1)
        path = f"{folder}/rows.npz"
        np.savez(path, x_train=x[TEST:], y_train=y[TEST:], x_test=x[:TEST], y_test=y[:TEST])
        return entry | {"path": path}


def one_draw(experiment: Experiment, least: dict[str, np.ndarray], draw: int) -> list[Row]:
    """A row for each model's target, and one for its surrogate."""
    population = experiment.population
    keys = {key: value for key, value in asdict(population.hypothesis).items() if key in SET_KEYS}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        found = cells(
            folder,
            datasets={"d": experiment.dataset(folder, draw)},
            hypotheses={"h": {"kind": population.hypothesis.kind, **keys}},
            losses=list(experiment.losses),
            gamma=population.gamma,
            seeds=draw,
            evaluation={"frontier": []},
        )
        for cell in found.to_dict("records"):
            model = hb.load_model(f"{folder}/sweep", cell["cell_id"])
            risks = population.risks(model, cell["loss"])
            errors = risks - least[cell["loss"]]
            for side, risk, error in zip(("target", "surrogate"), risks, errors, strict=True):
                rows.append(_against(cell, side, risk, error) | {"draw": draw})
    return rows


def _against(cell: Row, side: str, true_risk: float, true_error: float) -> Row:
    def covers(name: str, truth: float) -> bool:
        return cell[f"population_{side}_{name}_lo"] <= truth <= cell[f"population_{side}_{name}_hi"]

    return {
        "of the": side,
        "rows": cell["train_size"],
        "loss": cell["loss"],
        "truth": true_error,
        "estimate": cell[f"population_{side}_estimation_error_estimate"],
        "error covered": covers("estimation_error", true_error),
        "risk covered": covers("risk", true_risk),
        "risk unbounded": cell[f"population_{side}_risk_hi"] == math.inf,
    }


def summary(rows: pd.DataFrame) -> pd.Series:
    """The truth, the estimate and the bias are means over the models that have an estimate."""
    estimated = rows.dropna(subset="estimate")
    truth = estimated.truth.mean()
    errors = (estimated.estimate - estimated.truth).groupby(estimated.draw).mean()
    figures = {"models": len(rows), "estimated": len(estimated) / len(rows), "truth": truth}
    figures["bias"] = estimated.estimate.mean() / truth - 1
    figures["its s.e."] = errors.sem() / truth
    shares = rows[["error covered", "risk covered", "risk unbounded"]].mean()
    return pd.concat([pd.Series(figures), shares]).round(3)


def against_the_truth(experiment: Experiment) -> pd.DataFrame:
    least = experiment.population.least_risks(list(experiment.losses))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        draws = pool.map(partial(one_draw, experiment, least), range(experiment.draws))
        return pd.DataFrame(row for rows in draws for row in rows)


PLANE = Layout(3, 2, 2.5, SPREAD)
# The default sweep's sets and γ, in the generator's own units, of which the data span about 10.
DEFAULT_SETS = (Linear(5), Relu(hidden=16, W=2, Lambda=40))
EXPERIMENTS = [
    *(
        Experiment(Population(layout, Linear(50)), ("logistic",), (100, TRAIN), True, 5 * DRAWS)
        for layout in (Layout(4, 10, 2.5), Layout(5, 20, 2.5), Layout(10, 64, 2.5))
    ),
    *(
        Experiment(Population(PLANE, hypothesis, gamma), FAMILIES, (30, 200, TRAIN), drawn, DRAWS)
        for hypothesis, gamma, drawn in product(DEFAULT_SETS, (0.0, 0.5), (False, True))
    ),
]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    for table in (above_the_minimum, ramp_minima, on_rings):
        print(table().to_string(), flush=True)
    class_shares.main()
    of_exp_losses = []
    for experiment in EXPERIMENTS:
        rows = against_the_truth(experiment)
        # One exponential loss of 10¹² would be all that a mean shows, so they are taken apart.
        is_exp = rows.loss.str.endswith("/exp") & (rows["of the"] == "surrogate")
        of_exp_losses.append(rows[is_exp])
        table = rows[~is_exp].groupby(["of the", "rows"]).apply(summary, include_groups=False)
        print(experiment, table.to_string(), sep="\n", flush=True)

    rows = pd.concat(of_exp_losses)
    by_size = rows.assign(bias=rows.estimate / rows.truth - 1).groupby("rows")
    table = by_size[["risk covered", "risk unbounded"]].mean().assign(models=by_size.size())
    table["median bias"] = by_size.bias.median()
    print("The exp losses' surrogate", table.round(3).to_string(), sep="\n")
