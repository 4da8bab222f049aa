"""Measure a stack's stored models at each γ, and store the measurements."""

import logging
import time
from functools import partial

from hbounds.config.grid import Cell
from hbounds.core.errors import Unsound
from hbounds.core.files import digest, sha256
from hbounds.core.settings import Stage
from hbounds.evaluation.adversarial_risks import RowsToDo, all_rows, copies_of_point
from hbounds.evaluation.measure import measure
from hbounds.evaluation.memory import in_less_room
from hbounds.pipeline.jobs.context import JobContext
from hbounds.pipeline.jobs.resumable import rows_to_do
from hbounds.pipeline.jobs.validate import validate

log = logging.getLogger("hbounds")


def evaluate_stack(context: JobContext, cells: list[Cell]) -> None:
    first = cells[0]
    for gamma in context.config.attacked_at(first):
        distribution = context.distribution(first, gamma)
        for part in distribution.stacks(len(cells), copies_of_point(distribution)):
            _measure(context, gamma, cells[part])
    if first.validated:
        validate(context, cells)


def _measure(context: JobContext, gamma: float, cells: list[Cell]) -> None:
    """The surrogate is measured only at the γ that the cells were trained at."""
    at_own_gamma = cells[0].gamma == gamma
    stages = Stage.EVALUATION | Stage.SURROGATE if at_own_gamma else Stage.EVALUATION
    settings = context.config.evaluation.seen_by(stages, gamma)
    unmeasured = list(context.unmeasured(cells, lambda cell: cell.evaluation_id(gamma, settings)))
    if not unmeasured:
        return
    wanted, records, models = zip(*unmeasured, strict=True)
    stack = models[0].joined(*models[1:]).to(context.device)
    losses = [context.loss(cell).spec.build() for cell in wanted] if at_own_gamma else []

    # Where the rows take several chunks, each cell is alone, and can resume between them. Its
    # checkpoint is named by the model's bytes, since a lost model's successor may differ.
    model_bytes = sha256(context.store.model(wanted[0].id).path)
    checkpoint = context.store.checkpoint(digest([model_bytes, records[0].path.name]))
    is_alone = len(wanted) == 1
    rows: RowsToDo = all_rows
    if is_alone:
        rows = partial(rows_to_do, checkpoint, context.config.resources.checkpoint_seconds)

    work = partial(measure, stack, losses, settings=settings, rows_to_do=rows)
    start = time.monotonic()
    try:
        measurements = in_less_room(work, context.distribution(wanted[0], gamma))
    except Unsound as error:  # only the cell at fault fails, so each is tried by itself
        if is_alone:
            log.error("failed: cell %s: %s", wanted[0].id, error)
            records[0].write({"failure": str(error)})
        else:
            for cell in wanted:
                _measure(context, gamma, [cell])
    else:
        seconds = time.monotonic() - start
        for record, measured in zip(records, measurements, strict=True):
            values, arrays = measured.pack()
            record.write(values | {"seconds": seconds}, arrays)
    checkpoint.path.unlink(missing_ok=True)
