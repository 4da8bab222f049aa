"""The CUDA path. `make gpu` runs these with nothing but pytest and what a job imports."""

import math

import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.convex_fit import certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.pipeline.jobs.device import claimed_device
from tests import gpu_jobs
from tests.models import NORMS, TERMWISE, finished, measured, normal, random_model, trainer_for

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.fixture
def data():
    with claimed_device("cuda") as device:
        x = normal(300, 6).sigmoid()
        yield x.to(device), (6 * (x - 0.5) @ normal(6, 4, seed=1)).softmax(-1).to(device)


@pytest.mark.parametrize("hypothesis", [Linear(W=30), Relu(16, W=10, Lambda=20)])
@pytest.mark.parametrize("norm", NORMS)
def test_every_loss_trains_without_waiting_on_the_host(data, hypothesis, norm):
    x, p = data
    trainer = trainer_for(hypothesis, TERMWISE, x, p, Threat(norm, 0.01), steps=100)
    trainer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(20):
            trainer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    predicted = hb.predict(finished(trainer).scores(x.expand(len(TERMWISE), -1, -1)))
    assert (predicted == p.argmax(-1)).double().mean(1).median() > 0.85


@pytest.mark.parametrize("hypothesis", [Linear(), Relu(8)])
@pytest.mark.parametrize("norm", NORMS)
def test_intervals_agree_with_the_cpu(data, hypothesis, norm):
    model, loss = random_model(hypothesis, 6, 4, norm), hb.loss("sum/sq_hinge")
    here, there = (
        measured(
            model.to(device),
            loss,
            Distribution(*(t.to(device) for t in data), hypothesis, Threat(norm, 0.1)),
            EvaluationSettings(),
        )
        for device in ("cpu", "cuda")
    )
    assert not torch.backends.cuda.matmul.allow_tf32
    assert there.target.risk.lo <= here.target.risk.hi + 1e-12
    assert here.target.risk.lo <= there.target.risk.hi + 1e-12
    assert there.surrogate.regret.hi == pytest.approx(here.surrogate.regret.hi, abs=1e-9)


def test_the_dual_bound_agrees_with_the_cpu(data):
    lower = [
        certified_fit(
            hb.loss("max/hinge"),
            Distribution(*(t.to(device) for t in data), Linear(W=5), Threat(math.inf, 0.05)),
        ).lower
        for device in ("cpu", "cuda")
    ]
    assert lower[1] == pytest.approx(lower[0], abs=5e-4)


@pytest.mark.parametrize("grid", gpu_jobs.GRIDS)
def test_whole_jobs_give_the_cpus_tables_and_the_same_ones_twice(tmp_path, grid):
    here, there, again = (
        gpu_jobs.tables(tmp_path / str(run), grid, device)
        for run, device in enumerate(["cpu", "cuda", "cuda"])
    )
    gpu_jobs.assert_alike(here, there)
    assert there["cells"].equals(again["cells"])
