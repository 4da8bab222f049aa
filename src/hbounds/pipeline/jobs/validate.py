"""The target's risk on the validation part, by the attack that evaluation uses."""

from functools import partial

from hbounds.config.grid import VALIDATION_ROWS, Cell
from hbounds.evaluation.measure import measure
from hbounds.pipeline.jobs.context import JobContext, in_less_room


def validate(context: JobContext, cells: list[Cell]) -> None:
    """Of one stack. Each seed has a part of its own."""
    settings = context.config.evaluation
    for seed in dict.fromkeys(cell.seed for cell in cells):
        own = (cell for cell in cells if cell.seed == seed)
        if not (wanted := list(context.unmeasured(own, lambda c: c.validation_id(settings)))):
            continue
        (example, *_), records, models = zip(*wanted, strict=True)
        held = context.parted(example).validation
        assert held  # the planner has checked that
        rows = held.sample(max(len(context.data.test), VALIDATION_ROWS))
        stack = models[0].joined(*models[1:]).to(context.device)
        work = partial(measure, stack, [], settings=settings.attack_alone())
        found = in_less_room(work, context.over(example, example.gamma, held, rows))
        for record, measured in zip(records, found, strict=True):
            record.write({"risk": measured.target.risk.lo, "rows": len(rows)})
