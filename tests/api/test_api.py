import copy
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional

import hbounds as hb
from hbounds.cli import main
from tests.models import NORMS, normal
from tests.sweeps import LEAN, ROOT, TINY, sweep


def mae(scores, labels):
    """Named as a built-in loss, whose theorem it must not get."""
    return functional.cross_entropy(scores, labels, reduction="none")


def entropy(p):
    return torch.special.entr(p).sum(-1)


def test_check_returns_what_the_command_prints(capsys):
    assert (
        main(["check", "constrained/exp", "--classes", "3", "--bound", "sqrt(2*r)", "--json"]) == 1
    )
    printed = json.loads(capsys.readouterr().out)
    assert hb.check("constrained/exp", classes=3, bound="sqrt(2*r)") == printed
    assert hb.check(hb.loss("constrained/exp"), classes=3, bound="sqrt(2*r)") == printed


def test_a_plain_function_works_wherever_a_loss_does(capsys):
    scores, p = normal(20, 3), normal(20, 3, seed=1).softmax(-1)
    assert hb.loss(mae)(scores.expand(2, -1, -1), torch.zeros(2, 20)).shape == (2, 20)
    torch.testing.assert_close(
        hb.minimal_conditional_risk(mae, p)[1], entropy(p), atol=1e-6, rtol=0
    )
    own, known = hb.audit(scores, p, mae, minimal_risk=entropy), hb.audit(scores, p, "logistic")
    assert own["surrogate_regret_hi"] == pytest.approx(known["surrogate_regret_hi"])
    assert "MAE bound" not in [row["theorem"] for row in own["bounds"]]
    found = hb.check(mae, bound="sqrt(r)", minimal_risk=entropy)
    assert (found["verdict"], found["minimal_risk"]) == ("refuted", "supplied")
    exec(found["reproduce"], {"mae": mae, "entropy": entropy})
    t, r = map(float, capsys.readouterr().out.split())
    assert t > math.sqrt(r)


@pytest.mark.parametrize(("declares", "basis"), [((), "estimate"), (["non_negative"], "certified")])
def test_an_absurd_conjecture_is_violated_without_a_minimal_risk(declares, basis):
    scores, p = normal(50, 3), normal(50, 3, seed=1).softmax(-1)
    found = hb.audit(scores, p, mae, bound="r/1000", declares=declares)
    (row,) = (row for row in found["bounds"] if row["theorem"] == "Conjecture")
    assert (row["verdict"], row["basis"]) == ("violated", basis)
    assert math.isfinite(found["surrogate_regret_hi"]) == bool(declares)


@pytest.mark.parametrize(
    ("function", "claim"),
    [
        (lambda h, y: mae(h, y) - 0.5, "non_negative"),
        (lambda h, y: mae(h, y).sqrt(), "convex"),
        (lambda h, y: mae(h, y) * (1 + y), "order_preserving"),
        (lambda h, y: mae(-h, y), "order_preserving"),
    ],
)
def test_a_false_declaration_is_refused(function, claim):
    with pytest.raises(hb.InputError, match=f"is declared {claim}"):
        hb.audit(normal(4, 3), [0, 1, 2, 0], function, declares=claim)


def networks():
    torch.manual_seed(0)
    hooked = nn.Linear(2, 3)
    hooked.register_forward_hook(lambda module, x, scores: (9 * scores).sin())
    return {
        "linear": nn.Linear(2, 3),
        "relu": nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)),
        "tanh": nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)),
        "hooked": hooked,
    }


@pytest.mark.parametrize("name", networks())
@pytest.mark.parametrize("norm", NORMS)
def test_evaluate_contains_a_grid_over_the_ball_and_leaves_the_network_alone(name, norm):
    network, x = networks()[name], 2 * normal(40, 2).float()
    reference, before = copy.deepcopy(network).double().eval(), copy.deepcopy(network.state_dict())
    labels = reference(x.double()).argmax(1)
    found = hb.evaluate(network, x, labels, gamma=0.4, norm=norm)
    assert network.training and all(p.grad is None for p in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)

    axis = torch.linspace(-0.4, 0.4, 81, dtype=torch.float64)
    z = torch.cartesian_prod(axis, axis)
    z = z[torch.linalg.vector_norm(z, norm, dim=1) <= 0.4 + 1e-12]
    scores = reference((x[:, None] + z).flatten(0, 1)).unflatten(0, (40, -1)).detach()
    error = float((scores.argmax(-1) != labels[:, None]).any(1).double().mean())
    risk = float(hb.loss("logistic")(scores, labels[:, None].expand(-1, len(z))).amax(1).mean())
    assert found["clean_error"] == 0 and error - 0.11 <= found["target_risk_lo"]
    assert error <= found["target_risk_hi"] + 1e-12 and risk <= found["surrogate_risk_hi"] + 1e-12
    if name in ("linear", "relu"):
        assert found["target_risk_lo"] == found["target_risk_hi"] == pytest.approx(error, abs=0.03)
        assert found["kind"] == name and found["surrogate_risk_hi"] < 1.3 * risk
    else:
        assert (found["target_risk_hi"], found["surrogate_risk_hi"]) == (1, math.inf)


