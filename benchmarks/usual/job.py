"""One cell of the baseline sweep: `python -m benchmarks.usual.job CELL.json RESULT.json`."""

import json
import sys
from pathlib import Path

import mlflow
import numpy as np
import torch

from benchmarks.usual.loop import error, library_pgd, network, train


def main(source: Path, result: Path) -> None:
    cell = json.loads(source.read_text())
    torch.manual_seed(cell["seed"])
    with np.load(cell["data"]) as data:
        names = ("train_x", "train_p", "test_x", "test_p")
        x, p, test_x, test_p = (torch.tensor(data[name]).float() for name in names)
    model = network(x.shape[1], cell["hidden"], p.shape[1])
    attack, final = (
        library_pgd(cell["library"], model, cell["gamma"], steps, False) if cell["gamma"] else None
        for steps in (10, 20)
    )
    mlflow.set_experiment("usual")
    with mlflow.start_run():
        mlflow.log_params(cell)
        train(model, cell["loss"], x, p, attack, cell["steps"], cell["lr"])
        metrics = {"error": error(model, test_x, test_p, final)}
        mlflow.log_metrics(metrics)
    torch.save(model.state_dict(), result.with_suffix(".pt"))
    result.write_text(json.dumps(metrics))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
