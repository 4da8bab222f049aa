"""Starting from trained weights: a new head, a factory that loads its own, and installed code."""

import pytest
import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import nn

import hbounds as hb
from hbounds.core.usercode.source import UserCode
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import sweep, write_config

NETS = """
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

CACHE = Path(__file__).parent / ".cache"

def fresh(features, classes):
    return nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, classes))

def with_body(state, features, classes):
    network = fresh(features, classes)
    network[0].load_state_dict({"weight": state["0.weight"], "bias": state["0.bias"]})
    return network

def from_safetensors(features, classes):
    return with_body(load_file(next(CACHE.glob("*.safe*"))), features, classes)

def from_torch(features, classes):
    return with_body(torch.load(next(CACHE.glob("*.bin"))), features, classes)

def frozen(features, classes):
    network = from_torch(features, classes)
    network[0].requires_grad_(False)
    return network

def with_layer_norm(features, classes, width=32):
    layers = [nn.Linear(features, width), nn.LayerNorm(width), nn.Linear(width, classes)]
    return nn.Sequential(*layers)

def large_with_layer_norm(features, classes):
    return with_layer_norm(features, classes, width=14_000)

def seeded(features, classes):
    torch.manual_seed(0)
    return fresh(features, classes)
"""
DIGITS = {"digits": {"source": "digits", "scale": "unit"}}


@pytest.fixture
def trained(tmp_path):
    """The weights of a network that has learnt the digits' remainders by 5."""
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x.float() / 16), y % 5).backward()
        optimizer.step()
    (tmp_path / ".cache").mkdir()
    save_file(network.state_dict(), tmp_path / ".cache/net.safetensors")
    torch.save(network.state_dict(), tmp_path / ".cache/net.bin")
    (tmp_path / "nets.py").write_text(NETS)
    return network.state_dict()


def module(factory, **keys):
    return {"kind": "module", "factory": f"nets.py:{factory}", **keys}


def test_a_skipped_head_is_fresh_and_the_rest_is_the_files(tmp_path, trained):
    net = module("fresh", weights=".cache/net.safetensors", weights_skip=[2])
    plan, tables = sweep(
        tmp_path,
        datasets=DIGITS,
        hypotheses={"net": net},
        losses="logistic",
        training={"steps": 2, "lr": 1e-9},
        seeds=[0, 1],
    )
    states = [hb.load_model(plan.root, one).state_dict() for one in tables.cells.cell_id]
    (body, _, head, _), (_, _, other_head, _) = (state.values() for state in states)
    torch.testing.assert_close(body.float(), trained["0.weight"])
    assert head.shape == (10, 32) and not torch.allclose(head, other_head)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "list its layer in `weights_skip`"),
        ({"weights_skip": ["2", "fc"]}, "weights_skip: unknown layer 'fc'"),
        ({"weights_skip": "2.weight"}, "another shape for 2.bias"),
        ({"weights_skip": "2", "train": False}, "random weights"),
        ({"weights_skip": "2", "weights": None}, "`weights_skip` needs `weights`"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(tmp_path, trained, keys, message):
    net = module("fresh", **{"weights": ".cache/net.safetensors"} | keys)
    with pytest.raises(hb.InputError, match=message):
        make_plan(write_config(tmp_path, datasets=DIGITS, hypotheses={"net": net}))


def test_only_a_factory_that_loads_what_it_trains_gets_the_rate_of_fine_tuning(tmp_path, trained):
    rates = {"from_safetensors": 5e-4, "from_torch": 5e-4, "frozen": 0.01, "seeded": 0.01}
    grid = {"datasets": DIGITS, "losses": "max/hinge"}  # whose scale of 1 leaves the rate as it is
    plan, tables = sweep(tmp_path, hypotheses={name: module(name) for name in rates}, **grid)
    assert tables.cells.set_index("hypothesis").lr.to_dict() == pytest.approx(rates)
    said = (plan.root / "tables/findings.txt").read_text()
    assert [name for name in rates if f"The factory of {name} " in said] == list(rates)[:2]

    sets = {"from_torch": module("from_torch")}
    plan, tables = sweep(tmp_path, hypotheses=sets, training={"steps": 5, "lr": 0.003}, **grid)
    assert tables.cells.lr.tolist() == [0.003]
    assert "fine-tuning" not in (plan.root / "tables/findings.txt").read_text()


def test_only_a_large_trained_network_with_layer_norm_gets_a_transformers_rate(tmp_path, trained):
    for name, width in {"small": 32, "large": 14_000}.items():
        network = nn.Sequential(nn.Linear(64, width), nn.LayerNorm(width), nn.Linear(width, 10))
        save_file(network.state_dict(), tmp_path / f"{name}.safetensors")
    sets = {
        "small": module("with_layer_norm", weights="small.safetensors"),
        "large": module("large_with_layer_norm", weights="large.safetensors"),
        "fresh": module("large_with_layer_norm"),
    }
    grid = {"datasets": DIGITS, "losses": "max/hinge", "evaluation": {"best_in_class": False}}
    _, tables = sweep(tmp_path, hypotheses=sets, training={"steps": 2}, **grid)
    rates = tables.cells.set_index("hypothesis").lr.to_dict()
    assert rates == pytest.approx({"small": 5e-4, "large": 1e-5, "fresh": 0.01})


def test_a_package_with_a_record_on_the_python_path_is_not_frozen(tmp_path, monkeypatch):
    target = tmp_path / "target"
    files = {
        "installed/__init__.py": "",
        "installed-1.0.dist-info/METADATA": "Name: installed\nVersion: 1.0\n",
        "installed-1.0.dist-info/RECORD": "installed/__init__.py,,\n../../bin/installed,,\n",
        "in_development/__init__.py": "",
        "in_development.egg-info/PKG-INFO": "Name: in_development\nVersion: 1.0\n",
        "in_development.egg-info/SOURCES.txt": "in_development/__init__.py\n",
        "beside.py": "",
    }
    for name, text in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(target))
    monkeypatch.setattr("sys.path", ["", str(target)])
    source = "import installed, in_development, beside\ndef f(): ..."
    frozen = UserCode.of(tmp_path / "net.py", "f", source).imports
    assert [name for name, _, _ in frozen] == ["beside", "in_development"]
