"""New rows mean what the training rows meant, through every way to predict."""

import io
import json
import re
import resource
import subprocess

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations
from sklearn.datasets import load_digits

import hbounds as hb
from hbounds.cli import main
from tests.sweeps import BIN, ROOT, environment, sweep

KINDS = np.array(["+", "-", "oak"])
PLACE = np.arange(90) % 3
CODES = {
    "floats": ["1.0", "2.0", "3.0"],
    "zeros": ["007", "012", "045"],
    "none": ["None", "mild", "severe"],
    "booleans": ["True", "False", ""],
    "words": ["1", "2", "more"],
}


def write_datasets(folder):
    """In each, the first feature tells the class, and the second is noise."""
    noise = np.random.default_rng(0).normal(size=90).round(2)
    datasets = {"digits": {"source": "digits"}}
    for name, codes in CODES.items():
        rows = pd.DataFrame({"code": np.take(codes, PLACE), "noise": noise, "kind": KINDS[PLACE]})
        rows.to_csv(folder / f"{name}.csv", index=False)
        datasets[name] = {"path": f"{name}.csv", "categorical": "code"}
    rows = pd.DataFrame({"mass": 1000.5 + 1500 * PLACE + noise, "noise": noise})
    rows["kind"] = KINDS[PLACE]
    rows.to_csv(folder / "plain.csv", index=False)
    rows.to_csv(folder / "european.csv", index=False, sep=";", decimal=",")
    rows[["mass", "kind"]].to_csv(folder / "single.csv", index=False)
    rows[["kind", "mass", "noise"]].to_csv(folder / "first.csv", index=False, header=False)
    datasets |= {name: {"path": f"{name}.csv"} for name in ("plain", "european", "single")}
    datasets["first"] = {"path": "first.csv", "label": 0}
    for base in (0, 1):
        lines = (f"{k} {base + k}:1 {base + 3}:{z}\n" for k, z in zip(PLACE, noise, strict=True))
        (folder / f"from{base}.svm").write_text("".join(lines))
        datasets[f"from{base}"] = {"path": f"from{base}.svm"}
    return datasets


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with each dataset's file and its export."""
    folder = tmp_path_factory.mktemp("predict")
    keys = {"losses": "logistic", "training": {"steps": 200}}
    plan, tables = sweep(folder, datasets=write_datasets(folder), **keys)
    assert tables.cells.clean_error.max() < 0.1
    for cell in tables.cells.itertuples():
        assert main(["export", str(plan.root), cell.cell_id, str(folder / cell.dataset)]) == 0
    return folder


@pytest.fixture
def predict(models, tmp_path, capsys):
    """The classes, or None if the rows are refused; and what was said."""

    def predict(model, text, *options):
        if text is not None:
            (tmp_path / "new").write_text(text)
        capsys.readouterr()
        status = main(["predict", str(models / model), str(tmp_path / "new"), *options])
        output, said = capsys.readouterr()
        assert (status, bool(output)) in ((0, True), (2, False))
        return output.splitlines()[1:] or None, said

    return predict


