"""Attack and certificate on the digits network, against AutoAttack; and the cost of C*."""

import math
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from pyautoattack import AutoAttack

import hbounds as hb
from benchmarks.clock import seconds
from hbounds.api.loading import Model
from hbounds.attacks.threat import Threat
from hbounds.data.limits import Limits
from hbounds.data.prepare import prepare, read
from hbounds.data.spec import DatasetSpec
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Relu
from hbounds.losses.catalog import LOSSES
from hbounds.training.batches import Examples
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task


def main() -> None:
    torch.set_num_threads(1)
    print(
        pd.DataFrame([_against_autoattack(name) for name in ("max/hinge", "sum/exp")])
        .round(2)
        .to_string(index=False)
    )
    p = torch.distributions.Dirichlet(torch.full((10,), 0.5, dtype=torch.float64)).sample((10_000,))
    times = {
        name: [
            seconds(partial(hb.minimal_conditional_risk, hb.loss(name), p, box))
            for box in (math.inf, 2)
        ]
        for name, entry in LOSSES.items()
        if not entry.takes_priors
    }
    print("\nSeconds for C* of 10,000 rows of 10 classes:")
    print(pd.DataFrame(times, ["complete", "box 2"]).T.round(2).to_string())


def _against_autoattack(name: str) -> dict[str, object]:
    """Both sides keep pixels in [0, 1], as AutoAttack must."""
    data = prepare(spec := DatasetSpec("digits"), math.inf, Limits(), read(spec, Limits(), Path()))
    x, p, test_x, test_p = map(torch.tensor, (data.train.x, data.train.p, data.test.x, data.test.p))
    hypothesis, loss = Relu(32, W=20, Lambda=40), hb.loss(name)
    threat = Threat(math.inf, 0.1, clip=torch.tensor([[0.0], [1.0]]).double().expand(2, 64))
    trainer = Task(
        hypothesis, [Learner(loss, loss, 0)], Examples(x, p), threat, TrainingSettings()
    ).trainer()
    while trainer.done < trainer.steps:
        trainer.step()
    model, on, found = (
        trainer.stack.exactly_inside(),
        Distribution(test_x, test_p, hypothesis, threat),
        [],
    )
    ours = seconds(
        lambda: found.append(measure(model, [loss], on, EvaluationSettings())[0].target.risk)
    )

    network = torch.nn.Sequential(torch.nn.Flatten(), Model(model)).float().eval()
    images, labels, broken = test_x.float().view(-1, 1, 8, 8), test_p.argmax(1), []
    attack = AutoAttack(network, eps=0.1, seed=0)
    theirs = seconds(
        lambda: broken.append(attack.run_standard_evaluation(images, labels, batch_size=1000)[0])
    )
    return {
        "loss": name,
        "AutoAttack error, %": 100
        * float((network(broken[0]).argmax(1) != labels).double().mean()),
        "our attack": 100 * found[0].lo,
        "our certificate": 100 * found[0].hi,
        "AutoAttack, s": theirs,
        "ours, s": ours,
        "ratio": theirs / ours,
    }
