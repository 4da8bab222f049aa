"""What MLflow shows of a cell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hbounds.reporting.mlflow.artifacts import Files
from hbounds.reporting.prose.wording import result_name
from hbounds.reporting.tables.rows import ENDS, ESTIMATES, HANDOVER, POPULATION
from hbounds.reporting.tables.summaries import JUDGED
from hbounds.store.exports import MODEL, preprocessing_of, text_files
from hbounds.store.plan import Plan
from hbounds.theory.bounds import OWN_BOUNDS, SET_BOUND

Metrics = list[tuple[str, float, int]]

_PARAMETERS = [
    *("dataset", "hypothesis", "loss", "family", "auxiliary", "norm", "gamma", "seed"),
    *("train_size", "kind", "hidden", "W", "B", "Lambda", "shared", "steps", "lr"),
    *("target", "objective", "weighted", "fold", "weight_decay"),
]
# γ is a metric too, since MLflow compares a parameter only as text.
_METRICS = [
    *("gamma", "clean_error", "balanced_error", "training_risk", "validation_risk", *HANDOVER),
    *(end for end in ENDS if "_risk_" in end or "_regret_" in end),
]
_TAGS = ["cell_id", "status", "reason", "device", "versions", "data_hash", "error_basis"]
_UNCHOSEN = {"selected": "", "chosen": ""}
_SHOWN = {  # the columns that the runs table opens with, and their widths
    "tags.`verdict`": 80,
    "metrics.`clean_error`": 100,
    "metrics.`robust_error`": 110,
    "tags.`error_basis`": 100,
    "metrics.`population_target_estimation_error_estimate`": 150,
    "metrics.`target_estimation_error_estimate`": 130,
    "metrics.`bound_estimate`": 125,
    "metrics.`surrogate_estimation_error_estimate`": 150,
    "attributes.`Dataset`": 170,
}
_NAME, _START = "attributes.`Run Name`", "runDateAndNestInfo"
CURRENT = "current"  # the tag that says whether the config still names a run's cell
VIEW = {
    "searchFilter": f"tags.{CURRENT} = 'true'",
    "selectedColumns": list(_SHOWN),
    "columnOrder": [_NAME, _START, *_SHOWN],
    "columnWidths": {_NAME: 290, _START: 50, **_SHOWN},
}


@dataclass(frozen=True)
class Run:
    """An empty tag, or a metric that is NaN, has no value now. `files` are artifacts by name."""

    key: str
    name: str
    parameters: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=list)
    files: Files = field(default_factory=dict)


def cell_runs(plan: Plan, tables: Mapping[str, pd.DataFrame], whole: bool) -> Iterator[Run]:
    """Unless the tables are of the `whole` sweep, R* is not known well enough to compare."""
    curves, verdicts = defaultdict[str, Metrics](list), defaultdict(list)
    for point in tables["curves"].to_dict("records"):
        cell_id, step = point.pop("cell_id"), int(point.pop("step"))
        curves[cell_id] += [m for m in _metrics(point, step) if not math.isnan(m[1])]
    for row in tables["bounds"].itertuples():
        verdicts[row.cell_id].append(row)
    cells, exports = tables["cells"], dict[Any, dict[str, str]]()
    for cell in cells[cells.status.isin(["ok", "diverged", "skipped"])].to_dict("records"):
        key = cell["cell_id"]
        rows = [row for row in verdicts[key] if row.theorem != SET_BOUND]
        # The headline is the first result with a verdict, and refuted forms come last.
        main = min(rows, key=lambda row: (row.verdict not in JUDGED, row.standing == "refuted"))
        values = {name: cell[name] for name in _METRICS} | {"tightness": main.tightness}
        values["finite_sample_bound"] = main.finite_sample_bound
        values |= {f"robust_error_{end}": cell[f"target_risk_{end}"] for end in ("lo", "hi")}
        end = "hi" if cell["error_basis"] == "certified" else "lo"
        values["robust_error"] = cell[f"target_risk_{end}"]
        compared = {name: cell[name] for name in POPULATION + ESTIMATES}
        compared |= {"bound_estimate": main.bound_estimate}
        compared |= {f"{name}_bound_estimate": None for name in OWN_BOUNDS.values()}
        for row in (row for row in verdicts[key] if row.theorem in OWN_BOUNDS):
            compared[f"{OWN_BOUNDS[row.theorem]}_bound_estimate"] = row.bound_estimate
        listed = "; ".join(f"{result_name(row)} {row.verdict}".strip() for row in verdicts[key])
        tags = {"verdict": main.verdict, "theorem": main.theorem, "verdicts": listed}
        tags |= _texts(cell, _TAGS) | _texts(main._asdict(), ["basis", "tightness_basis"])
        tags |= _texts(cell, ["selected", "chosen"]) if whole and plan.config.select else _UNCHOSEN
        metrics = _metrics(values | compared if whole else values) + curves[key]
        files: dict[str, Any] = {}
        if cell["status"] == "ok":
            own, files[MODEL] = plan.config.cells[key], plan.store.model(key).path
            if (shared := (own.data_id, own.target)) not in exports:
                data = plan.store.data(own.data_id).values()
                exports[shared] = text_files(preprocessing_of(own, data))
            files |= {} if own.set.tabular else exports[shared]
        parameters = {name: text for name, text in _texts(cell, _PARAMETERS).items() if text}
        files = {f"model/{name}": file for name, file in files.items()}
        yield Run(key, _name(cell), parameters, tags, metrics, files)


def _name(cell: dict[str, Any]) -> str:
    name = "{loss} {dataset} {hypothesis_label}".format(**cell)
    name += "" if pd.isna(cell["train_size"]) else f" m={cell['train_size']:.0f}"
    name += " ℓ{norm:g} γ={gamma:g} seed {seed}".format(**cell).replace("ℓinf", "ℓ∞")
    name += "" if cell["objective"] == "pgd" else f" {cell['objective']}"
    name += f" {cell['training']}" if cell["training"] else ""
    name += "" if pd.isna(cell["fold"]) else f" fold {cell['fold']}"
    name += "" if cell["target"] in ("zero_one", "top_k") or cell["weighted"] else " unweighted"
    return name[:220]


def _metrics(values: dict[str, Any], step: int = 0) -> Metrics:
    """MLflow would store ±∞ as ±1.8e308, so an infinite end counts as none."""
    known = {name for name, value in values.items() if pd.notna(value) and math.isfinite(value)}
    return [(name, float(values[name]) if name in known else math.nan, step) for name in values]


def _texts(cell: dict[str, Any], names: list[str]) -> dict[str, str]:
    return {name: str(cell[name])[:500] if pd.notna(cell[name]) else "" for name in names}
