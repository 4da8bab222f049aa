"""One scheduled job: whatever of its cells the store still lacks."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby

import torch

from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.pipeline.jobs.context import JobContext, halving
from hbounds.pipeline.jobs.device import claimed_device, keep_freed_memory
from hbounds.pipeline.jobs.evaluate import evaluate_stack
from hbounds.pipeline.jobs.train import store_given, train_stack
from hbounds.pipeline.planning.trial import require_unchanged
from hbounds.store.plan import Job, Plan
from hbounds.training.task import without_autograd

log = logging.getLogger("hbounds")


@dataclass(frozen=True)
class JobStep:
    """A part of a job that can fail by itself, with its line in the log."""

    title: str
    work: Callable[[], None]


def run_job(plan: Plan, job: Job) -> None:
    """A step that fails is logged and the others go on; the first failure is raised at the end."""
    require_unchanged(plan.config)
    keep_freed_memory()
    torch.set_num_threads(plan.config.resources.threads)
    all_cells = plan.cells_of(job)
    needs_no_autograd = all(map(_without_autograd, all_cells))
    failures = []
    with claimed_device(_device(plan, job)) as device, torch.inference_mode(needs_no_autograd):
        for _, of_dataset in groupby(plan.unfinished(job), lambda cell: cell.data_id):
            unfinished = list(of_dataset)
            context = JobContext(plan, unfinished[0], device)
            for step in _STEPS[job.kind](context, unfinished, all_cells):
                log.info("%s", step.title)
                try:
                    step.work()
                except OSError:  # such as a full disk, which would fail every other step too
                    raise
                except Exception as error:
                    log.error("failed: %s: %s", step.title, error)
                    failures.append(error)
    if failures:
        raise failures[0]


def _device(plan: Plan, job: Job) -> str:
    if job.kind == "calibrate":
        return "cpu"
    return "cuda" if plan.config.needs_gpu else plan.config.device


def _without_autograd(cell: Cell) -> bool:
    return not cell.objective.traces and without_autograd(cell.set, cell.loss.built())


def _title(verb: str, stack: list[Cell]) -> str:
    one = stack[0]
    return f"{verb} {len(stack)} × {one.dataset.name}, {one.hypothesis.label}, γ = {one.gamma:g}"


def _training_steps(
    context: JobContext, unfinished: list[Cell], all_cells: list[Cell]
) -> Iterator[JobStep]:
    def has_model(cell: Cell) -> bool:
        return context.store.model(cell.id).exists()

    for cell in unfinished:
        if not cell.trained and not has_model(cell):
            store_given(context, cell)

    untrained = [cell for cell in unfinished if not has_model(cell)]
    interrupted = _interrupted_stacks(context, untrained, all_cells)
    resumed = {cell.id for stack in interrupted for cell in stack}
    fresh = context.stacks([cell for cell in untrained if cell.id not in resumed])
    for stack in interrupted + fresh:
        work = partial(halving, partial(train_stack, context), stack)
        yield JobStep(_title("training", stack), work)
        yield from _evaluation_steps(context, stack)

    just_trained = {cell.id for stack in interrupted + fresh for cell in stack}
    yield from _evaluation_steps(context, [c for c in unfinished if c.id not in just_trained])


def _evaluation_steps(context: JobContext, cells: list[Cell]) -> Iterator[JobStep]:
    """Of those cells that have a model."""
    trained = [cell for cell in cells if context.store.model(cell.id).exists()]
    for stack in context.stacks(trained):
        yield JobStep(_title("evaluating", stack), partial(evaluate_stack, context, stack))


def _interrupted_stacks(
    context: JobContext, untrained: list[Cell], all_cells: list[Cell]
) -> list[list[Cell]]:
    """Each goes on with the cells that it had, since float32 training differs in another stack."""
    of_job = {cell.id: cell for cell in all_cells}
    waiting = {cell.id for cell in untrained}
    stacks = []
    for checkpoint in context.store.checkpoints():
        try:
            cell_ids = checkpoint.values().get("cells", [])
        except FileNotFoundError:  # another job has just finished with it
            continue
        if of_job.keys() >= set(cell_ids) and waiting.intersection(cell_ids):
            stacks.append([of_job[cell_id] for cell_id in cell_ids])
            waiting.difference_update(cell_ids)
    return stacks


def _fit_steps(
    context: JobContext, unfinished: list[Cell], all_cells: list[Cell]
) -> Iterator[JobStep]:
    from hbounds.pipeline.jobs.fit import fit_stack

    # Whole stacks, finished cells included, so that an interrupted one finds its checkpoint.
    of_dataset = [cell for cell in all_cells if cell.data_id == context.data_id]
    for stack in context.stacks(of_dataset):
        if any(cell in unfinished for cell in stack):
            work = partial(halving, partial(fit_stack, context), stack)
            yield JobStep(_title("fitting", stack), work)


def _curve_steps(
    context: JobContext, unfinished: list[Cell], all_cells: list[Cell]
) -> Iterator[JobStep]:
    classes = context.data.test.p.shape[1]
    for cell in unfinished:
        title = f"calibrating {cell.loss.spec} at {classes} classes"
        yield JobStep(title, partial(_store_curve, context, cell, classes))


def _store_curve(context: JobContext, cell: Cell, classes: int) -> None:
    from hbounds.calibration.search import calibrate

    outputs = classes + len(cell.target.actions)
    try:
        curve = asdict(calibrate(cell.loss.spec.build(), outputs, quick=True))
    except InputError as error:  # the sweep's own verdicts do not need the curve
        log.warning("no calibration curve for %s: %s", cell.loss.spec, error)
        curve = {}
    context.store.curve(cell.curve_id(classes, context.config.evaluation)).write(curve)


_STEPS = {"train": _training_steps, "fit": _fit_steps, "calibrate": _curve_steps}
