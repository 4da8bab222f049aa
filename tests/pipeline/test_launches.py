"""A GPU job's time, against a count of the operators that it dispatches."""

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning import launches
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import write_config


class Operators(TorchDispatchMode):
    """A view launches no kernel."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "grid",
    [
        {"losses": "logistic", "gamma": 0, "seeds": [0, 1, 2]},
        {"losses": "sum/*", "gamma": 0.05, "hypotheses": {"net": {"kind": "relu", "hidden": 4}}},
        {"losses": "max/hinge", "gamma": 0.05, "norm": 1, "hypotheses": {"n": {"kind": "relu"}}},
    ],
)
def test_a_stack_of_small_models_is_given_the_time_of_its_launches(tmp_path, grid):
    grid = grid | {"training": {"steps": 200}}
    plan = make_plan(write_config(tmp_path, **grid))
    with Operators() as operators:
        run_job(plan, *plan.jobs.values())
    (on_gpu,) = make_plan(write_config(tmp_path, resources={"gpu": True}, **grid)).jobs.values()
    assert 1 / 2 < on_gpu.seconds / (operators.count * launches.SECONDS) < 3
