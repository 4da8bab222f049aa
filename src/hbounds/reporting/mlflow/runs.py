"""What MLflow shows of a cell: the columns of `cells.csv` and `bounds.csv` that declare a role."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hbounds.analysis.verdicts import JUDGED
from hbounds.evaluation.results import CERTIFIED
from hbounds.reporting.columns import InMlflow, Row
from hbounds.reporting.mlflow.artifacts import Files
from hbounds.reporting.prose.wording import result_name
from hbounds.reporting.tables.bounds import BOUNDS
from hbounds.reporting.tables.cells import CELLS
from hbounds.store.exports import MODEL, preprocessing_of, text_files
from hbounds.store.plan import Plan
from hbounds.targets.catalog import TARGETS
from hbounds.theory.bounds import OWN_BOUNDS, SET_BOUND

Metrics = list[tuple[str, float, int]]

_LONGEST_NAME = 220
_LONGEST_TEXT = 500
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
    curves = _training_curves(tables["curves"])
    verdicts = defaultdict(list)
    for verdict in tables["bounds"].itertuples():
        verdicts[verdict.cell_id].append(verdict)
    exports: dict[Any, dict[str, str]] = {}

    cells = tables["cells"]
    for cell in cells[cells.status.isin(["ok", "diverged", "skipped"])].to_dict("records"):
        key = cell["cell_id"]
        parameters = _texts(_in_role(cell, verdicts[key], InMlflow.PARAMETER))
        yield Run(
            key=key,
            name=_name(cell),
            parameters={name: text for name, text in parameters.items() if text},
            tags=_tags(cell, verdicts[key], with_selection=whole and bool(plan.config.select)),
            metrics=_metrics(_numbers(cell, verdicts[key], whole)) + curves[key],
            files=_model_files(plan, key, exports) if cell["status"] == "ok" else {},
        )


def _in_role(cell: Row, verdicts: list[Any], role: InMlflow) -> Row:
    """The columns that have this role, of the cell and of its main verdict.

    That is its first result with a verdict. Refuted forms come last.
    """
    candidates = [verdict for verdict in verdicts if verdict.theorem != SET_BOUND]
    main = min(candidates, key=lambda row: (row.verdict not in JUDGED, row.standing == "refuted"))
    of_cell = {name: cell[name] for name in CELLS.in_mlflow(role)}
    return of_cell | {name: getattr(main, name) for name in BOUNDS.in_mlflow(role)}


def _tags(cell: Row, verdicts: list[Any], with_selection: bool) -> dict[str, str]:
    tags = _texts(_in_role(cell, verdicts, InMlflow.TAG))
    tags["verdicts"] = "; ".join(f"{result_name(row)} {row.verdict}".strip() for row in verdicts)
    selection = _texts(_in_role(cell, verdicts, InMlflow.SELECTION_TAG))
    return tags | (selection if with_selection else dict.fromkeys(selection, ""))


def _numbers(cell: Row, verdicts: list[Any], whole: bool) -> Row:
    numbers = _in_role(cell, verdicts, InMlflow.METRIC)
    # The target's risk once more, under the name that the field looks for.
    attacked = cell["target_risk_lo"]
    certified = cell["target_risk_hi"]
    numbers["robust_error_lo"] = attacked
    numbers["robust_error_hi"] = certified
    numbers["robust_error"] = certified if cell["error_basis"] == CERTIFIED else attacked
    if whole:
        numbers |= _in_role(cell, verdicts, InMlflow.FINAL_METRIC)
        estimates = {verdict.theorem: verdict.bound_estimate for verdict in verdicts}
        for source, kind in OWN_BOUNDS.items():
            numbers[f"{kind}_bound_estimate"] = estimates.get(source)
    return numbers


def _training_curves(curves: pd.DataFrame) -> dict[str, Metrics]:
    """By the cell's id."""
    by_cell: dict[str, Metrics] = defaultdict(list)
    for point in curves.to_dict("records"):
        cell_id = point.pop("cell_id")
        step = int(point.pop("step"))
        by_cell[cell_id] += [
            metric for metric in _metrics(point, step) if not math.isnan(metric[1])
        ]
    return by_cell


def _model_files(plan: Plan, cell_id: str, exports: dict[Any, dict[str, str]]) -> Files:
    """`exports` keeps the files that the cells of one dataset and target share."""
    cell = plan.config.cells[cell_id]
    shared = (cell.data_id, cell.target)
    if shared not in exports:
        data = plan.store.data(cell.data_id).values()
        exports[shared] = text_files(preprocessing_of(cell, data))
    files: dict[str, Any] = {MODEL: plan.store.model(cell_id).path}
    if not cell.set.tabular:
        files |= exports[shared]
    return {f"model/{name}": file for name, file in files.items()}


def _name(cell: Row) -> str:
    words = [cell["loss"], cell["dataset"], cell["hypothesis_label"]]
    if pd.notna(cell["train_size"]):
        words.append(f"m={cell['train_size']:.0f}")
    norm = "∞" if math.isinf(cell["norm"]) else f"{cell['norm']:g}"
    words.append(f"ℓ{norm} γ={cell['gamma']:g} seed {cell['seed']}")
    if cell["objective"] != "pgd":
        words.append(cell["objective"])
    if cell["training"]:
        words.append(cell["training"])
    if pd.notna(cell["fold"]):
        words.append(f"fold {cell['fold']}")
    if TARGETS[cell["target"]].weighs and not cell["weighted"]:
        words.append("unweighted")
    return " ".join(words)[:_LONGEST_NAME]


def _metrics(values: dict[str, Any], step: int = 0) -> Metrics:
    """MLflow would store ±∞ as ±1.8e308, so an infinite end counts as none."""
    known = {name for name, value in values.items() if pd.notna(value) and math.isfinite(value)}
    return [(name, float(values[name]) if name in known else math.nan, step) for name in values]


def _texts(values: Row) -> dict[str, str]:
    return {
        name: str(value)[:_LONGEST_TEXT] if pd.notna(value) else ""
        for name, value in values.items()
    }
