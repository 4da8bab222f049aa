"""What MLflow shows of a cell: the columns of `cells.csv` and `bounds.csv` that declare a role.

Beside those columns, a run has these metrics. An infinite value is left out.

    robust_error_lo, robust_error_hi   the target's risk, from the attack to the certificate
    robust_error                       the end that the tag `error_basis` names
    bound_estimate                     the least proved theorem's bound, as in the report
    distribution_bound_estimate, set_bound_estimate, conjecture_bound_estimate
                                       the other kinds of bound
    target_regret_estimate, surrogate_regret_estimate
                                       the training curves, under the tab "Model metrics"

The tag `verdict` is the cell's overall verdict, and `verdicts` lists each result's. Parameters
compare as text, so γ is also a metric. MLflow lets no parameter change, so a new value is the tag
`<name>_now`.

A run's status follows its cell:

    training                 running, with its curves so far
    done                     finished
    failed or diverged       failed, with the tag `reason`; a failed job leaves the file `job.log`
    interrupted              killed, until the next run goes on with it
    no longer in the config  tagged `current = false`, and hidden in the runs table

The run "report: tables and figures" carries the latest files. Runs are updated in place, and keep
any name, description, tag or file that a user gave them. On a server, though, a user's file that
has the name of one of ours is replaced. The file `mlflow-project` keeps one folder's runs apart
from those of another folder with the same name.

The output folder can be moved: `hbounds ui`, `hbounds report` and the next run correct the
database's paths. If MLflow was unreachable, or its database is deleted, the next run fills it
again. If MLflow opens in its GenAI view, the switch "Model training" leads back to the runs.

Jobs never speak to MLflow, since SQLite takes one writer and a node may have no network.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hbounds.evaluation.results import CERTIFIED
from hbounds.reporting.columns import InMlflow, Row, row_of
from hbounds.reporting.mlflow.artifacts import Files
from hbounds.reporting.mlflow.times import Times, stored_times
from hbounds.reporting.prose.wording import overall_verdict, result_name
from hbounds.reporting.tables.bounds import BOUNDS
from hbounds.reporting.tables.cell_bounds import CellBounds, bounds_by_cell
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.curves import TRAINING_CURVES
from hbounds.store.exports import MODEL, preprocessing_of, text_files
from hbounds.store.plan import Plan
from hbounds.store.progress import CellProgress
from hbounds.targets.catalog import TARGETS

RUNNING = "RUNNING"
FINISHED = "FINISHED"
FAILED = "FAILED"
_STATUSES = {"ok": FINISHED, "skipped": FINISHED, "diverged": FAILED, "failed": FAILED}

_LONGEST_NAME = 220
_LONGEST_TEXT = 500
_LONGEST_LOG = 100_000  # characters; each failed cell of a job gets a copy


class CurveValue(NamedTuple):
    name: str
    value: float
    step: int


@dataclass(frozen=True)
class Run:
    """An empty tag, or a metric that is NaN, has no value now.

    `files` are its artifacts and `model` those of its model, by name. `times` is asked only when a
    run starts or ends, since it reads the store.
    """

    key: str
    name: str
    status: str = FINISHED
    times: Callable[[], Times] = Times.now
    parameters: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curves: list[CurveValue] = field(default_factory=list)
    files: Files = field(default_factory=dict)
    model: Files = field(default_factory=dict)


def cell_runs(
    plan: Plan, tables: Mapping[str, pd.DataFrame], at_work: Mapping[str, CellProgress], whole: bool
) -> Iterator[Run]:
    """One for each cell of the tables that has ended, or that a job is `at_work` on.

    Unless the tables are of the `whole` sweep, R* is not known well enough to compare.
    """
    curves = _stored_curves(tables["curves"])
    bounds = bounds_by_cell(tables["bounds"])
    shared_files = cache(partial(_model_texts, plan))
    logs = {cell_id: plan.step(name).log for name, cell_id in _trained_cells(plan)}

    for row in tables["cells"].to_dict("records"):
        key = row["cell_id"]
        cell = plan.config.cells[key]
        if key in at_work:
            yield _running(row, at_work[key])
        elif row["status"] in _STATUSES:
            run = _ended(row, bounds[key], whole, with_selection=bool(plan.config.select))
            run = replace(run, curves=curves[key], times=partial(stored_times, plan, cell))
            if row["status"] == "ok":
                texts = {} if cell.set.tabular else shared_files(cell.dataset.name, cell.data_id)
                run = replace(run, model={MODEL: plan.store.model(key).path, **texts})
            elif run.status == FAILED and logs[key].exists():
                run = replace(run, files={"job.log": _end_of(logs[key])})
            yield run


def _trained_cells(plan: Plan) -> Iterator[tuple[str, str]]:
    """The name of a training job and the id of one of its cells, for all of them."""
    for name, job in plan.jobs.items():
        if job.kind == "train":
            yield from ((name, cell_id) for cell_id in job.cells)


def _end_of(log: Path) -> str:
    return log.read_text("utf-8", "replace")[-_LONGEST_LOG:]


def _running(row: Row, progress: CellProgress) -> Run:
    curves = []
    for rate, points in progress.curves.items():
        for point in points:
            values = row_of(TRAINING_CURVES.columns, point)
            curves += _curve_values(values, prefix=f"lr {rate.replace('+', '')}/" if rate else "")
    return Run(
        key=row["cell_id"],
        name=_name(row),
        status=RUNNING,
        times=lambda: Times(progress.started_at, progress.started_at),
        parameters=_parameters(row),
        tags={"cell_id": row["cell_id"], "status": "training", "reason": "", "verdict": ""},
        metrics={"gamma": row["gamma"]},
        curves=curves,
    )


def _ended(row: Row, bounds: CellBounds, whole: bool, with_selection: bool) -> Run:
    tags = _texts(_in_role(row, bounds, InMlflow.TAG))
    tags["verdict"] = overall_verdict(row["status"], bounds)
    tags["verdicts"] = "; ".join(f"{result_name(b)} {b.verdict}".strip() for b in bounds.rows)
    selection = _texts(_in_role(row, bounds, InMlflow.SELECTION_TAG))
    tags |= selection if whole and with_selection else dict.fromkeys(selection, "")
    return Run(
        key=row["cell_id"],
        name=_name(row),
        status=_STATUSES[row["status"]],
        parameters=_parameters(row),
        tags=tags,
        metrics={name: _finite(value) for name, value in _numbers(row, bounds, whole).items()},
    )


def _in_role(row: Row, bounds: CellBounds, role: InMlflow) -> Row:
    """The columns that have this role, of the cell and of its least proved theorem."""
    theorem = bounds.theorem
    of_theorem = {name: getattr(theorem, name, None) for name in BOUNDS.in_mlflow(role)}
    return of_theorem | {name: row[name] for name in CELLS.in_mlflow(role)}


def _parameters(row: Row) -> dict[str, str]:
    texts = _texts({name: row[name] for name in CELLS.in_mlflow(InMlflow.PARAMETER)})
    return {name: text for name, text in texts.items() if text}


def _numbers(row: Row, bounds: CellBounds, whole: bool) -> Row:
    numbers = _in_role(row, bounds, InMlflow.METRIC)
    numbers["finite_sample_bound"] = getattr(bounds.finite_sample, "finite_sample_bound", None)
    # The target's risk once more, under the name that the field looks for.
    attacked = row["target_risk_lo"]
    certified = row["target_risk_hi"]
    numbers["robust_error_lo"] = attacked
    numbers["robust_error_hi"] = certified
    numbers["robust_error"] = certified if row["error_basis"] == CERTIFIED else attacked
    if whole:
        numbers |= _in_role(row, bounds, InMlflow.FINAL_METRIC)
        for kind, bound in bounds.by_kind().items():
            name = "bound_estimate" if kind == "theorem" else f"{kind}_bound_estimate"
            numbers[name] = getattr(bound, "bound_estimate", None)
    return numbers


def _stored_curves(curves: pd.DataFrame) -> dict[str, list[CurveValue]]:
    """By the cell's id."""
    by_cell: dict[str, list[CurveValue]] = defaultdict(list)
    for point in curves.to_dict("records"):
        by_cell[point.pop("cell_id")].extend(_curve_values(point))
    return by_cell