def test_evaluate_gives_a_sweeps_own_numbers(tmp_path):
    datasets = {"mix": TINY["datasets"]["mix"] | {"train_size": 50}}
    options = {"losses": ["max/rho", "constrained/exp"], "gamma": [0, 0.05]}
    plan, tables = sweep(tmp_path, datasets=datasets, **options)
    for row in tables.cells.to_dict("records"):
        stored, data = (
            hb.load_model(plan.root, row["cell_id"]),
            hb.load_data(plan.root, row["cell_id"]),
        )
        assert data.train_x.shape == (50, 2) and data.classes == ("0", "1", "2")
        network = nn.Linear(2, 3).double()
        network.load_state_dict(stored.state_dict())
        found = hb.evaluate(network, data.test_x, data.test_p, row["loss"], row["gamma"])
        verdicts = tables.bounds[tables.bounds.cell_id == row["cell_id"]].verdict.tolist()
        assert [bound["verdict"] for bound in found.pop("bounds")] == verdicts
        shared = {key: row[key] for key in found if key != "reason" and not pd.isna(row[key])}
        assert {key: found[key] for key in shared} == pytest.approx(shared, abs=1e-9)


def test_evaluate_takes_images_a_clip_and_a_plain_function():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))
    x, labels = np.random.default_rng(0).random((12, 1, 4, 4)), np.arange(12) % 3
    free, clipped = (hb.evaluate(network, x, labels, mae, "1/2", clip=c) for c in (None, (0, 1)))
    clean = float(mae(network(torch.tensor(x).float()), torch.tensor(labels)).mean().detach())
    assert clean < clipped["surrogate_risk_lo"] < free["surrogate_risk_lo"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": mae}, "not a torch.nn.Module"),
        ({"x": np.zeros((4, 5))}, "5 features"),
        ({"x": [[0, math.nan]] * 4}, "row 0 holds NaN"),
        ({"x": [["a", "b"]] * 4}, "not an array of numbers"),
        ({"labels": [0, 1, 2, 3]}, "not a class"),
        ({"labels": [0, 1]}, "4 rows"),
        ({"gamma": -1}, "gamma: -1 is negative"),
        ({"norm": 3}, "norm: 3"),
        ({"clip": (0.5, 1)}, "clip: x runs from"),
        ({"loss": 3}, "no loss"),
        ({"restart": 2}, "did you mean 'restarts'"),
        ({"network": nn.Sequential(nn.Linear(2, 3), nn.Softmax(0))}, "rest of its batch"),
    ],
)
def test_evaluate_refuses_bad_input_and_says_why(change, message):
    given = {"network": nn.Linear(2, 3), "x": normal(4, 2).sigmoid(), "labels": [0, 1, 2, 0]}
    with pytest.raises(hb.InputError, match=message):
        hb.evaluate(**given | change)


def test_run_takes_a_dictionary_with_functions_and_ranks_equal_losses_as_tied(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    conjectures = {"name": lambda h, y, k=1: k * mae(h, y), "k": [2, 3], "bound": "r/1000"}
    config = {
        "datasets": {"rings": {"source": "rings", "size": 500, "eval_size": 500}},
        "hypotheses": {"net": {"kind": "relu"}},
        "losses": [
            "logistic",
            {"name": mae, "minimal_risk": entropy, "bound": "sqrt(2*r)"},
            conjectures,
        ],
        "training": {"steps": 100},
        "evaluation": LEAN | {"calibrate": True},
    }
    tables = hb.run(config, cores=1)
    assert tables.keys() == hb.load_results("results/sweep").keys()
    assert tables.cells.lr.nunique() == 1
    assert tables.cells.minimal_risk.tolist() == ["certified", "supplied", "numerical", "numerical"]
    assert set(tables.tightness.query("loss == 'mae'").minimal_risk) == {"supplied"}
    assert set(tables.ranking.standing) == {"best", "tied"}
    assert "training luck" in (tmp_path / "results/sweep/tables/summary.txt").read_text()
    record = tables.theorems.query("theorem == 'Conjecture'")
    assert record[["losses", "holds", "violated", "estimated"]].to_numpy().tolist() == [
        ["mae", 1, 0, 0],
        ["<lambda>:k=2", 0, 1, 1],
        ["<lambda>:k=3", 0, 1, 1],
    ]
    with pytest.raises(hb.InputError, match="did you mean 'gamma'"):
        hb.run(config | {"gama": 1})


def test_the_examples_of_the_manual_run(tmp_path):
    from tests.sweeps import BIN, command

    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks))
    printed = command(BIN / "python", "page.py", cwd=tmp_path)
    promised = re.findall(r"^print\(.*\)  # (.+)$", "\n".join(blocks), re.MULTILINE)
    assert len(promised) >= 5 and set(promised) <= set(printed.splitlines())
