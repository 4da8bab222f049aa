"""A job's output: a row for each thing that it worked out, with nothing of any other job's."""

from collections.abc import Iterable

import pandas as pd

from hbounds.best_in_class.results import BestInClassFit, FailedFit
from hbounds.config.grid import Cell
from hbounds.reporting.columns import Row, names
from hbounds.reporting.tables.calibration import CALIBRATION, calibration_tables
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.key import CELL_KEY
from hbounds.reporting.tables.long_tables import long_tables
from hbounds.store.migration.records import read_fit
from hbounds.store.plan import Job, Plan

# The columns of `cells.csv` that need neither R* nor the config's `confidence`.
_OF_ONE_MODEL = [
    *("status", "reason", "steps", "lr", "train_rows", "training_risk"),
    *("optimization_error", "converged"),
    *("clean_error", "error_basis", "validation_risk"),
    *("target_risk_lo", "target_risk_hi", "target_regret_lo", "target_regret_hi"),
    *("surrogate_risk_lo", "surrogate_risk_hi", "surrogate_regret_lo", "surrogate_regret_hi"),
]


def rows_of_job(plan: Plan, job: Job) -> pd.DataFrame:
    if job.kind == "train":
        cells = long_tables(plan, only=set(job.cells))[CELLS.name]
        return cells[[*names(CELL_KEY), *_OF_ONE_MODEL]]
    if job.kind == "fit":
        return pd.DataFrame([_row_of_fit(plan, cell) for cell in plan.cells_of(job)])
    return calibration_tables(plan, [job])[CALIBRATION.name]


def _row_of_fit(plan: Plan, cell: Cell) -> Row:
    """The best member's risks are upper ends of R*. The tables also try every trained model."""
    row: Row = {
        "dataset": cell.dataset.name,
        "fold": cell.dataset.spec.fold,
        "hypothesis_label": cell.hypothesis.label,
        "norm": cell.norm,
        "gamma": cell.gamma,
        "loss": str(cell.loss.spec),
        "weighted": cell.loss.is_weighted,
    }
    (record,) = plan.records("fit", cell)
    fit: BestInClassFit | FailedFit = read_fit(record)
    if isinstance(fit, FailedFit):
        return row | {"reason": fit.reason}
    return row | {
        "reason": "",
        "target_best_in_class_hi": fit.target.best_member.hi,
        "surrogate_best_in_class_hi": fit.surrogate.best_member.hi,
    }


def cells_in(cells: Iterable[Cell], job_outputs: Iterable[str]) -> set[str]:
    """The ids of the models that these files list, and of those `cells` that no job can run."""
    ids = {cell.id for cell in cells if cell.skipped}
    for rows in map(pd.read_parquet, job_outputs):
        ids.update(rows.get("cell_id", ()))
    return ids
