"""A user's own imported files are frozen with the code, and are part of its id."""

import sys

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.losses.spec import LossSpec
from tests.sweeps import sweep

BODY = "    return {} * (h.logsumexp(1) - h.gather(1, y[:, None])[:, 0])\n"
STYLES = {
    "top": ("import helper\ndef f(h, y):\n" + BODY.format("helper.K"), "helper.py"),
    "lazy": ("def f(h, y):\n    from helper import K\n" + BODY.format("K"), "helper.py"),
    "package": ("from pack import outer\ndef f(h, y):\n" + BODY.format("outer.K"), "pack/inner.py"),
    "namespace": ("import loose.inner as m\ndef f(h, y):\n" + BODY.format("m.K"), "loose/inner.py"),
    "by name": (
        "import importlib\ndef f(h, y):\n" + BODY.format("importlib.import_module('helper').K"),
        "helper.py",
    ),
    "sys.path": (
        "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"
        "import far\ndef f(h, y):\n" + BODY.format("far.K"),
        "lib/far.py",
    ),
}


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def project(folder, style, helper):
    source, path = STYLES[style]
    files = {"mine.py": source, "pack/__init__.py": "", "pack/outer.py": "from .inner import K"}
    for name, text in (files | {path: helper}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return LossSpec.parse(f"{folder}/mine.py:f")


def value(spec):
    return float(spec.build()(torch.zeros(1, 2), torch.zeros(1)) / np.log(2))


@pytest.mark.parametrize("style", STYLES)
def test_an_edit_makes_another_loss_and_reaches_no_frozen_one(tmp_path, style):
    first, commented, edited = (
        project(tmp_path, style, helper) for helper in ("K = 2", "K = 2  # why", "K = 3")
    )
    assert first.identity() == commented.identity() != edited.identity()
    assert [value(spec) for spec in (first, edited, first)] == pytest.approx([2, 3, 2])


def test_two_copies_of_a_file_with_different_helpers_are_two_losses(tmp_path):
    for name, helper in (("a", "K = 1"), ("b", "K = 5")):
        project(tmp_path / name, "top", helper)
    cells = sweep(tmp_path, losses=["a/mine.py:f", "b/mine.py:f"])[1].cells
    assert cells.surrogate_risk_hi[1] == pytest.approx(5 * cells.surrogate_risk_hi[0], rel=0.02)
    assert "helper" not in sys.modules


def test_a_seed_added_after_an_edit_mixes_no_versions(tmp_path):
    project(tmp_path, "top", "K = 1")
    before = sweep(tmp_path, losses="mine.py:f")[1].cells
    project(tmp_path, "top", "K = 5")
    after = sweep(tmp_path, losses="mine.py:f", seeds=[0, 1])[1].cells
    assert before.cell_id[0] not in set(after.cell_id)
    assert (after.surrogate_risk_hi > 4 * before.surrogate_risk_hi[0]).all()


def test_installed_packages_and_unrelated_functions_stay_out_of_the_id(tmp_path):
    (tmp_path / "helper.py").write_text("")
    (tmp_path / "yaml.py").write_text("raise SystemExit")  # an installed package wins
    (tmp_path / "mine.py").write_text(
        "import json, yaml, torch.nn\ndef g():\n    import helper\ndef f(h, y):\n" + BODY.format(1)
    )
    spec = LossSpec.parse(f"{tmp_path}/mine.py:f")
    assert spec.code.imports == () and value(spec) == pytest.approx(1)


def test_a_file_of_weights_that_the_code_names_is_part_of_the_id(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy, pathlib\nK = float(numpy.load(pathlib.Path(__file__).parent / 'k.npy'))\n"
        "def f(h, y):\n" + BODY.format("K")
    )
    found = {}
    for k in (2, 3):
        np.save(tmp_path / "k.npy", k)
        spec = LossSpec.parse(f"{tmp_path}/mine.py:f")
        found[repr(spec.identity())] = value(spec)
    assert list(found.values()) == pytest.approx([2, 3])


def test_a_helper_with_a_syntax_error_is_named(tmp_path):
    with pytest.raises(hb.InputError, match=r"helper\.py: is not valid Python"):
        project(tmp_path, "top", "K = ")
