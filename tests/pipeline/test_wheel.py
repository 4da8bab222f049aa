"""The tutorial, as a newcomer would follow it: installed from a wheel, away from the checkout."""

import json
import os
import re
import sys
import sysconfig
import venv
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import hbounds as hb
from tests.sweeps import ROOT, command

PAGE = (ROOT / "docs/tutorial.md").read_text()


def installed(folder):
    """The `bin` of a new environment that has the wheel."""
    build = ["-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    command(sys.executable, *build, cwd=folder)
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    install = ["install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    command(sys.executable, "-m", "pip", "--python", python, *install, cwd=folder)
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, are not.
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = command(python, "-c", "import hbounds; print(hbounds.__file__)", cwd=folder)
    assert Path(where.strip()).is_relative_to(site)
    return python.parent


def wine_predictions_by_cvxpy(work):
    """Those of the exact minimizer of the exported cell's risk on all rows, in that cell's set."""
    wine = pd.read_csv(work / "wine.csv")
    one_hot_labels = np.eye(3)[wine.pop("target")]
    scaling = json.loads((work / "model/preprocessing.json").read_text())
    x = (wine.to_numpy() - scaling["offset"]) / scaling["width"]
    largest_norm = hb.load_predictor(work / "model").cell.set.W

    weight = cp.Variable((3, x.shape[1]))
    bias = cp.Variable((1, 3))
    scores = x @ weight.T + np.ones((len(x), 1)) @ bias
    losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(scores, one_hot_labels), axis=1)
    balanced_risk = losses @ (one_hot_labels @ (1 / one_hot_labels.sum(0)))
    in_set = [cp.norm(weight, 1, axis=1) <= largest_norm]
    cp.Problem(cp.Minimize(balanced_risk), in_set).solve(cp.CLARABEL)
    return scores.value.argmax(1)


def test_the_tutorial_runs_from_a_wheel(tmp_path):
    path = f"{installed(tmp_path)}{os.pathsep}{os.environ['PATH']}"
    (work := tmp_path / "empty").mkdir()
    printed = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            status = int("# exits with 1" in text)
            printed += command("sh", "-ec", text, cwd=work, status=status, PATH=path)
        else:
            (work / text.split()[1]).write_text(text)

    first = hb.load_results(work / "results/first")
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for column, *stated in rows:
        for side, value in zip(("target", "surrogate"), stated, strict=True):
            found = first.cells[f"{side}_{column}_hi"].item()
            assert found == pytest.approx(float(value), abs=0.002), (side, column)
    bounds = first.bounds.set_index("theorem").loc[["Theorem 23", "Distribution bound"]]
    assert bounds.regret_bound_lo.tolist() == pytest.approx([0.53, 0.31], abs=0.01)
    ends = first.cells.filter(regex="population_target_estimation_error_(lo|hi)").iloc[0]
    assert ends.tolist() == pytest.approx([0.017, 0.027], abs=0.002)
    assert set(bounds.verdict) == {"holds"} and "κ = 2" in printed
    curve = pd.read_csv(work / "results/curve/figures/learning-curve-mixture-linear-0.csv")
    curve = curve.set_index(["line", "train_size"]).estimate
    lines = re.findall(r"^\| ([a-z' ]+) \| ([\d.]+) \| ([\d.]+) \|$", PAGE, re.MULTILINE)
    assert len(lines) == 3
    for line, *stated in lines:
        assert curve[line][[20, 1000]].tolist() == pytest.approx([*map(float, stated)], 0.1, 0.002)
    predictions = pd.read_csv(work / "classes.csv").prediction
    # Training stops a little short of the minimizer, which may move a row on a boundary.
    assert len(predictions) == 178 and (predictions != wine_predictions_by_cvxpy(work)).sum() <= 2
    assert "Which loss should I use?" in (work / "results/wine/report.html").read_text()
    mine = hb.load_results(work / "results/mine").bounds
    assert mine[mine.theorem == "Conjecture"].verdict.tolist() == ["holds"]

    command("hbounds", "init", cwd=work, PATH=path)
    assert "156 pending" in command("hbounds", "status", "config.yaml", cwd=work, PATH=path)
