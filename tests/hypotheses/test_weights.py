"""Given weights, and networks whose gradients mislead."""

import hashlib
from argparse import Namespace
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

import hbounds as hb
from hbounds.core.errors import InputError
from hbounds.core.usercode.source import LiveCode
from hbounds.hypotheses.network_trial import try_network
from hbounds.hypotheses.sets import Module
from hbounds.hypotheses.weights import load_weights
from hbounds.pipeline.planning.planner import make_plan
from tests.models import normal
from tests.sweeps import sweep, write_config

FACTORY = "from torch import nn\ndef make(d, c):\n    return nn.Sequential(nn.Linear(d, c))\n"
ROWS = "".join(f"{i / 10},{'low' if i < 5 else 'up'}\n" for i in range(10))


def grid(folder, threshold, file="w.pt", **keys):
    """A threshold on x = 0, 0.1, …, 0.9, whose label changes between 0.4 and 0.5."""
    state = {"0.weight": torch.tensor([[0.0], [1]]), "0.bias": torch.tensor([threshold, 0])}
    (torch.save if file == "w.pt" else save_file)(state, folder / file)
    (folder / "net.py").write_text(FACTORY)
    (folder / "d.csv").write_text("x,label\n" + ROWS)
    data = {"path": "d.csv", "test_path": "d.csv", "label": "label", "scale": "none"}
    given = {"kind": "module", "factory": "net.py:make", "weights": file} | keys
    return {"datasets": {"d": data}, "hypotheses": {"mine": given}, "losses": ["logistic"]}


@pytest.mark.parametrize("file", ["w.pt", "w.safetensors"])
def test_given_weights_are_judged_as_they_are(tmp_path, file):
    cells = sweep(tmp_path, gamma=[0, 0.1], **grid(tmp_path, 0.65, file, train=False))[1].cells
    assert cells.target_risk_lo.tolist() == pytest.approx([0.2, 0.3])
    assert cells.steps.tolist() == [0, 0]


def test_weights_are_a_start_for_fine_tuning_and_part_of_the_id(tmp_path):
    training = {"steps": 1, "lr": 1e-6}
    first, second = (
        sweep(tmp_path, training=training, **grid(tmp_path, threshold))[1].cells.iloc[0]
        for threshold in (0.65, 0.45)
    )
    assert (first.clean_error, second.clean_error) == pytest.approx((0.2, 0))
    assert first.cell_id != second.cell_id


def test_a_mismatch_names_the_keys_before_any_training(tmp_path):
    config = write_config(tmp_path, **grid(tmp_path, 0.5))
    torch.save({"0.weight": torch.zeros(3, 1), "head.bias": torch.zeros(2)}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"lacks 0.bias.*no head.bias.*0.weight \(\[3, 1\]"):
        make_plan(config)


def test_a_whole_pickled_network_is_not_loaded(tmp_path):
    torch.save(nn.Linear(1, 2), path := tmp_path / "w.pt")
    with pytest.raises(InputError, match="more than tensors"):
        load_weights(nn.Linear(1, 2), (str(path), hashlib.sha256(path.read_bytes()).hexdigest()))


class Rounded(nn.Module):
    def forward(self, x):
        return (64 * x).round() / 64


@pytest.mark.parametrize("first", [Rounded(), nn.Tanh()], ids=["rounded", "smooth"])
def test_a_network_that_rounds_its_input_is_attacked_all_the_same_and_flagged(first):
    torch.manual_seed(0)
    network, x = nn.Sequential(first, nn.Linear(2, 3, bias=False)), normal(200, 2).float()
    y = network(x).argmax(1)
    moves = torch.cartesian_prod(*[torch.linspace(-0.2, 0.2, 21)] * 2)
    by_grid = (network(x[:, None] + moves).argmax(-1) != y[:, None]).any(1).double().mean()
    row = hb.evaluate(network, x, y, gamma=0.2)
    assert by_grid > 0.15 and row["target_risk_lo"] == pytest.approx(by_grid.item(), abs=0.006)
    assert row["masked_gradients"] == isinstance(first, Rounded)


def loaded(folder, content, key=None):
    torch.save(content, path := folder / "w.pt")
    network = nn.Linear(1, 2)
    load_weights(network, (str(path), hashlib.sha256(path.read_bytes()).hexdigest()), key)
    return network.bias.tolist()


def weights(bias, prefix=""):
    return {f"{prefix}weight": torch.ones(2, 1), f"{prefix}bias": torch.tensor([bias, 0.0])}


