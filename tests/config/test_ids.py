"""Stored results are found by their ids, so an id must never move, and never ignore a key."""

from dataclasses import dataclass, replace

import pytest

from hbounds.config.grid import Config
from hbounds.config.parsing import parse_config
from hbounds.core.files import digest
from hbounds.core.settings import Stage, key, keys_of
from hbounds.core.validation import Count
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Module

FILES = {
    "rows.csv": "a,b,expert,label\n1,2,x,x\n3,4,y,y\n",
    "weights.pt": "only their bytes are read",
    "mine.py": "def f(scores, labels, t=1):\n    return 0\n\n\ndef least(p):\n    return 0\n",
}
BASE = {
    "datasets": {"d": {"source": "iris"}},
    "hypotheses": {"h": {"kind": "relu"}},
    "losses": "logistic",
    "gamma": [0, 0.1],
}
NETWORK = {"kind": "module", "factory": "mine.py:f"}
TABLE = {
    "path": "rows.csv",
    **{"format": "csv", "sep": "tab", "decimal": ",", "encoding": "latin1", "header": True},
    **{"skip": 0, "sheet": 2024, "label": "label", "drop": [0, "b", 0], "keep_columns": "a"},
    **{"class_order": [True, "y"], "categorical": 1, "keep": "NA", "rename": {"y": 1, "x": "z"}},
    **{"seed": "1e1", "test_size": "1/4", "group": 0, "duplicates": "copies", "eval_size": 9.0},
    **{"scale": "range", "perturb": ["b", "a"], "budget": {"b": 1, 0: "1/2"}, "clip": [0, "1"]},
    **{"image_size": 8, "shape": [2, 1], "labels": "teacher", "label_noise": 0.1},
}
TARGETS = [
    "balanced",
    {"weights": {"x": 2}},
    {"costs": [[0, 1], [2, 0]]},
    {"abstain": [0.1, 0.2]},
    {"defer": {"expert": "expert", "cost": [0, 0.1]}},
    {"top_k": [2, 3]},
]
CONFIGS = {
    "defaults": {"hypotheses": None, "losses": None, "gamma": None},
    "axes": {"norm": ["inf", "l2", 1], "gamma": [0, "8/255"], "seeds": [0, 3], "witnesses": True},
    "sources": {
        "datasets": {
            "table": TABLE,
            "folds": {"source": "wine", "folds": 2, "drop": [], "train_labels": "drawn"},
            "mix": {"source": "gaussian_mixture", "spread": [1, 1, 2], "train_size": [10, 9000]},
            "taught": {"source": "rings", "labels": "teacher", "train_size": 5000, "dim": 3},
            "download": {"openml": 6},
        }
    },
    "targets": {
        "datasets": {str(k): {"path": "rows.csv", "target": one} for k, one in enumerate(TARGETS)},
        "losses": [{"name": "logistic", "weighted": [True, False]}, "top_k_hinge", "mine.py:f"],
    },
    "sets": {
        "hypotheses": {
            "linear": {"kind": "linear", "W": [1, "inf"], "B": [0, 2]},
            "relu": {"kind": "relu", "hidden": [4, 8], "Lambda": 3, "shared": False},
            "all": {"kind": "all"},
            "fresh": NETWORK,
            "frozen": NETWORK | {"weights": "weights.pt", "train": False, "weights_key": "ema"},
        }
    },
    "losses": {
        "losses": [
            {"name": "*/rho", "rho": [0.5, 2], "warm_start": "sum/exp", "bound": "r"},
            {"name": "mine.py:f", "t": [2, "x"], "zero_sum": True, "minimal_risk": "least"},
            {"name": "sum/mine.py:f", "declares": ["non_negative", "convex"]},
            "c_loss:u=0,T=0.5",
            "top_k_hinge:k=2",
        ],
        "objective": ["clean", "trades:beta=3", {"name": "ibp", "alpha": [0.5, 1]}, "smooth"],
    },
    "training": {
        "training": {
            **{"epochs": [2, 3], "batch_size": [16, 32], "lr": [0.1, 0.01], "attack_steps": 3},
            **{"validation": 0.1, "dtype": "float64", "half_precision": False, "optimizer": "sgd"},
            **{"momentum": 0, "weight_decay": "1e-4", "augment": ["flip", "crop"]},
        }
    },
    "select": {"training": {"steps": [5, 6], "lr": [0.1, 0.01]}, "select": ["lr", "steps"]},
    "evaluation": {
        "hypotheses": {"h": {"kind": "relu"}, "net": NETWORK},
        "evaluation": {
            **{"attack_steps": 1, "restarts": 2, "queries": 3, "certify": False, "branches": 4},
            **{"certify_points": 5, "milp_programs": 6, "milp_nodes": 7, "loss_branches": 8},
            **{"best_in_class": False, "fit_points": 9, "fit_steps": 10, "starts": 11},
            **{"frontier": [0.2, 0.1], "mixed_attacks": 12, "meeting_points": 13},
            **{"bound_labels": 14, "calibrate": False},
        },
    },
}
# Raising a number in `REVISIONS` is the only reason to change one.
PINNED = {
    "defaults": "hee3a66ff694fd09",
    "axes": "h437a5aa486c7f6a",
    "sources": "hfb5d80b610e9033",
    "targets": "hbb16c604565c485",
    "sets": "hf79d9567309158f",
    "losses": "hde471e660096382",
    "training": "h6c10526a10fad6d",
    "select": "hb94d4fd930cb443",
    "evaluation": "h130fdc690126751",
}