@pytest.mark.parametrize("name", [*CODES, "european"])
def test_every_way_to_predict_gives_the_true_classes(models, name, predict, capsys):
    text, truth = (models / f"{name}.csv").read_text(), KINDS[PLACE].tolist()
    assert predict(name, text)[0] == truth
    dialect = {"sep": ";", "decimal": ","} if name == "european" else {}
    rows = pd.read_csv(io.StringIO(text), **dialect).drop(columns="kind")
    assert hb.load_predictor(models / name).predict(rows).tolist() == truth

    model = mlflow.pyfunc.load_model(models / name)
    assert model.predict(rows).tolist() == truth
    records = json.dumps({"dataframe_records": json.loads(rows.to_json(orient="records"))})
    for kind, body in (("text/csv", rows.to_csv(index=False)), ("application/json", records)):
        answer = invocations(body, kind, model, model.metadata.get_input_schema())
        assert json.loads(answer.response) == {"predictions": truth}

    (recipe,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    recipe = recipe.replace("model/", f"{models / name}/")
    exec(recipe.replace("rows.csv", f"{models / name}.csv"), {})
    assert capsys.readouterr().out.strip() == str(truth)


def test_mlflows_digits_model_takes_rows_and_images(models):
    model, digits = mlflow.pyfunc.load_model(models / "digits"), load_digits(as_frame=True)
    for rows in (digits.data, digits.data.to_numpy(), digits.images, digits.frame.to_numpy()):
        assert (model.predict(rows).astype(int) == digits.target).mean() > 0.9
    with pytest.raises(hb.InputError, match="the pixels run from 0 to 1"):
        model.predict(digits.data / 16)


@pytest.mark.parametrize(
    ("model", "text", "classes", "said"),
    [
        ("european", "mass;noise\n1.000;0\n2.500;0\n4.000;0\n", "+ - oak", ""),
        ("european", "mass,noise\n1000.5,0.125\n4000,0\n", "+ oak", ""),
        ("plain", 'mass,noise\n"4,000",0\n', "oak", ""),
        ("plain", "mass;noise\n4.000,5;0\n", "oak", ""),
        (
            "plain",
            "mass,noise\n1000,0\n,\n\n4000,0\n",
            "+ - oak",
            "every feature is missing in 1 row",
        ),
        ("plain", ",\n1000,\n4000,0\n4000,1\n", "- + oak oak", "no header"),
        ("plain", "Trees\n\nmass,noise\n1000,0\n4000,0\n", "+ oak", "skipped 1 line above"),
        ("plain", '"mass" "noise"\n"1" 1000 0\n"2" 4000 0\n', "+ oak", ""),
        ("plain", '{"mass": 1000, "noise": 0}\n{}\n{"mass": 4000}\n', "+ - oak", ""),
        ("single", 'mass\n1000\n""\n4000\n\n', "+ - oak", ""),
        ("first", "1000,0\n4000,0\n", "+ oak", ""),
        ("first", "oak,1000,0\n?,4000,0\n", "+ oak", ""),
        ("first", "1000,0,\n4000,0,\n", "+ oak", ""),
        ("plain", "1000,\n4000,\n", "+ oak", ""),
        ("booleans", "code,noise\n1,0\n0,0\n,0\n", "+ - oak", ""),
        ("from0", "0 1:1\n0 2:1 4:9\n", "1 2", "features past 3"),
        ("from1", "0 1:1\n0 2:1\n", "0 1", ""),
    ],
)
def test_each_row_gets_its_class(predict, model, text, classes, said):
    found = predict(model, text)
    assert found[0] == classes.split() and said in found[1]


@pytest.mark.parametrize(
    ("model", "text", "said"),
    [
        ("first", "1000,0,7\n4000,0,8\n", "the columns may be shifted"),
        ("plain", "0,1000,0.5\n1,4000,0.5\n", "the columns may be shifted"),
        ("plain", "mass,noise\n1000,0,7\n4000,0,8\n", "the columns may be shifted"),
        ("plain", "mass;noise\n4,000;0\n", "--decimal"),
        ("plain", "mass;noise\n4.000;0\n", "--decimal"),
        ("european", 'mass,noise\n"4,000",0\n', "--decimal"),
        ("european", "mass,noise\n4.000,0\n", "--decimal"),
        ("none", "code,noise\nlow,0\nhigh,0\n", "column 'code' holds 'low', 'high', and none of"),
        ("first", "oak,1000,\noak,4000,\n", "values may be"),
        ("plain", 'mass,noise\n1.125,0\n"1,5",0\n', "but '1,5' is not"),
        ("plain", '{"weight": 1000, "noise": 0}\n', "no line has the key 'mass'"),
        ("single", "mass\n1000\n\n4000\n", "line 3 is blank"),
        ("from1", "0 0:1\n0 1:1\n", "counts from 1"),
    ],
)
def test_rows_that_may_mean_something_else_are_refused(predict, model, text, said):
    found = predict(model, text)
    assert found[0] is None and said in found[1]


def test_options_settle_an_encoding_a_decimal_mark_and_a_sheet(predict, tmp_path):
    (tmp_path / "new").write_text("mass,noise\n4000,0\n", "utf-16")
    assert predict("plain", None, "--encoding", "utf-16")[0] == ["oak"]
    assert predict("plain", "mass;noise\n4,000;0\n", "--decimal", ".")[0] == ["oak"]
    with pd.ExcelWriter(tmp_path / "new.xlsx") as book:
        pd.DataFrame({"mass": [4000.125] * 3, "noise": 0}).to_excel(book, sheet_name="old")
        pd.DataFrame({"mass": [1.125], "noise": 0}).to_excel(book, sheet_name="recent")
    (tmp_path / "new.xlsx").replace(tmp_path / "new")
    assert "name one with --sheet" in predict("european", None)[1]
    assert predict("european", None, "--sheet", "recent")[0] == ["+"]


@pytest.mark.parametrize("form", ["to_csv", "to_parquet", "to_json"])
def test_batches_are_one_input(predict, tmp_path, monkeypatch, form):
    for reader in ("layout", "arrow", "table"):
        monkeypatch.setattr(f"hbounds.data.readers.{reader}.BATCH_CELLS", 4)
    monkeypatch.setattr("hbounds.data.readers.json_lines._BATCH_ROWS", 2)
    rows = pd.DataFrame({"code": ["new"] * 6 + ["mild", "severe"] * 2, "noise": 0.0})
    lines = {"orient": "records", "lines": True} if form == "to_json" else {}
    getattr(rows, form)(tmp_path / "new", index=False, **lines)
    classes, said = predict("none", None)
    assert classes[6:] == ["-", "oak"] * 2 and "unseen category in 6 rows" in said
    with_late_text = rows.assign(noise=["0"] * 9 + ["loud"])
    getattr(with_late_text, form)(tmp_path / "new", index=False, **lines)
    assert predict("none", None)[0] is None


def test_each_shard_and_line_has_its_own_names(models, predict, tmp_path):
    late_key = '{"noise": 0}\n' * 2000 + '{"other": 1, "mass": 4000}\n'
    assert predict("plain", late_key)[0] == ["-"] * 2000 + ["oak"]
    (tmp_path / "new").unlink()
    (tmp_path / "new").mkdir()
    pd.DataFrame({"mass": [1000], "noise": 0}).to_parquet(tmp_path / "new/0.parquet")
    pd.DataFrame({"noise": 0, "other": 1, "mass": [4000]}).to_parquet(tmp_path / "new/1.parquet")
    assert predict("plain", None)[0] == ["+", "oak"]


def test_a_number_in_doubt_is_refused_in_any_batch(predict, monkeypatch):
    monkeypatch.setattr("hbounds.data.readers.layout.BATCH_CELLS", 4)
    assert "line 7: '4,000'" in predict("plain", "mass;noise\n" + "1;0\n" * 5 + "4,000;0\n")[1]


def test_a_full_disk_is_a_failure_even_without_a_buffer(models, tmp_path):
    def full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with (tmp_path / "classes.csv").open("w") as output:
        done = subprocess.run(
            [BIN / "hbounds", "predict", models / "plain", models / "plain.csv", "--scores"],
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment(PYTHONUNBUFFERED="1", PYTHONDONTWRITEBYTECODE="1"),
            preexec_fn=full,
        )
    assert done.returncode == 3 and b"error: [Errno 27]" in done.stderr
