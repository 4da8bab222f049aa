"""A convolutional network on Fashion-MNIST at ℓ∞ 0.1, against a plain loop and AutoAttack."""

import tempfile
import time
from typing import Any

import pandas as pd
import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

import hbounds as hb
from benchmarks.clock import ROOT
from benchmarks.usual import network_loop
from examples.convnet import small
from hbounds.config.file import read_config
from hbounds.pipeline.jobs.context import JobContext
from hbounds.pipeline.jobs.device import keep_freed_memory
from hbounds.pipeline.jobs.train import train_stack
from hbounds.pipeline.planning.planner import plan_config
from hbounds.store.models import stored_model

GAMMA, SHAPE, SEEDS, STEPS = 0.1, (1, 28, 28), [0, 1, 2], 150
_QUICK = {"queries": 0, "restarts": 1, "attack_steps": 10}


def main() -> None:
    """Times are CPU seconds of one thread. Ours include the training curve and the store."""
    torch.set_num_threads(1)
    keep_freed_memory()  # for both sides
    torch.optim.SGD([torch.zeros(1)])  # the first one imports PyTorch's compiler, for seconds
    with tempfile.TemporaryDirectory() as folder:
        training = {"steps": STEPS, "epochs": None}
        changes = {"output": folder, "objective": ["pgd", "trades"], "seeds": SEEDS}
        config = read_config(ROOT / "config/objectives.yaml", changes | {"training": training})
        plan, rows = plan_config(config, "objectives.yaml"), []
        for cell in config.cells.values():
            context = JobContext(plan, cell, torch.device("cpu"))
            train, test = map(
                _images, (context.data.train[: cell.train_size], context.data.test[:1000])
            )
            ours, plain = _timed(train_stack, context, [cell])[0], small(784, 10, SHAPE)
            torch.manual_seed(cell.seed)
            trades, attack = cell.objective.name == "trades", cell.training.attack_steps
            theirs = _timed(network_loop.train, plain, *train, GAMMA, trades, STEPS, attack)[0]
            trained = _network(plan, cell)
            for name, seconds, network in (("hbounds", ours, trained), ("plain", theirs, plain)):
                row = hb.evaluate(
                    network, test[0] / 255, test[1], gamma=GAMMA, clip=(0, 1), **_QUICK
                )
                errors = {
                    "clean, %": 100 * row["clean_error"],
                    "robust, %": 100 * row["target_risk_lo"],
                }
                rows.append({"objective": cell.objective.name, "by": name, "s": seconds} | errors)
            if cell.seed == 0 and not trades:
                attacked = trained
    table = pd.DataFrame(rows).groupby(["objective", "by"]).agg(["mean", "std"])
    print(table.round(2).to_string())
    seconds = table["s", "mean"].unstack()
    print(
        "\nTraining time over the plain loop's:",
        (seconds.hbounds / seconds.plain).round(2).to_dict(),
    )
    print(_against_autoattack(attacked, test[0][:250] / 255, test[1][:250]), flush=True)


def _against_autoattack(network: nn.Module, x: Tensor, y: Tensor) -> dict[str, float]:
    ours, row = _timed(lambda: hb.evaluate(network, x, y, gamma=GAMMA, clip=(0, 1)))
    attack = AutoAttack(network, eps=GAMMA, seed=0)
    theirs, (broken, _) = _timed(lambda: attack.run_standard_evaluation(x, y, batch_size=250))
    return {
        "AutoAttack error, %": round(
            100 * float((network(broken).argmax(1) != y).double().mean()), 2
        ),
        "ours, %": round(100 * row["target_risk_lo"], 2),
        "AutoAttack, s": round(theirs, 1),
        "ours, s": round(ours, 1),
        "ratio": round(ours / theirs, 3),
    }


def _images(points: Any) -> tuple[Tensor, Tensor]:
    return torch.tensor(points.stored).view(-1, *SHAPE), torch.tensor(points.p).argmax(1)


def _network(plan: Any, cell: Any) -> nn.Module:
    stack = stored_model(plan.store.model(cell.id))[1]
    network = small(784, 10, SHAPE)
    tensors = stack.parameters | stack.buffers
    network.load_state_dict({name: tensors[name][0] for name in network.state_dict()})
    return network.eval()


def _timed(work: Any, *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result
