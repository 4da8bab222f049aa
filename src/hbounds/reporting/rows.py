"""The rows that one cell adds to the long tables. docs/outputs.md explains the columns."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from hbounds.evaluation.verdicts import Verdict
from hbounds.reporting.collect import Outcome

Row = dict[str, Any]

# What makes cells comparable; with the `METHOD`, the seed and the fold it identifies one.
SETUP = ["dataset", "train_size", "hypothesis_label", "norm", "gamma"]
METHOD = ["loss", "objective", "weighted"]  # what a ranking compares
LATER_KEYS = ["target", "objective", "weighted", "fold"]
QUANTITIES = ("risk", "regret", "estimation_error", "gap", "best_in_class")
INTERVALS = [f"{side}_{quantity}" for side in ("target", "surrogate") for quantity in QUANTITIES]
ENDS = [f"{name}_{end}" for name in INTERVALS for end in ("lo", "hi")]
ESTIMATES = [f"{name}_estimate" for name in INTERVALS if name.endswith(("error", "gap"))]

_KEY = ["cell_id", "dataset", "hypothesis", "loss", "family", "auxiliary", "norm", "gamma", "seed"]
_KEY += ["train_size", "hypothesis_label"]
_SET = ["kind", "hidden", "W", "B", "Lambda", "shared"]
_TRAINING = ["steps", "lr", "train_rows", "training_risk", "converged"]
_PROVENANCE = ["device", "versions", "data_hash"]
_VERDICT = [field.name for field in fields(Verdict)]
COLUMNS = {
    "cells": [
        *(*_KEY, "status", "reason", "clean_error", *ENDS, "balanced_error", "standard_error"),
        *("majority_error", "constant", "fit_interpolates", "fit_certified", "lemma_holds"),
        *(*_TRAINING, *_SET, "classes", "eval_rows", "label_source", "data_kind", *_PROVENANCE),
        *LATER_KEYS,
        *("minimal_risk", "lemma_attained", *ESTIMATES, "worst_regret", "masked_gradients"),
        *("error_basis", "balanced_error_ci_low", "balanced_error_ci_high"),
    ],
    "bounds": [*_KEY, *LATER_KEYS, *_VERDICT],
    "robustness": [*_KEY, "attack_gamma", "target_risk_lo", "target_risk_hi", *LATER_KEYS],
    "curves": ["cell_id", "step", "target_regret_estimate", "surrogate_regret_estimate"],
}


def key(outcome: Outcome) -> Row:
    cell, spec = outcome.cell, outcome.cell.loss.spec
    names = cell.dataset.name, cell.hypothesis.name, str(spec), spec.family, spec.auxiliary
    values = (
        cell.id,
        *names,
        cell.norm,
        cell.gamma,
        cell.seed,
        cell.train_size,
        cell.hypothesis.label,
    )
    return dict(zip(_KEY, values, strict=True)) | {
        "target": cell.target.name,
        "objective": str(cell.objective),
        "weighted": cell.loss.is_weighted,
        "fold": cell.dataset.spec.fold,
    }


def cell_rows(outcome: Outcome) -> Iterator[Row]:
    row = key(outcome) | {"status": outcome.status, "reason": outcome.reason}
    row["minimal_risk"] = outcome.cell.loss.spec.build().minimum_source
    row |= {name: getattr(outcome.cell.set, name, None) for name in _SET}
    row |= {name: outcome.model.get(name) for name in (*_TRAINING, *_PROVENANCE)}
    if outcome.data:
        described = outcome.data["description"]
        row |= {
            "classes": outcome.classes,
            "eval_rows": described["test_rows"],
            "label_source": described["label_source"],
            "data_kind": described["synthetic"],
            "majority_error": outcome.constant_risk,
        }
    if outcome.assessment.columns:
        row |= outcome.assessment.columns
        for side, found in outcome.assessment.splits.items():
            row |= found.columns(side)
        row["fit_interpolates"] = outcome.fit.get("interpolates")
        row["fit_certified"] = outcome.fit.get("surrogate_lo") is not None
    yield row


def bound_rows(outcome: Outcome) -> Iterator[Row]:
    for verdict in outcome.assessment.verdicts:
        yield key(outcome) | vars(verdict)


def robustness_rows(outcome: Outcome) -> Iterator[Row]:
    for gamma, risk in outcome.robustness().items():
        yield key(outcome) | {"attack_gamma": gamma, **risk.columns("target_risk")}


def curve_rows(outcome: Outcome) -> Iterator[Row]:
    for point in outcome.model.get("curve", []) if outcome.measured else []:
        yield dict(zip(COLUMNS["curves"], [outcome.cell.id, *point], strict=True))


ROWS = {
    "cells": cell_rows,
    "bounds": bound_rows,
    "robustness": robustness_rows,
    "curves": curve_rows,
}
