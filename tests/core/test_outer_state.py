"""Code that uses what lies outside it: a network that it closes over, or a file that it reads."""

import copy

import pytest
from torch import nn

from hbounds.config.parsing import parse_config
from hbounds.core.errors import InputError
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import make_plan, plan_config
from hbounds.reporting.tables.collect import collect
from tests.sweeps import TINY, sweep, write_config

BASE = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))


def copying(features, classes):
    return copy.deepcopy(BASE)


def sharing(features, classes):
    return BASE


@pytest.mark.parametrize("factory", [copying, sharing])
def test_a_network_that_a_factory_closes_over_is_trained(tmp_path, factory):
    config = TINY | {"output": str(tmp_path), "datasets": {"iris": {"source": "iris"}}}
    config |= {"hypotheses": {"net": {"kind": "module", "factory": factory}}, "seeds": [0, 1]}
    config |= {"losses": "logistic", "training": {"steps": 300}}
    plan = plan_config(parse_config(config, tmp_path), "config")
    for job in plan.jobs.values():
        run_job(plan, job)
    (outcomes,) = collect(plan)
    assert [outcome.measured.summary.clean_error < 0.15 for outcome in outcomes] == [True, True]


def test_a_network_with_nothing_to_train_is_refused(tmp_path):
    source = "from torch import nn\nmake = lambda d, c: nn.Linear(d, c).requires_grad_(False)\n"
    (tmp_path / "net.py").write_text(source)
    hypotheses = {"net": {"kind": "module", "factory": "net.py:make"}}
    with pytest.raises(InputError, match="no parameter to train"):
        make_plan(write_config(tmp_path, hypotheses=hypotheses))


def test_a_file_that_a_loss_reads_is_part_of_it(tmp_path):
    (tmp_path / "loss.py").write_text(
        "import json, pathlib\nimport torch.nn.functional as F\n"
        "W = json.loads(pathlib.Path(__file__).with_name('w' + '.json').read_text())\n"
        "def mine(scores, labels):\n"
        "    return W * F.cross_entropy(scores, labels, reduction='none')\n"
    )
    ids = []
    for weight in "131":
        (tmp_path / "w.json").write_text(weight)
        ids += make_plan(write_config(tmp_path, losses="loss.py:mine")).config.cells
    assert ids[0] == ids[2] != ids[1]
    plan = sweep(tmp_path, losses="loss.py:mine")[0]
    (tmp_path / "w.json").write_text("5")
    with pytest.raises(InputError, match="changed after the sweep was planned"):
        run_job(plan, *plan.jobs.values())
