"""One scheduled job: whatever of its cells the store still lacks."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import groupby

import torch

from hbounds.config.grid import Cell
from hbounds.core.errors import InputError, Unsound
from hbounds.core.files import digest, sha256
from hbounds.evaluation.measure import measure
from hbounds.evaluation.memory import in_less_room
from hbounds.evaluation.risks import Resumed, copies_of, straight
from hbounds.pipeline.jobs.context import JobContext, halving
from hbounds.pipeline.jobs.device import claimed_device, keep_freed_memory
from hbounds.pipeline.jobs.resumable import rows_to_do
from hbounds.pipeline.jobs.train import store_given, train_stack
from hbounds.pipeline.jobs.validate import validate
from hbounds.pipeline.planning.trial import require_unchanged
from hbounds.store.plan import Job, Plan
from hbounds.training.trainer import without_autograd

log = logging.getLogger("hbounds")
_Step = tuple[str, Callable[[], None]]


def run_job(plan: Plan, job: Job) -> None:
    """A task that fails is logged and the others go on; the first failure is raised at the end."""
    require_unchanged(plan.config)
    keep_freed_memory()
    torch.set_num_threads(plan.config.resources.threads)
    members = {cell_id: plan.config.cells[cell_id] for cell_id in job.cells}
    failures = []
    wanted = "cuda" if plan.config.needs_gpu else plan.config.device
    lean = all(map(_without_autograd, members.values()))
    wanted = "cpu" if job.kind == "calibrate" else wanted
    with claimed_device(wanted) as device, torch.inference_mode(lean):
        for _, run in groupby(plan.unfinished(job), lambda cell: cell.data_id):
            cells = list(run)
            for title, task in _TASKS[job.kind](JobContext(plan, cells[0], device), cells, members):
                log.info("%s", title)
                try:
                    task()
                except OSError:
                    raise
                except Exception as error:
                    log.error("failed: %s: %s", title, error)
                    failures.append(error)
    if failures:
        raise failures[0]


def _without_autograd(cell: Cell) -> bool:
    return not cell.objective.traces and without_autograd(cell.set, cell.loss.built())


def _title(verb: str, cells: list[Cell]) -> str:
    one = cells[0]
    return f"{verb} {len(cells)} × {one.dataset.name}, {one.hypothesis.label}, γ = {one.gamma:g}"


def _run_tasks(context: JobContext, cells: list[Cell], members: dict[str, Cell]) -> Iterator[_Step]:
    untrained = {cell.id: cell for cell in cells if not context.store.model(cell.id).exists()}
    for cell in [cell for cell in untrained.values() if not cell.trained]:
        store_given(context, untrained.pop(cell.id))
    # An interrupted stack goes on as it was, since float32 training is not the same in another.
    resumed = []
    for checkpoint in context.store.checkpoints():
        try:
            ids = checkpoint.values().get("cells", [])
        except FileNotFoundError:  # another job has just finished with it
            continue
        if members.keys() >= set(ids) and untrained.keys() & ids:
            resumed.append([members[cell_id] for cell_id in ids])
            untrained = {key: cell for key, cell in untrained.items() if key not in ids}
    for stack in resumed + context.stacks(list(untrained.values())):
        yield _title("training", stack), partial(halving, partial(train_stack, context), stack)
    for stack in context.stacks([cell for cell in cells if context.store.model(cell.id).exists()]):
        yield _title("evaluating", stack), partial(_evaluate, context, stack)


def _evaluate(context: JobContext, cells: list[Cell]) -> None:
    for gamma in context.config.attacked_at(cells[0]):
        on = context.distribution(cells[0], gamma)
        for part in on.stacks(len(cells), copies_of(on)):
            _measure(context, gamma, cells[part])
    if cells[0].validated:
        validate(context, cells)


def _measure(context: JobContext, gamma: float, cells: list[Cell]) -> None:
    settings = context.config.evaluation
    wanted = list(context.unmeasured(cells, lambda cell: cell.evaluation_id(gamma, settings)))
    if not wanted:
        return
    some, records, (first, *others) = zip(*wanted, strict=True)
    losses = [cell.loss.spec.build() for cell in some if cell.gamma == gamma]
    # Where the rows take several chunks, each cell is alone. A lost model's successor may differ.
    checkpoint = context.store.checkpoint(
        digest([sha256(context.store.model(some[0].id).path), records[0].path.name])
    )
    every = context.config.resources.checkpoint_seconds
    resumed: Resumed = straight if others else partial(rows_to_do, checkpoint, every)
    models = first.joined(*others).to(context.device)
    work = partial(measure, models, losses, settings=settings, resumed=resumed)
    try:
        found = in_less_room(work, context.distribution(some[0], gamma))
    except Unsound as error:  # that cell fails, and the rest of the sweep is tabulated
        if not others:
            log.error("failed: cell %s: %s", some[0].id, error)
            records[0].write({"failure": str(error)})
        for cell in some if others else ():
            _measure(context, gamma, [cell])
    else:
        for record, measured in zip(records, found, strict=True):
            record.write(*measured.pack())
    checkpoint.path.unlink(missing_ok=True)


def _fit_tasks(context: JobContext, cells: list[Cell], members: dict[str, Cell]) -> Iterator[_Step]:
    from hbounds.pipeline.jobs.fit import fit_stack

    # Whole stacks, finished cells included, so that an interrupted one finds its checkpoint.
    for stack in context.stacks([c for c in members.values() if c.data_id == context.data_id]):
        if any(cell in cells for cell in stack):
            yield _title("fitting", stack), partial(halving, partial(fit_stack, context), stack)


def _curve_tasks(
    context: JobContext, cells: list[Cell], members: dict[str, Cell]
) -> Iterator[_Step]:
    from hbounds.calibration.search import calibrate

    classes = context.data.test.p.shape[1]

    def store_curve(cell: Cell) -> None:
        outputs = classes + len(cell.target.actions)
        try:
            curve = asdict(calibrate(cell.loss.spec.build(), outputs, quick=True))
        except InputError as error:  # the sweep's own verdicts do not need the curve
            log.warning("no calibration curve for %s: %s", cell.loss.spec, error)
            curve = {}
        context.store.curve(cell.curve_id(classes, context.config.evaluation)).write(curve)

    for cell in cells:
        yield f"calibrating {cell.loss.spec} at {classes} classes", partial(store_curve, cell)


_TASKS = {"run": _run_tasks, "fit": _fit_tasks, "calibrate": _curve_tasks}
