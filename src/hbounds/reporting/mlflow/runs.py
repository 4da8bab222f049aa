"""What MLflow shows of a cell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from hbounds.experiment.store.plan import Plan
from hbounds.files import digest
from hbounds.reporting.prose.wording import result_name
from hbounds.reporting.tables.rows import ENDS, ESTIMATES, HANDOVER, POPULATION
from hbounds.reporting.tables.summaries import JUDGED
from hbounds.theory.bounds import OWN_BOUNDS, SET_BOUND

Metrics = list[tuple[str, float, int]]

_PARAMETERS = [
    *("dataset", "hypothesis", "loss", "family", "auxiliary", "norm", "gamma", "seed"),
    *("train_size", "kind", "hidden", "W", "B", "Lambda", "shared", "steps", "lr"),
    *("target", "objective", "weighted", "fold"),
]
# γ is a metric too, since MLflow compares a parameter only as text.
_METRICS = [
    *("gamma", "clean_error", "balanced_error", "training_risk", *HANDOVER),
    *(end for end in ENDS if "_risk_" in end or "_regret_" in end),
]
_TAGS = ["cell_id", "status", "reason", "device", "versions", "data_hash", "error_basis"]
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
VIEW = {
    "selectedColumns": list(_SHOWN),
    "columnOrder": [_NAME, _START, *_SHOWN],
    "columnWidths": {_NAME: 290, _START: 50, **_SHOWN},
}
# With it, `mlflow.pyfunc.load_model` reads the record beside it.
_FLAVOUR = """flavors:
  python_function: {loader_module: hbounds.api.loading, data: model.npz}
"""


@dataclass(frozen=True)
class Run:
    """`compared` are the metrics that change with other cells. `files` are artifacts by name."""

    key: str
    name: str
    parameters: dict[str, str]
    tags: dict[str, str]
    metrics: Metrics = field(default_factory=list)
    compared: Metrics = field(default_factory=list)
    files: Mapping[str, Path | str] = field(default_factory=dict)

    @property
    def content(self) -> str:
        return digest([self.name, self.parameters, self.tags, self.metrics])


def cell_runs(plan: Plan, tables: Mapping[str, pd.DataFrame], whole: bool) -> Iterator[Run]:
    """Unless the tables are of the `whole` sweep, R* is not known well enough to compare."""
    curves, verdicts = defaultdict[str, Metrics](list), defaultdict(list)
    for point in tables["curves"].to_dict("records"):
        cell_id, step = point.pop("cell_id"), int(point.pop("step"))
        curves[cell_id] += _finite(point, step)
    for row in tables["bounds"].itertuples():
        verdicts[row.cell_id].append(row)
    cells = tables["cells"]
    for cell in cells[cells.status.isin(["ok", "diverged", "skipped"])].to_dict("records"):
        key = cell["cell_id"]
        # The set bound comes with a fit, which may be later than the run.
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
        for row in (row for row in verdicts[key] if row.theorem in OWN_BOUNDS):
            compared[f"{OWN_BOUNDS[row.theorem]}_bound_estimate"] = row.bound_estimate
        listed = "; ".join(f"{result_name(row)} {row.verdict}".strip() for row in rows)
        tags = {"verdict": main.verdict, "theorem": main.theorem, "verdicts": listed}
        tags |= _texts(cell, _TAGS) | _texts(main._asdict(), ["basis", "tightness_basis"])
        metrics = _finite(values) + curves[key], _finite(compared) if whole else []
        model = {"model/model.npz": plan.store.model(key).path, "model/MLmodel": _FLAVOUR}
        files: Any = model if cell["status"] == "ok" else {}
        yield Run(key, _name(cell), _texts(cell, _PARAMETERS), tags, *metrics, files)


def _name(cell: dict[str, Any]) -> str:
    name = "{loss} {dataset} {hypothesis_label} γ={gamma:g} seed {seed}".format(**cell)
    name += "" if cell["objective"] == "pgd" else f" {cell['objective']}"
    name += "" if pd.isna(cell["fold"]) else f" fold {cell['fold']}"
    name += "" if cell["target"] in ("zero_one", "top_k") or cell["weighted"] else " unweighted"
    return name[:250]


def _finite(values: dict[str, Any], step: int = 0) -> Metrics:
    """MLflow would store ±∞ as ±1.8e308, so an infinite end is left out."""
    return [(n, float(v), step) for n, v in values.items() if pd.notna(v) and math.isfinite(v)]


def _texts(cell: dict[str, Any], names: list[str]) -> dict[str, str]:
    return {n: str(cell[n])[:500] for n in names if pd.notna(cell[n]) and cell[n] != ""}
