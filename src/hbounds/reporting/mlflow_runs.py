"""What MLflow shows of a cell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from hbounds.experiment.plan import Plan
from hbounds.files import digest
from hbounds.reporting.rows import ESTIMATES
from hbounds.reporting.summaries import JUDGED
from hbounds.reporting.wording import result_name
from hbounds.theory.bounds import DISTRIBUTION_BOUND

Metrics = list[tuple[str, float, int]]

_PARAMETERS = [
    *("dataset", "hypothesis", "loss", "family", "auxiliary", "norm", "gamma", "seed"),
    *("train_size", "kind", "hidden", "W", "B", "Lambda", "shared", "steps", "lr"),
    *("target", "objective", "weighted", "fold"),
]
# γ is a metric too, since MLflow compares a parameter only as text.
_METRICS = [
    *("gamma", "clean_error", "balanced_error", "training_risk"),
    *(
        f"{s}_{q}_{e}"
        for s in ("target", "surrogate")
        for q in ("risk", "regret")
        for e in ("lo", "hi")
    ),
]
_TAGS = ["cell_id", "status", "reason", "device", "versions", "data_hash", "error_basis"]
_SHOWN = {  # the columns that the runs table opens with, and their widths
    "tags.`verdict`": 80,
    "metrics.`clean_error`": 100,
    "metrics.`robust_error`": 110,
    "tags.`error_basis`": 100,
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
    curves, verdicts = defaultdict(list), defaultdict(list)
    for row in tables["curves"].itertuples():
        for name in ("target_regret_estimate", "surrogate_regret_estimate"):
            curves[row.cell_id].append((name, getattr(row, name), int(row.step)))
    for row in tables["bounds"].itertuples():
        verdicts[row.cell_id].append(row)
    cells = tables["cells"]
    for cell in cells[cells.status.isin(["ok", "diverged", "skipped"])].to_dict("records"):
        key, rows = cell["cell_id"], verdicts[cell["cell_id"]]
        # The headline is the first result with a verdict, and refuted forms come last.
        main = min(rows, key=lambda row: (row.verdict not in JUDGED, row.standing == "refuted"))
        own = next(row for row in rows if row.theorem == DISTRIBUTION_BOUND)
        values = {name: cell[name] for name in _METRICS} | {"tightness": main.tightness}
        values |= {f"robust_error_{end}": cell[f"target_risk_{end}"] for end in ("lo", "hi")}
        values["robust_error"] = values[
            "robust_error_hi" if cell["error_basis"] == "certified" else "robust_error_lo"
        ]
        compared = {name: cell[name] for name in ESTIMATES} | {
            "bound_estimate": main.bound_estimate,
            "distribution_bound_estimate": own.bound_estimate,
        }
        listed = "; ".join(f"{result_name(row)} {row.verdict}".strip() for row in rows)
        model: dict[str, Path | str] = {
            "model/model.npz": plan.store.model(key).path,
            "model/MLmodel": _FLAVOUR,
        }
        yield Run(
            key,
            (
                "{loss} {dataset} {hypothesis_label} γ={gamma:g} seed {seed}".format(**cell)
                + f" {cell['objective']}" * (cell["objective"] != "pgd")
                + f" fold {cell['fold']}" * pd.notna(cell["fold"])
                + " unweighted" * (cell["target"] != "zero_one" and not cell["weighted"])
            )[:250],
            _texts(cell, _PARAMETERS),
            _texts(cell, _TAGS)
            | {"verdict": main.verdict, "theorem": main.theorem, "verdicts": listed}
            | _texts(main._asdict(), ["tightness_basis"]),
            _finite([*((name, value, 0) for name, value in values.items()), *curves[key]]),
            _finite([(name, value, 0) for name, value in compared.items()] * whole),
            model if cell["status"] == "ok" else {},
        )


def _finite(metrics: list[tuple[str, Any, int]]) -> Metrics:
    """MLflow would store ±∞ as ±1.8e308, so an infinite end is left out."""
    return [(n, float(v), step) for n, v, step in metrics if pd.notna(v) and math.isfinite(v)]


def _texts(cell: dict[str, Any], names: list[str]) -> dict[str, str]:
    return {n: str(cell[n])[:500] for n in names if pd.notna(cell[n]) and cell[n] != ""}