def _curve_values(point: Row, prefix: str = "") -> list[CurveValue]:
    """The finite regrets in a row of `curves.csv`."""
    names = [name for name in point if name != "step" and math.isfinite(point[name])]
    return [CurveValue(prefix + name, point[name], int(point["step"])) for name in names]


def _model_texts(plan: Plan, dataset: str, data_id: str) -> dict[str, str]:
    """The files that the models of one dataset and target share."""
    cells = plan.config.cells.values()
    cell = next(one for one in cells if (one.dataset.name, one.data_id) == (dataset, data_id))
    return text_files(preprocessing_of(cell, plan.store.data(data_id).values()))


def _name(row: Row) -> str:
    words = [row["loss"], row["dataset"], row["hypothesis_label"]]
    if pd.notna(row["train_size"]):
        words.append(f"m={row['train_size']:.0f}")
    norm = "∞" if math.isinf(row["norm"]) else f"{row['norm']:g}"
    words.append(f"ℓ{norm} γ={row['gamma']:g} seed {row['seed']}")
    if row["objective"] != "pgd":
        words.append(row["objective"])
    if row["training"]:
        words.append(row["training"])
    if pd.notna(row["fold"]):
        words.append(f"fold {row['fold']}")
    if TARGETS[row["target"]].weighs and not row["weighted"]:
        words.append("unweighted")
    return " ".join(words)[:_LONGEST_NAME]


def _finite(value: Any) -> float:
    """MLflow would store ±∞ as ±1.8e308, so an infinite end counts as none."""
    return float(value) if pd.notna(value) and math.isfinite(value) else math.nan


def _texts(values: Row) -> dict[str, str]:
    return {
        name: str(value)[:_LONGEST_TEXT] if pd.notna(value) else ""
        for name, value in values.items()
    }