def parsed(folder, **changes):
    for name, content in FILES.items():
        (folder / name).write_text(content)
    return parse_config(BASE | changes, folder)


def ids_by_stage(config):
    ids = {"model": [], "evaluation": [], "validation": [], "fit": [], "curve": []}
    settings = config.evaluation
    for cell in config.cells.values():
        ids["model"].append([cell.data_id, cell.id])
        ids["evaluation"] += [cell.evaluation_id(g, settings) for g in config.attacked_at(cell)]
        ids["validation"].append(cell.validation_id(settings))
        ids["fit"].append(cell.fit_id(settings))
        ids["curve"].append(cell.curve_id(3, settings))
    return ids


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_keeps_the_ids_that_it_was_released_with(tmp_path, name):
    assert digest(ids_by_stage(parsed(tmp_path, **CONFIGS[name]))) == PINNED[name]


def stages_changed(before, after):
    old = ids_by_stage(before)
    new = ids_by_stage(after)
    return {stage for stage in old if old[stage] != new[stage]}


@dataclass(frozen=True)
class WithNewKeys(EvaluationSettings):
    names_no_stage: Count = key(1, "declared without `enters`")
    undeclared: int = 1
    of_the_fit: Count = key(1, "declared for one stage", enters=Stage.FIT)


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({}, set()),
        ({"names_no_stage": 2}, {"evaluation", "validation", "fit", "curve"}),
        ({"undeclared": 2}, {"evaluation", "validation", "fit", "curve"}),
        ({"of_the_fit": 2}, {"fit"}),
    ],
)
def test_a_new_evaluation_key_enters_every_id_unless_it_names_a_stage(tmp_path, changes, stages):
    config = parsed(tmp_path)
    assert stages_changed(config, replace(config, evaluation=WithNewKeys(**changes))) == stages


def test_a_new_key_of_a_users_network_enters_its_id():
    @dataclass(frozen=True)
    class WithNewKey(Module):
        depth: Count = key(1, "layers")

    assert WithNewKey().identity() == Module().identity() != WithNewKey(depth=2).identity()


@pytest.mark.parametrize("section", ["training", "evaluation", "resources", "limits"])
def test_each_key_of_a_section_changes_an_id_or_says_that_it_enters_none(tmp_path, section):
    config = parsed(tmp_path)
    settings = config.training[0] if section == "training" else getattr(config, section)
    for name, declared in keys_of(settings).items():
        changed = replace(settings, **{name: ("another value",)})
        after = replace(config, **{section: (changed,) if section == "training" else changed})
        assert bool(stages_changed(config, after)) == bool(declared.enters), name


def test_each_plain_top_level_key_changes_an_id_or_says_that_it_enters_none(tmp_path):
    config = parsed(tmp_path)
    for name, declared in keys_of(Config).items():
        if not declared.nested:
            after = replace(config, **{name: (7,)})
            assert bool(stages_changed(config, after)) == bool(declared.enters), name
