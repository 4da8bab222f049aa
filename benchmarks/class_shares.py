"""A part of `estimates`: a long-tailed training file with a balanced test file, against the truth.

The five classes are unit Gaussians around 2·e_y. The best linear model then has the scores
2·x_y + log(share of y), so every R* is known, and is taken on the same points as the model's risk.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch

import hbounds as hb
from benchmarks.in_process import cells

TRAIN_ROWS = np.array([2000, 632, 200, 63, 20])
TEST_ROWS = np.full(5, 400)
POPULATION_ROWS = np.full(5, 100_000)
DRAWS = int(os.environ.get("DRAWS", "100"))
# Each target, with its losses.
EXPERIMENTS = {
    "zero_one": ["logistic"],
    "balanced": [{"name": "logistic", "weighted": [False, True]}, "logit_adjusted"],
}


def draw(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    y = rng.permutation(np.repeat(np.arange(5), rows))
    return 2 * np.eye(5)[y] + rng.normal(size=(len(y), 5)), y


def true_errors(scores: np.ndarray, x: np.ndarray, y: np.ndarray, cell: dict) -> dict[str, float]:
    """A model's estimation errors, on balanced points of the population."""
    priors = TRAIN_ROWS / TRAIN_ROWS.sum()
    at_training_shares = cell["target"] == "balanced" and not cell["weighted"]
    shares = priors if at_training_shares else np.full(5, 1 / 5)
    adjustment = np.log(priors) if cell["loss"] == "logit_adjusted" else 0

    # The excess cross-entropy at a point is the divergence from its p(y|x).
    log_p = torch.tensor(2 * x + np.log(shares)).log_softmax(1)
    log_q = torch.tensor(scores + adjustment).log_softmax(1)
    divergences = (log_p.exp() * (log_p - log_q)).sum(1).numpy()
    return {
        "target": (scores.argmax(1) != y).mean() - (x.argmax(1) != y).mean(),
        "surrogate": np.average(divergences, weights=shares[y]),
    }


def one_draw(seed: int) -> list[dict]:
    rng = np.random.default_rng(seed)
    x_train, y_train = draw(TRAIN_ROWS, rng)
    x_test, y_test = draw(TEST_ROWS, rng)
    x, y = draw(POPULATION_ROWS, rng)
    rows = []
    for target, losses in EXPERIMENTS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/rows.npz"
            np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
            found = cells(
                folder,
                datasets={"d": {"path": path, "scale": "none", "target": target}},
                hypotheses={"h": {"kind": "linear", "W": 100}},
                losses=losses,
                evaluation={"frontier": []},
            )
            for cell in found.to_dict("records"):
                model = hb.load_model(f"{folder}/sweep", cell["cell_id"])
                scores = model(torch.from_numpy(x)).detach().numpy()
                for side, truth in true_errors(scores, x, y, cell).items():
                    name = f"population_{side}_estimation_error"
                    keys = {key: cell[key] for key in ("target", "loss", "weighted")}
                    figures = {"truth": truth, "estimate": cell[f"{name}_estimate"]}
                    covers = cell[f"{name}_lo"] <= truth <= cell[f"{name}_hi"]
                    rows.append(keys | {"of the": side, "covered": covers} | figures)
    return rows


def summary(rows: pd.DataFrame) -> pd.Series:
    estimated = rows.dropna(subset="estimate")
    truth = estimated.truth.mean()
    figures = {"estimated": len(estimated) / len(rows), "truth": truth}
    figures["bias"] = estimated.estimate.mean() / truth - 1
    figures["its s.e."] = (estimated.estimate - estimated.truth).sem() / truth
    return pd.Series(figures | {"covered": rows.covered.mean()}).round(4)


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = pd.DataFrame(row for rows in pool.map(one_draw, range(DRAWS)) for row in rows)
    methods = rows.groupby(["target", "loss", "weighted", "of the"], sort=False)
    print(methods.apply(summary, include_groups=False).to_string(), flush=True)


if __name__ == "__main__":
    main()