@pytest.mark.parametrize(
    "content",
    [
        {
            "state_dict": weights(7, "model."),
            "epoch": 3,
            "hyper_parameters": defaultdict(list, a=1),
        },
        weights(7, "_orig_mod.module."),
        {"model": weights(7), "args": Namespace(lr=0.1, out=Path("runs"))},
        {"net": weights(7), "best": np.float64(0.9), "seen": np.arange(3), "loss": torch.ones(())},
        {"classifier": weights(7), "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 1)}}}},
    ],
)
def test_ordinary_checkpoints_load(tmp_path, content):
    assert loaded(tmp_path, content) == [7, 0]


def test_nothing_in_a_checkpoint_runs(tmp_path):
    class Writes:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), 0)

    assert loaded(tmp_path, {"model": weights(7), "extra": Writes()}) == [7, 0]
    assert not (tmp_path / "ran.npy").exists()


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"state_dict": weights(1), "state_dict_ema": weights(7)}, "state_dict_ema"),
        ({"state_dict": weights(1, "model.") | weights(7, "ema.")}, "state_dict.ema"),
        (weights(7, "head.") | {"body.scale": torch.ones(1)}, "head"),
    ],
)
def test_where_it_is_in_doubt_which_weights_are_meant_a_key_must_say(tmp_path, content, key):
    with pytest.raises(InputError, match=f"'{key}'.*weights_key"):
        loaded(tmp_path, content)
    assert loaded(tmp_path, content, key) == [7, 0]


def test_given_weights_are_not_judged_on_rescaled_inputs_unasked(tmp_path):
    keys = grid(tmp_path, 0.45, train=False)
    del keys["datasets"]["d"]["scale"]
    with pytest.raises(InputError, match="`scale: none`"):
        make_plan(write_config(tmp_path, **keys))


def test_numbered_folders_need_their_order_beside_given_weights(tmp_path):
    keys, names = grid(tmp_path, 0, train=False), sorted(map(str, range(11)))
    for place, name in enumerate(names):
        (folder := tmp_path / "d" / name).mkdir(parents=True)
        for value in (200, 210, 220):
            Image.fromarray(value * np.eye(11, dtype=np.uint8)[[place]]).save(
                folder / f"{value}.png"
            )
    torch.save({"0.weight": torch.eye(11), "0.bias": torch.zeros(11)}, tmp_path / "w.pt")
    with pytest.raises(InputError, match="class_order"):
        make_plan(write_config(tmp_path, **keys | {"datasets": {"d": {"path": "d"}}}))
    datasets = {order: {"path": "d", "class_order": order} for order in ("number", "text")}
    cells = sweep(tmp_path, **keys | {"datasets": datasets})[1].cells
    assert cells.clean_error[0] > 0.7 and cells.clean_error[1] == 0


class Pair(nn.Linear):
    def forward(self, x):
        return super().forward(x), x


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Sequential(nn.Linear(2, 3), nn.Softmax(1)), "remove its last softmax"),
        (Pair(2, 3), "return only the scores"),
    ],
)
def test_a_network_must_return_its_scores(tmp_path, network, message):
    with pytest.raises(InputError, match=message):
        hb.evaluate(network, normal(9, 2), torch.arange(9) % 3)
    with pytest.raises(InputError, match=message):
        try_network(Module(LiveCode(lambda d, c: network)), 2, 3, None)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "change", [nn.utils.weight_norm, partial(prune.l1_unstructured, amount=0.5)]
)
def test_a_pruned_or_normalized_network_is_judged_as_it_computes(change):
    network, x = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)), normal(30, 4).float()
    change(network[0], "weight")
    scores, y = network(x), torch.arange(30) % 3
    expected = nn.functional.cross_entropy(scores, y).item()
    assert hb.evaluate(network, x, y)["surrogate_risk_hi"] == pytest.approx(expected, rel=1e-5)


def test_each_channel_has_its_own_clip():
    """The margin is x₀ + x₁ − 1.5, at x = (1, 1); only the second channel can fall far enough."""
    network, x = nn.Sequential(nn.Flatten(), nn.Linear(2, 2)), torch.ones(1, 2, 1, 1)
    network[1].weight.data = torch.tensor([[1.0, 1], [0, 0]])
    network[1].bias.data = torch.tensor([0, 1.5])
    found = [hb.evaluate(network, x, [0], gamma=1, clip=([0.9, lo], 1)) for lo in (0.7, 0.5)]
    assert [row["target_risk_hi"] for row in found] == [0, 1]
