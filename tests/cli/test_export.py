"""Taking a model away: `predict`, `export` and a predictor."""

import io
import json
import pickle
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from safetensors.numpy import load_file

import hbounds as hb
from hbounds.cli import main
from tests.sweeps import ROOT, command, sweep

NETWORK = """
from torch import nn

def make(features, classes):
    return nn.Sequential(
        nn.Linear(features, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, classes)
    )
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Far from unit scale, with a gap, a category, a dropped column and the label first."""
    folder, random = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    kind = np.arange(120) % 3
    rows = pd.DataFrame({"kind": np.array(["ash", "élm", "oak"])[kind], "id": range(120)})
    rows["height"] = (1000 + 50 * kind + random.normal(0, 8, 120)).round(2)
    rows["girth"] = np.where(rows.id == 7, np.nan, random.integers(20, 90, 120))
    rows["soil"] = random.choice(["clay", "sand"], 120)
    rows.to_csv(folder / "trees.csv", index=False)
    (folder / "net.py").write_text(NETWORK)
    plan, tables = sweep(
        folder,
        datasets={"trees": {"path": "trees.csv", "label": "kind", "drop": "id"}},
        hypotheses={
            "linear": {"kind": "linear", "W": 50},
            "relu": {"kind": "relu", "hidden": 8, "W": 20, "Lambda": 40},
            "module": {"kind": "module", "factory": "net.py:make"},
        },
        losses="logistic",
        training={"steps": 200},
    )
    return plan.root, dict(zip(tables.cells.kind, tables.cells.cell_id, strict=True)), rows


def predicted(capsys, *words):
    capsys.readouterr()
    assert main(["predict", *map(str, words)]) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def test_exports_stand_alone_and_the_manuals_script_needs_no_hbounds(trained, tmp_path, capsys):
    root, cells, rows = trained
    copy = shutil.copytree(root, tmp_path / "sweep")
    for kind, cell in cells.items():
        assert main(["export", str(copy), cell, str(tmp_path / kind)]) == 0
    shutil.rmtree(copy)
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    runs = (script.replace("model/", f"{kind}/") for kind in cells)
    alone = "import sys; sys.modules['hbounds'] = None\n" + "".join(runs)
    lines = command(sys.executable, "-W", "ignore", "-c", alone, cwd=tmp_path).splitlines()
    for (kind, cell), line in zip(cells.items(), lines, strict=True):
        found = predicted(capsys, tmp_path / kind, tmp_path / "rows.csv", "--scores")
        assert (found.prediction == rows.kind).mean() > 0.9
        assert line == str(found.prediction.tolist())
        predictor = pickle.loads(pickle.dumps(hb.load_predictor(root, cell)))
        np.testing.assert_allclose(found.filter(like="score_"), predictor.decision_function(rows))
        assert predictor.predict(rows.to_dict("records")).tolist() == found.prediction.tolist()
    weights = load_file(tmp_path / "linear/weights.safetensors")
    assert sorted(array.shape for array in weights.values()) == [(3,), (3, 4)]


@pytest.mark.parametrize(
    "save",
    [
        lambda rows, path: rows.iloc[:, :1:-1].to_csv(path, index=False, encoding="utf-8-sig"),
        lambda rows, path: rows.to_csv(path, sep=";", decimal=",", lineterminator="\r\n"),
        lambda rows, path: rows.iloc[:, 2:].to_csv(path, index=False, header=False),
    ],
)
def test_rows_as_they_are_saved_give_the_same_scores(trained, tmp_path, capsys, save):
    root, cells, rows = trained
    for part in (rows, rows[:1]):
        save(part, tmp_path / "new.csv")
        found = predicted(capsys, root, cells["linear"], tmp_path / "new.csv", "--scores")
        expected = hb.load_predictor(root, cells["linear"]).scores(part)
        np.testing.assert_allclose(found.filter(like="score_"), expected)


def test_bad_input_names_its_cause_and_loses_nothing(trained, tmp_path, capsys):
    root, cells, rows = trained
    rows.drop(columns="girth").to_csv(tmp_path / "short.csv", index=False)
    for words, message in [
        (["predict", root, cells["relu"], tmp_path / "short.csv"], "lack the column 'girth'"),
        (["predict", root, tmp_path / "short.csv"], "a sweep's folder and a cell's id"),
        (["export", root, cells["relu"], tmp_path], "is in use"),
    ]:
        assert main(list(map(str, words))) == 2 and message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["short.csv"]


NETWORKS = """
import torch
from torch import nn

class Odd(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.first = nn.Linear(features, 4)
        self.twice = nn.Sequential(shared := nn.Linear(4, 4), nn.ReLU(), shared)
        self.last = nn.Linear(4, classes)
        self.centre = torch.full((features,), 0.5)

    def forward(self, x):
        return self.last(self.twice(self.first(x.view(len(x), -1) - self.centre)))

class Random(Odd):
    def __init__(self, features, classes):
        super().__init__(features, classes)
        self.centre = torch.rand(features)

def odd(features, classes):
    return Odd(features, classes)

def random(features, classes):
    return Random(features, classes)
"""


