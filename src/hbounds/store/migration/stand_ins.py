"""An evaluation or fit of an earlier revision is read until a run has stored the present one."""

from collections.abc import Iterable, Iterator

from hbounds.config.grid import Cell, record_id
from hbounds.core.settings import Stage
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.store.plan import Plan
from hbounds.store.records import Record


def readable_records(plan: Plan, kind: str, cell: Cell) -> list[Record]:
    """As `Plan.records`, but the newest earlier record stands in for one that is missing."""
    present = list(plan.records(kind, cell))
    if kind == "fit":
        return [_newest(present[0], _earlier_fits(plan, cell))]
    if kind == "train":  # the model comes first, and then its evaluation at each γ
        for place, gamma in enumerate(plan.config.attacked_at(cell), start=1):
            present[place] = _newest(present[place], _earlier_evaluations(plan, cell, gamma))
    return present


def jobs_left(plan: Plan) -> int:
    """How many jobs have a record that cannot be read in any revision.

    Ask before reading the store: a job that ends meanwhile may be missing from what is read.
    """
    return sum(1 for job in plan.jobs.values() if not _are_readable(plan, job.kind, job.cells))


def _are_readable(plan: Plan, kind: str, cell_ids: Iterable[str]) -> bool:
    cells = (plan.config.cells[cell_id] for cell_id in cell_ids)
    return all(record.exists() for cell in cells for record in readable_records(plan, kind, cell))


def _newest(present: Record, earlier: Iterable[Record]) -> Record:
    if present.exists():
        return present
    return next(filter(Record.exists, earlier), present)


def _earlier_evaluations(plan: Plan, cell: Cell, gamma: float) -> Iterator[Record]:
    for revision in reversed(range(1, cell.evaluation_revision(gamma))):
        evaluation_id = cell.evaluation_id(gamma, plan.config.evaluation, revision)
        yield plan.store.evaluation(cell.id, evaluation_id)


def _earlier_fits(plan: Plan, cell: Cell) -> Iterator[Record]:
    for revision in reversed(range(1, cell.fit_revision)):
        yield plan.store.fit(_fit_id(cell, plan.config.evaluation, revision))


def _fit_id(cell: Cell, settings: EvaluationSettings, revision: int) -> str:
    if revision > 1:
        return cell.fit_id(settings, revision)
    # Revision 1 left out what the user declares of the loss.
    keys = settings.identity(Stage.FIT, cell.gamma)
    return record_id("fit", revision, cell.problem, cell.warm_start_identity, keys)
