"""The rows that one cell adds to the long tables. docs/outputs.md explains the columns."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from hbounds.analysis.verdicts import Verdict
from hbounds.reporting.tables.outcome import Outcome

Row = dict[str, Any]

# What makes cells comparable; with the `METHOD`, the seed and the fold it identifies one.
SETUP = ["dataset", "train_size", "hypothesis_label", "norm", "gamma"]
METHOD = ["loss", "objective", "weighted", "training"]  # what a ranking compares
QUANTITIES = ("risk", "regret", "estimation_error", "gap", "best_in_class")
INTERVALS = [f"{side}_{quantity}" for side in ("target", "surrogate") for quantity in QUANTITIES]
ENDS = [f"{name}_{end}" for name in INTERVALS for end in ("lo", "hi")]
ESTIMATES = [f"{name}_estimate" for name in INTERVALS if name.endswith(("error", "gap"))]
POPULATION = [
    f"population_{side}_{quantity}_{part}"
    for side in ("target", "surrogate")
    for quantity in ("estimation_error", "risk")
    for part in ("estimate", "lo", "hi")
]

HANDOVER = ["handover_cost", "abstention_rate", "kept_error"]
_KEY = ["cell_id", *SETUP, "hypothesis", *METHOD, "family", "auxiliary", "target", "seed", "fold"]
# What all the members of a set share.
PROBLEM = [n for n in _KEY if n not in ("cell_id", "train_size", "objective", "training", "seed")]
BOUND_KINDS = ("theorem", "distribution", "set", "conjecture")
_SET = ["kind", "hidden", "W", "B", "Lambda", "shared"]
_TRAINING = ["steps", "lr", "train_rows", "training_risk", "converged", "converged_basis"]
_PROVENANCE = ["device", "versions", "data_hash"]
_VERDICT = [field.name for field in fields(Verdict)]
COLUMNS = {
    "cells": [
        *(*_KEY, "status", "reason", "clean_error", *POPULATION, *ENDS, *ESTIMATES, "error_basis"),
        *("standard_error", "balanced_error", "balanced_error_ci_low", "balanced_error_ci_high"),
        *("majority_error", "worst_regret", "constant", "masked_gradients", "minimal_risk"),
        *("fit_interpolates", "fit_certified", "lemma_holds", "lemma_attained"),
        *(*_TRAINING, *_SET, "classes", "eval_rows", "label_source", "data_kind", *_PROVENANCE),
        *(*HANDOVER, "weight_decay", "validation_risk", "selected", "chosen"),
    ],
    "bounds": [*_KEY, *_VERDICT],
    "robustness": [*_KEY, "attack_gamma", "target_risk_lo", "target_risk_hi"],
    "frontier": [
        *(*PROBLEM, "level", "surrogate_estimation_error", "target_risk_found"),
        *("target_risk_bound", "theorem", "member_id", *ESTIMATES[::2]),
    ],
    "bound_curves": [*PROBLEM, ESTIMATES[2], *(f"{kind}_bound_estimate" for kind in BOUND_KINDS)],
    "curves": ["cell_id", "step", "target_regret_estimate", "surrogate_regret_estimate"],
}


def key(outcome: Outcome) -> Row:
    cell, spec = outcome.cell, outcome.cell.loss.spec
    setup = cell.dataset.name, cell.train_size, cell.hypothesis.label, cell.norm, cell.gamma
    method = str(spec), str(cell.objective), cell.loss.is_weighted, cell.training_label
    names = cell.hypothesis.name, *method, spec.family, spec.auxiliary, cell.target.name
    values = cell.id, *setup, *names, cell.seed
    row = dict(zip(_KEY, (*values, cell.dataset.spec.fold), strict=True))
    return row | {"handover_cost": cell.target.fee}


def cell_row(outcome: Outcome) -> Row:
    row = key(outcome) | {"status": outcome.status, "reason": outcome.reason}
    row |= {name: getattr(outcome, name) for name in ("validation_risk", "selected", "chosen")}
    row["weight_decay"] = outcome.cell.training.weight_decay
    row["minimal_risk"] = outcome.cell.loss.spec.build().minimum_source
    row |= {name: getattr(outcome.cell.set, name, None) for name in _SET}
    row |= {name: outcome.model.get(name) for name in (*_TRAINING, *_PROVENANCE)}
    if outcome.data:
        described = outcome.data["description"]
        row |= {"classes": len(described["classes"]), "eval_rows": described["test_rows"]}
        row |= {"label_source": described["label_source"], "data_kind": described["synthetic"]}
        row["majority_error"] = outcome.constant_risk
    if outcome.assessment.columns:
        row["fit_interpolates"] = outcome.fit.get("interpolates")  # as formats 1 and 2 stored it
        row |= outcome.assessment.columns | outcome.assessment.split_columns
        row["fit_certified"] = outcome.fit.get("surrogate_lo") is not None
    return row


def rows_of(outcome: Outcome) -> Iterator[tuple[str, Row]]:
    """Each with the name of its table."""
    yield "cells", cell_row(outcome)
    for verdict in outcome.assessment.verdicts:
        yield "bounds", key(outcome) | vars(verdict)
    for gamma, risk in outcome.robustness().items():
        yield "robustness", key(outcome) | {"attack_gamma": gamma, **risk.columns("target_risk")}
    for name in ("frontier", "bound_curves"):
        for row in getattr(outcome.assessment, name):
            yield name, key(outcome) | row
    for point in outcome.model["curve"] if outcome.measured else []:
        yield "curves", dict(zip(COLUMNS["curves"], [outcome.cell.id, *point], strict=True))
