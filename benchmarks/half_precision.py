"""PGD training of a user's network with its attack in bfloat16: its speed, and its robustness."""

import math
import tempfile
import time

import pandas as pd
import torch
from torch.nn.functional import one_hot

import hbounds as hb
from benchmarks import in_process
from benchmarks.clock import ROOT
from benchmarks.usual import network_loop
from examples.convnet import resnet18
from hbounds.attacks.bfloat16 import cpu_has_bfloat16
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.recognition import as_member
from hbounds.pipeline.jobs.device import keep_freed_memory
from hbounds.training.batches import Examples
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task

SHAPE, GAMMA, ROUNDS = (3, 32, 32), 8 / 255, 3
FASHION = "/usr/share/datasets/fashion-mnist/t10k"
# For each network of examples/convnet.py: its dataset, and its training.
TRAINED = {
    "plain": (
        {
            "path": f"{FASHION}-images-idx3-ubyte.gz",
            "labels_path": f"{FASHION}-labels-idx1-ubyte.gz",
        },
        {"steps": 200, "lr": 0.003},
    ),
    "resnet18": (
        {"source": "digits"},
        {"steps": 100, "lr": 0.001, "batch_size": 32, "attack_steps": 5},
    ),
}


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # for both sides
    print(f"This CPU has {'' if cpu_has_bfloat16() else 'no '}bfloat16.")
    print(_step_times(), flush=True)
    for network in TRAINED:
        print(_errors(network), flush=True)


def _step_times() -> str:
    """A ResNet-18's steps of PGD-10, on 128 images of CIFAR's size. The two sides take turns."""
    torch.manual_seed(0)
    images, labels = torch.randint(256, (128, *SHAPE)), torch.arange(128) % 10
    network = resnet18(math.prod(SHAPE), 10, SHAPE)
    x = images.double() / 255
    loss = hb.loss("logistic")
    clip = torch.tensor([[0.0], [1.0]]).expand(2, math.prod(SHAPE))
    trainer = Task(
        as_member(network, x, math.inf, False).hypothesis,
        [Learner(loss, loss, seed=0)],
        Examples(x.flatten(1), one_hot(labels).double()),
        Threat(math.inf, GAMMA, clip=clip),
        TrainingSettings(steps=ROUNDS, optimizer="sgd"),
    ).trainer()

    ratios = []
    for _ in range(ROUNDS):
        start = time.process_time()
        trainer.step()
        middle = time.process_time()
        network_loop.train(network, images, labels, GAMMA, trades=False, steps=1, attack=10)
        ratios.append(round((time.process_time() - middle) / (middle - start), 2))
    return f"ResNet-18: a plain float32 loop's step over ours, in each round: {ratios}"


def _errors(network: str) -> str:
    """At γ = 0.1, over 3 seeds. Evaluation is in full precision for both."""
    dataset, training = TRAINED[network]
    factory = f"{ROOT}/examples/convnet.py:{network}"
    found = {}
    for half_precision in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            found[half_precision] = in_process.cells(
                folder,
                datasets={"images": dataset | {"clip": [0, 1], "eval_size": 500}},
                hypotheses={"net": {"kind": "module", "factory": factory}},
                gamma=0.1,
                seeds=[0, 1, 2],
                training=training | {"half_precision": half_precision},
                evaluation={
                    "best_in_class": False,
                    "certify": False,
                    "queries": 0,
                    "attack_steps": 10,
                },
            )
    errors = pd.concat(found, names=["half_precision"])[["clean_error", "target_risk_lo"]]
    percent = (100 * errors).groupby("half_precision").agg(["mean", "std"])
    return f"\n{network}, errors in percent:\n{percent.round(1).to_string()}"
