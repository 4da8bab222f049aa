"""Each seed trains on rows and labels of its own."""

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.config.file import read_config
from tests.sweeps import sweep, write_config

MIXTURE = {"source": "gaussian_mixture", "eval_size": 100}


def samples(folder, entry, **changes):
    plan, tables = sweep(folder, datasets={"d": entry}, losses="logistic", seeds=[0, 1], **changes)
    return [hb.load_data(plan.root, cell_id) for cell_id in tables.cells.cell_id], tables.cells


@pytest.mark.parametrize(
    "entry",
    [MIXTURE, {"source": "wine", "labels": "teacher"}, {"source": "wine", "label_noise": 0.2}],
)
def test_each_seed_has_its_own_rows_with_one_label_each(tmp_path, entry):
    (first, second), _ = samples(tmp_path, entry | {"train_size": 50})
    assert not torch.equal(first.train_x, second.train_x) and len(first.train_x) == 50
    assert (first.train_p.amax(-1) == 1).all() and first.test_p.amax(-1).min() < 0.9
    assert torch.equal(first.test_x, second.test_x)
    (exact, _), _ = samples(tmp_path, entry | {"train_size": 50, "train_labels": "exact"})
    assert torch.equal(exact.train_x, first.train_x) and exact.train_p.amax(-1).min() < 0.9


def test_labels_are_drawn_from_p_and_models_are_trained_on_them(tmp_path):
    entry = MIXTURE | {"train_size": 3000, "label_noise": 0.3}
    (drawn, other), cells = samples(tmp_path, entry)
    (exact, _), _ = samples(tmp_path, entry | {"train_labels": "exact"})
    chance = float((exact.train_p * drawn.train_p).sum(-1).mean())
    assert chance == pytest.approx(float(exact.train_p.square().sum(-1).mean()), abs=0.015)
    for data, cell in zip((drawn, other), cells.itertuples(), strict=True):
        scores = hb.load_model(tmp_path / "results/tiny", cell.cell_id)(data.train_x).detach()
        risk = torch.nn.functional.cross_entropy(scores, data.train_p)
        assert cell.training_risk == pytest.approx(float(risk), rel=1e-5)


def test_the_model_of_one_seed_does_not_depend_on_the_other_seeds(tmp_path):
    grid = {"datasets": {"d": MIXTURE | {"train_size": 37}}, "gamma": 0.05}
    grid["training"] = {"steps": 30, "dtype": "float64", "lr": [0.01, 0.1]}
    both = sweep(tmp_path, **grid, seeds=[3, 5])[1].cells.query("seed == 5")
    alone = sweep(tmp_path, **grid, seeds=5, name="alone")[1].cells
    np.testing.assert_allclose(both.training_risk, alone.training_risk, rtol=1e-9)


def test_a_larger_size_adds_cells_and_changes_none(tmp_path):
    def ids(*sizes):
        path = write_config(tmp_path, datasets={"d": MIXTURE | {"train_size": list(sizes)}})
        return set(read_config(path).cells)

    assert ids(30, 100) < ids(30, 100, 9000)
    (small, _, large, _), _ = samples(tmp_path, MIXTURE | {"train_size": [30, 4500]})
    assert torch.equal(small.train_x, large.train_x[:30]) and len(large.train_x) == 4500
    assert torch.equal(small.train_p, large.train_p[:30])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (MIXTURE | {"spread": [1, 2]}, "spread: it has 2 values; give one for each of 3"),
        (MIXTURE | {"spread": [1, 0, 1]}, r"spread\[1\]: 0 is out of range"),
        ({"source": "rings", "spread": 2}, "no effect on rings"),
        (MIXTURE | {"train_labels": "draw"}, "train_labels: .*did you mean 'drawn'"),
        (MIXTURE | {"train_size": 10**9}, "past the limit.*lower `train_size`"),
    ],
)
def test_bad_keys_are_refused(tmp_path, entry, message):
    with pytest.raises(hb.InputError, match=message):
        sweep(tmp_path, datasets={"d": entry})
