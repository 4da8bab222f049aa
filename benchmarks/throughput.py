"""Training steps with PGD-10 on a sum loss: one stack against a loop over the models."""

import math
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
import torch

import hbounds as hb
from benchmarks.clock import seconds
from benchmarks.usual import loop
from hbounds.attacks.threat import Threat
from hbounds.config.parsing import parse_config
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.pipeline.jobs.context import JobContext
from hbounds.pipeline.jobs.device import keep_freed_memory
from hbounds.pipeline.jobs.train import train_stack
from hbounds.pipeline.planning.planner import plan_config
from hbounds.training.batches import Examples
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task, without_autograd
from hbounds.training.trainer import Trainer

SHAPES = ((2, 0), (2, 32), (64, 0), (64, 64), (784, 0), (784, 128))
CLASSES, BATCH, GAMMA, LOSS = 10, 128, 0.1, "sum/sq_hinge"


def main(device: str = "cpu") -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # for both sides
    models = 48 if device == "cpu" else 512

    def finished(work: partial) -> None:
        work()
        if device == "cuda":
            torch.cuda.synchronize()

    def timed(work: partial) -> float:
        return seconds(partial(finished, work), repeats=4)

    square = torch.rand(2048, 2048, device=device)
    peak = 2 * 2048**3 / timed(partial(torch.mm, square, square))
    rows = []
    for features, hidden in SHAPES:
        x = torch.rand(4096, features, device=device)
        p = torch.eye(CLASSES, device=device)[
            ((x - 0.5) @ torch.randn(features, CLASSES, device=device)).argmax(1)
        ]
        usual = {}
        for library in loop.libraries():
            model = loop.network(features, hidden, CLASSES).to(device)
            # Left to clip at [0, 1], which is the library's fastest path.
            attack = loop.library_pgd(library, model, GAMMA, 10, clip=True)
            usual[library] = timed(partial(loop.train, model, LOSS, x, p, attack, 30, 0.01)) / 30
        library = min(usual, key=usual.__getitem__)

        loss, steps = hb.loss(LOSS), 2 if features > 100 else 15
        learners = [Learner(loss, loss, cell) for cell in range(models)]
        hypothesis = Relu(hidden) if hidden else Linear()
        ours, threat = {}, Threat(math.inf, GAMMA)
        for half in (True, False):
            settings = TrainingSettings(half_precision=half)
            with torch.inference_mode(without_autograd(hypothesis, [loss])):  # as in a job
                task = Task(hypothesis, learners, Examples(x.double(), p), threat, settings)
                ours[half] = timed(partial(_steps, task.trainer(), steps)) / steps / models
        # Each attack step multiplies forward and back; so, at the least, does the update.
        flops = 11 * 4 * BATCH * hypothesis.products(features, CLASSES)
        rows.append(
            {
                "features": features,
                "units": hidden or "linear",
                "baseline": library,
                "ms/step": 1e3 * usual[library],
                "ours, ms/model": 1e3 * ours[True],
                "ratio": usual[library] / ours[True],
                "in float32": usual[library] / ours[False],
                "its share of the matmul rate": flops / ours[False] / peak,
            }
        )
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False))
    print(
        f"Geometric mean {geometric_mean(table.ratio):.1f}, with {models} models on {device}; "
        f"{geometric_mean(table['in float32']):.1f} with `half_precision: false`."
    )
    print(f"A 2048 × 2048 torch.mm runs at {peak / 1e9:.0f} GFLOP/s.")
    whole_job(device)


def whole_job(device: str, seeds: int = 48, loss: str = "sum/exp") -> None:
    """With its draws, its training curves and its records, on the digits with a linear set."""
    with tempfile.TemporaryDirectory() as scratch:
        entries = {"name": "job", "output": scratch, "datasets": {"d": {"source": "digits"}}}
        entries |= {"hypotheses": {"h": {"kind": "linear", "W": 50}}, "losses": loss}
        config = parse_config(entries | {"gamma": GAMMA, "seeds": [*range(seeds)]}, Path())
        cells = list((plan := plan_config(config, "the benchmark")).config.cells.values())
        with torch.inference_mode():
            context = JobContext(plan, cells[0], torch.device(device))
            ours = seconds(partial(train_stack, context, cells))
        ours /= seeds * plan.store.model(cells[0].id).values()["steps"]
    x, p = (
        torch.tensor(a).float().to(device) for a in (context.data.train.x, context.data.train.p)
    )
    model = loop.network(x.shape[1], 0, CLASSES).to(device)
    attacks = (loop.library_pgd(name, model, GAMMA, 10, clip=True) for name in loop.libraries())
    usual = (
        min(seconds(partial(loop.train, model, loss, x, p, a, 50, 0.01), 4) for a in attacks) / 50
    )
    print(
        f"A whole job of {seeds} seeds takes {1e3 * ours:.2f} ms for a model's step, and the loop "
        f"{1e3 * usual:.2f}: a ratio of {usual / ours:.1f}."
    )


def _steps(trainer: Trainer, count: int) -> None:
    for _ in range(count):
        trainer.step()
