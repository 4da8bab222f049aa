"""The two ways in which a key could still mislead: a wrong stage, and a changed default."""

import inspect
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from hbounds.core.settings import Stage, keys_of
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.training.settings import TrainingSettings
from tests.sweeps import run_jobs, write_config

# An id holds a key only when it is off its default, so another default would find the old results.
# Add a new key here. To change a default, also raise its stage's `REVISIONS` in config/grid.py.
EVALUATION_DEFAULTS = {
    "attack_steps": 20,
    "restarts": 1,
    "queries": 100,
    "certify": True,
    "certify_points": None,
    "branches": 100_000,
    "milp_programs": 20,
    "milp_nodes": 200,
    "loss_branches": 75_000,
    "best_in_class": True,
    "fit_points": None,
    "fit_steps": None,
    "starts": 16,
    "frontier": (0.003, 0.03, 0.3),
    "mixed_attacks": 4000,
    "meeting_points": 6400,
    "bound_labels": 9,
    "calibrate": True,
}
TRAINING_DEFAULTS = {
    "steps": None,
    "batch_size": 128,
    "lr": None,
    "attack_steps": 10,
    "validation": 0.2,
    "dtype": "float32",
    "half_precision": True,
    "optimizer": "adam",
    "momentum": 0.9,
    "weight_decay": 0.0,
    "epochs": None,
    "augment": (),
}

# By stage, and by whether γ > 0: budgets that are passed along there, and that nothing then spends.
UNSPENT = {
    (Stage.FIT, False): {"loss_branches", "mixed_attacks", "meeting_points"},
    (Stage.EVALUATION, True): {"loss_branches"},
    (Stage.VALIDATION, True): {"certify", "branches", "milp_programs", "milp_nodes"},
}


def test_no_default_changes_unnoticed():
    assert asdict(EvaluationSettings()) == EVALUATION_DEFAULTS
    assert asdict(TrainingSettings()) == TRAINING_DEFAULTS


def test_a_job_reads_only_the_keys_that_are_declared_for_its_stage(tmp_path, monkeypatch):
    """It would get any other at its default, whatever the config says."""
    keys = keys_of(EvaluationSettings)
    keys_read = defaultdict(set)
    seen_by = EvaluationSettings.seen_by

    def watched(settings, stage, gamma):
        class Watched(EvaluationSettings):
            def __getattribute__(self, name):
                reader = Path(inspect.currentframe().f_back.f_code.co_filename)
                # Dataclasses' own methods, and the ids in core/, go through every key.
                in_a_solver = "hbounds" in reader.parts[-4:] and reader.parent.name != "core"
                if name in keys and in_a_solver:
                    keys_read[stage, gamma > 0].add(name)
                return super().__getattribute__(name)

        return Watched(**asdict(seen_by(settings, stage, gamma)))

    monkeypatch.setattr(EvaluationSettings, "seen_by", watched)
    grid = {
        "datasets": {"mix": {"source": "gaussian_mixture", "size": 60, "eval_size": 20}},
        "hypotheses": {"lin": {"kind": "linear", "W": [5, 30]}},
        "losses": ["sum/exp"],
        "gamma": [0, 0.05],
        "select": ["W"],
        "evaluation": {"calibrate": False, "starts": 0, "frontier": [], "fit_steps": 5},
    }
    run_jobs(write_config(tmp_path, **grid))

    assert "attack_steps" in keys_read[Stage.EVALUATION, True]
    for (stage, attacked), names in keys_read.items():
        for name in names - UNSPENT.get((stage, attacked), set()):
            assert keys[name].enters & stage, f"{name} is read by {stage}; add that to `enters`"
            assert attacked or not keys[name].only_under_attack, f"{name} is read at γ = 0 too"
