"""What can be known of the GPU path without a GPU."""

import math
import sys

import pytest
import torch
import torch._dynamo  # which PyTorch 2.6 fails to import while `meta` is the default device
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from hbounds.attacks.threat import Threat
from hbounds.core.errors import InputError
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.pipeline.jobs import evaluate, tasks
from hbounds.pipeline.jobs.device import usable_gpus
from hbounds.pipeline.planning.planner import make_plan
from hbounds.training.objectives import PGD, Ibp, Smooth, Trades
from tests import gpu_jobs
from tests.models import trainer_for
from tests.sweeps import ROOT, command, run_jobs, sweep, write_config
from tests.training.test_objectives import P, X, network_set

HOST_ONLY = "arff matplotlib mlflow openpyxl PIL plotly seaborn snakemake tabulate yaml"


def test_the_gpu_tests_need_only_what_a_job_imports(tmp_path):
    """Here with the CPU in the GPU's place."""
    program = f"""
import sys
sys.modules.update(dict.fromkeys({HOST_ONLY.split()}))
from tests import gpu_jobs, test_gpu
found = gpu_jobs.tables(sys.argv[1], "network", "cpu")
gpu_jobs.assert_alike(found, found)
print("worst error", found["cells"].clean_error.max().round(1))
"""
    said = command(sys.executable, "-c", program, tmp_path, cwd=ROOT)
    assert float(said.split("worst error")[1].split()[0]) <= 0.2


class Unordered(TorchFunctionMode):
    """It refuses what has no deterministic form on a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        weighted = len(args) > 1 or "weights" in (kwargs or {})
        assert not (getattr(function, "__name__", "") == "bincount" and weighted)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("grid", gpu_jobs.GRIDS)
def test_no_job_leaves_a_tensor_on_the_default_device(tmp_path, monkeypatch, grid):
    """With `meta` as the default and the CPU as the job's, a tensor that names no device fails."""

    def run_job(plan, job):
        with torch.device("meta"), Unordered():
            tasks.run_job(plan, job)

    def as_tensor(data, dtype=None, device=None, real=torch.as_tensor):
        """Which would otherwise put its data on the default device, as it does not on a GPU."""
        return real(
            data, dtype=dtype, device=device or (data.device if torch.is_tensor(data) else "cpu")
        )

    def adam_step(self, real=torch.optim.Adam.step):
        """PyTorch 2.6 counts the steps on the default device, which it takes to be the CPU."""
        with torch.device("cpu"):
            return real(self)

    monkeypatch.setattr(torch.optim.Adam, "step", adam_step)
    monkeypatch.setattr(torch, "as_tensor", as_tensor)
    monkeypatch.setattr(gpu_jobs, "run_job", run_job)
    found = gpu_jobs.tables(tmp_path, grid, "cpu")
    assert (found["cells"].status == "ok").all() and found["cells"].clean_error.median() < 0.4


class Readbacks(TorchDispatchMode):
    """Operations that make the host wait for the device's numbers."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        masked = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
        if masked or name in ("_local_scalar_dense", "nonzero", "masked_select", "equal"):
            self.seen.append(args[0])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ["linear", "relu", "network"])
@pytest.mark.parametrize(
    ("norm", "objective"), [(math.inf, PGD), (2.0, Trades()), (1.0, Smooth()), (2.0, Ibp(0.5))]
)
def test_a_training_step_reads_nothing_back(tmp_path, kind, norm, objective):
    hypothesis = {"linear": Linear(), "relu": Relu(4)}.get(kind) or network_set(tmp_path, "dropped")
    threat = Threat(norm, 0.1, clip=torch.tensor([[0.0] * 3, [1.0] * 3]).double())
    names = ["logistic", "max/rho", "sum/exp"]
    trainer = trainer_for(hypothesis, names, X, P, threat, objective=objective, attack_steps=2)
    trainer.step()
    with Readbacks() as readbacks:
        trainer.step()
    on_host = [t for name, t in trainer.state().items() if ".step." in name]  # Adam's counters
    assert [t for t in readbacks.seen if not any(t is counter for counter in on_host)] == []


def test_a_gpu_that_is_asked_for_is_not_replaced_by_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="sees no GPU"):
        run_jobs(write_config(tmp_path, resources={"gpu": True}))


@pytest.mark.parametrize(
    ("built", "usable"),
    [("sm_75 sm_80 sm_100", [1]), ("sm_60 compute_90", [0, 2]), ("gfx90a", [0, 1, 2])],
)
def test_a_card_without_kernels_is_not_used(monkeypatch, built, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (8, 6), (12, 0)].__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    assert usable_gpus() == usable


def test_a_gpu_gets_few_jobs_of_wide_stacks(tmp_path):
    data = {"big": {"source": "gaussian_mixture", "dim": 784, "classes": 10, "size": 500}}
    grid = {"datasets": data, "hypotheses": {"net": {"kind": "relu", "hidden": 128}}}
    grid |= {"losses": ["sum/*"], "gamma": [0.1], "seeds": [0, 1], "training": {"steps": 6000}}
    on_cpu, on_gpu = (
        make_plan(write_config(tmp_path, resources={"gpu": gpu}, **grid)).jobs
        for gpu in (False, True)
    )
    assert len(on_gpu) == 1 and len(on_cpu) > 4


def test_an_evaluation_that_runs_out_of_memory_takes_fewer_points_at_a_time(tmp_path, monkeypatch):
    measure, rooms = evaluate.measure, []

    def cramped(model, loss, distribution, **more):
        rooms.append(distribution.room)
        if distribution.room > 0.25:
            torch.empty(2**60, dtype=torch.uint8)
        return measure(model, loss, distribution, **more)

    monkeypatch.setattr(evaluate, "measure", cramped)
    cells = sweep(tmp_path, losses=["logistic"])[1].cells
    assert rooms == [1, 0.5, 0.25] and math.isfinite(cells.target_risk_hi.item())
