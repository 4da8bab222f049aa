"""Store the validation risk of each candidate among which `select` will choose."""

from functools import partial

from hbounds.config.grid import VALIDATION_ROWS, Cell
from hbounds.evaluation.memory import in_less_room
from hbounds.evaluation.validation import validation_risks
from hbounds.pipeline.jobs.context import JobContext


def validate(context: JobContext, cells: list[Cell]) -> None:
    """For the cells of one stack. Each seed has a validation part of its own."""
    for seed in dict.fromkeys(cell.seed for cell in cells):
        _validate_seed(context, [cell for cell in cells if cell.seed == seed])


def _validate_seed(context: JobContext, cells: list[Cell]) -> None:
    settings = context.config.evaluation
    unmeasured = list(context.unmeasured(cells, lambda cell: cell.validation_id(settings)))
    if not unmeasured:
        return
    wanted_cells, records, models = zip(*unmeasured, strict=True)
    stack = models[0].joined(*models[1:]).to(context.device)

    first = wanted_cells[0]
    held_out = context.with_training_rows(first).validation
    assert held_out  # the planner has checked that
    rows = held_out.sample(max(len(context.data.test), VALIDATION_ROWS))
    distribution = context.over(first, first.gamma, held_out, rows)

    risks = in_less_room(partial(validation_risks, stack, settings=settings), distribution)
    for record, risk in zip(records, risks, strict=True):
        record.write({"risk": risk, "rows": len(rows)})
