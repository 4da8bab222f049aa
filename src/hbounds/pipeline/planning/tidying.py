"""Clearing what earlier runs left, before any job of a new plan starts."""

from contextlib import suppress

from hbounds.config.wildcards import cells_by_dataset
from hbounds.core.files import remove_parts
from hbounds.store.plan import Plan
from hbounds.store.progress import clear_progress
from hbounds.store.stamps import is_stamped
from hbounds.store.steps import Step, stamped_steps


def tidy(plan: Plan) -> None:
    """Reasons for failing, damaged records, half-written files, and outputs of other configs."""
    for name, job in plan.jobs.items():
        plan.step(name).failure.unlink(missing_ok=True)
        for cell in plan.unfinished(job):
            for record in plan.records(job.kind, cell):
                record.set_aside_if_damaged()
    clear_progress(plan.store)
    remove_parts(plan.root)

    current = {*plan.jobs, *(f"prepare/{dataset}" for dataset in cells_by_dataset(plan.config))}
    for step in stamped_steps(plan.root):
        is_still_true = step.rule == "tabulate_dataset" and is_stamped(plan, step.name)
        if step.wildcards and step.name not in current and not is_still_true:
            _remove(step)


def _remove(step: Step) -> None:
    for file in (*step.outputs, step.stamp_file):
        file.unlink(missing_ok=True)
        with suppress(OSError):  # at the first folder that holds something else
            for folder in file.parents:
                folder.rmdir()