@pytest.mark.parametrize("factory", ["odd", "random"])
def test_an_export_takes_any_batch_and_its_weights_load_into_the_factory(tmp_path, factory):
    (tmp_path / "net.py").write_text(NETWORKS)
    own = {"kind": "module", "factory": f"net.py:{factory}"}
    keys = {"datasets": {"iris": {"source": "iris", "scale": "unit"}}, "losses": "logistic"}
    plan, tables = sweep(tmp_path, hypotheses={"net": own}, **keys)
    (cell,) = tables.cells.cell_id
    folder = tmp_path / "model"
    assert main(["export", str(plan.root), cell, str(folder)]) == 0
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1
    x, model = hb.load_data(plan.root, cell).test_x, hb.load_model(plan.root, cell)
    program = torch.export.load(folder / "network.pt2").module()
    for count in (1, 2, 4, 40):
        torch.testing.assert_close(program(x[:count]), model(x[:count]))

    given = own | {"weights": "model/weights.safetensors", "train": False}
    plan, tables = sweep(tmp_path, hypotheses={"net": given}, seeds=7, **keys)
    again = hb.load_model(plan.root, tables.cells.cell_id.item())
    torch.testing.assert_close(again(x), model(x), atol=1e-5, rtol=1e-5)
    if factory == "odd":
        network = runpy.run_path(str(tmp_path / "net.py"))["odd"](4, 3).double()
        network.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
        torch.testing.assert_close(network(x), model(x))


def test_a_candidate_that_select_rejected_is_named_as_one(tmp_path, capsys):
    sets = {"lin": {"kind": "linear", "W": [0.001, 30]}}
    plan, tables = sweep(tmp_path, hypotheses=sets, select="W", losses="logistic")
    assert sorted(tables.cells.selected) == [False, True]
    for cell in tables.cells.itertuples():
        assert main(["export", str(plan.root), cell.cell_id, str(tmp_path / cell.cell_id)]) == 0
        said = capsys.readouterr().err
        assert (f"`select` rejected in favour of {cell.chosen}" in said) != cell.selected


def test_a_refit_reaches_the_minimizer_on_all_rows(tmp_path, capsys):
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    x, y = (part[50:] for part in load_iris(return_X_y=True))
    np.savetxt(tmp_path / "two.csv", np.c_[x[:, :2], y], "%g", ",")
    options = {"losses": "logistic", "training": {"steps": 600}}
    plan, tables = sweep(tmp_path, datasets={"two": {"path": "two.csv"}}, **options)
    (cell,) = tables.cells.cell_id
    assert main(["export", str(plan.root), cell, str(tmp_path / "all"), "--refit"]) == 0
    assert "all 100 rows" in capsys.readouterr().out
    best = LogisticRegression(C=1e9, tol=1e-9).fit(x[:, :2], y).decision_function(x[:, :2])
    refitted = hb.load_predictor(tmp_path / "all").decision_function(x[:, :2])
    before = hb.load_predictor(plan.root, cell).decision_function(x[:, :2])
    assert abs(refitted - best).max() < 0.05 < abs(before - best).max()


def test_image_files_and_arrays_get_the_same_classes(tmp_path, capsys):
    random, pictures = np.random.default_rng(0), []
    for number in range(30):
        pixels = random.integers(0, 100, (4, 5, 3), dtype=np.uint8)
        pixels[..., number // 15] += 150
        (folder := tmp_path / "images" / ["a red", "b green"][number // 15]).mkdir(
            0o777, True, True
        )
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
        pictures.append(pixels)
    plan, tables = sweep(tmp_path, datasets={"i": {"path": "images"}}, losses="logistic")
    assert main(["export", str(plan.root), tables.cells.cell_id[0], str(tmp_path / "model")]) == 0
    found = predicted(capsys, tmp_path / "model", tmp_path / "images", "--scores")
    assert found.prediction.tolist() == [name.split("/")[-2] for name in found.file]
    (tmp_path / "images/notes.txt").write_text("mine")
    shutil.copy(tmp_path / "images/a red/00.png", tmp_path / "images/no suffix")
    more = predicted(capsys, tmp_path / "model", tmp_path / "images")
    assert more.prediction.tolist() == [*found.prediction, "a red"]
    (tmp_path / "images/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "images")]) == 2
    assert "phone.heic cannot be read as an image" in capsys.readouterr().err
    encoded = [Path(name).read_bytes() for name in found.file]
    pd.DataFrame({"image": encoded}).to_parquet(tmp_path / "images.parquet")
    stored = predicted(capsys, tmp_path / "model", tmp_path / "images.parquet")
    assert stored.prediction.tolist() == found.prediction.tolist()
    predictor, last = hb.load_predictor(tmp_path / "model"), np.stack(pictures)
    for array in (last, [*map(Image.open, found.file)], torch.tensor(last).permute(0, 3, 1, 2)):
        np.testing.assert_allclose(predictor.scores(array), found.filter(like="score_"))
    assert json.loads((tmp_path / "model/preprocessing.json").read_text())["white"] == 255
