"""A stored network whose source imports hbounds' own objects by an earlier path."""

import torch

import hbounds as hb
from hbounds.store.records import Record
from tests.sweeps import sweep

NET = """
import importlib
import torch

InputError = importlib.import_module('hbounds.core.errors').InputError

def make(features, classes):
    return torch.nn.Linear(features, classes)
"""


def test_a_network_that_imports_a_moved_module_still_loads(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    network = {"net": {"kind": "module", "factory": "net.py:make"}}
    plan, tables = sweep(tmp_path, hypotheses=network, losses=["logistic"], training={"steps": 2})
    (cell_id,) = tables.cells.cell_id
    x = torch.rand(5, 2, dtype=torch.float64)
    scores = hb.load_model(plan.root, cell_id)(x)

    record = Record(plan.store.model(cell_id).path)
    values, arrays = record.read()
    factory = values["cell"]["hypothesis"]["set"]["factory"]
    factory["source"] = NET.replace("hbounds.core.errors", "hbounds.errors")
    record.write(values, arrays)
    assert torch.equal(hb.load_model(plan.root, cell_id)(x), scores)
