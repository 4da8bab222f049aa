"""What a user is told of results that an earlier release stored."""

from hbounds.config.grid import REVISIONS, Cell, Config
from hbounds.core.errors import note
from hbounds.store.migration.configs import as_trained, outdated_readings
from hbounds.store.migration.stand_ins import readable_records
from hbounds.store.plan import Plan
from hbounds.store.records import Store


def note_retraining(store: Store, config: Config) -> None:
    if as_trained(store, config).revision < REVISIONS["model"]:
        note(
            "a run retrains the models of an earlier release, since training now comes nearer to "
            "the minimizer, and measures what it leaves; the earlier models stay loadable until "
            "they are pruned"
        )


def note_unchecked(plan: Plan) -> None:
    """For a command that only reports: all that the next run will redo, and why."""
    note_retraining(plan.store, plan.config)
    networks = (cell for cell in plan.config.cells.values() if not cell.set.batched)
    if any(_has_earlier_evaluation(plan, cell) for cell in networks):
        note(
            "your networks were evaluated by an earlier release, whose certificate could be false "
            "with max pooling; the next run evaluates them again"
        )
    outdated = outdated_readings(plan.store, plan.config)
    for name in dict.fromkeys(dataset.name for dataset, _ in outdated):
        note(
            f"dataset {name} was prepared by an earlier release, which let some ids and repeated "
            "rows leak, and erased some categories; the next run reads it again, and retrains if "
            "it differs"
        )


def _has_earlier_evaluation(plan: Plan, cell: Cell) -> bool:
    return readable_records(plan, "train", cell) != list(plan.records("train", cell))
