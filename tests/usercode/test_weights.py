"""Given weights, and networks whose gradients mislead."""

import hashlib

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hbounds as hb
from hbounds.errors import InputError
from hbounds.experiment.planner import make_plan
from hbounds.hypotheses.weights import load_weights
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
