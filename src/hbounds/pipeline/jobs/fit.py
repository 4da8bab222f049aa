"""Best-in-class fits, all scored on the evaluation rows.

Those that were also fitted to them give the ends of R*. The references were fitted to all the
training rows, and speak of the population's.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hbounds.best_in_class import meeting_points
from hbounds.best_in_class.frontier import worst_members
from hbounds.best_in_class.set_bound import over_all, set_bound
from hbounds.best_in_class.target_search import lead_of_search
from hbounds.config.frozen import freeze
from hbounds.config.grid import Cell
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.results import stacked
from hbounds.evaluation.sampling import Sample
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.pipeline.jobs.best_members import UPPER_ENDS, BestMembers, is_finite
from hbounds.pipeline.jobs.context import JobContext, in_less_room
from hbounds.store.models import frontier_arrays, member_of
from hbounds.theory.minimal_risk import weighted_minimum

_WITNESSES = replace(UPPER_ENDS, attack_steps=5, branches=0, loss_branches=5000)


def fit_stack(context: JobContext, cells: list[Cell]) -> None:
    """Each loss's fit is a checkpoint until their frontiers have been searched, together."""
    first, settings, store = cells[0], context.config.evaluation, context.store
    whole = context.distribution(first, first.gamma)
    parts = []
    # Under an adversary a fit's risk has an upper end only if it can be certified, which a user's
    # network seldom can be after PGD.
    if (first.set.certified and first.set.batched) or not first.gamma:
        inside = whole[context.data.test.sample(settings.fit_points)]
        train = context.over(first, first.gamma, context.data.train, slice(None))
        reference = BestMembers(context, cells, train, None)
        parts = [BestMembers(context, cells, inside, reference), reference]
    searched = [part.searched for part in parts if part.searched]
    lead = lead_of_search(searched, [part.on for part in parts]) if len(searched) == 2 else 0.0

    drafts = {cell.id: store.checkpoint(cell.fit_id(settings)) for cell in cells}
    wanted = [cell for cell in cells if not store.fit(cell.fit_id(settings)).exists()]
    for cell in (cell for cell in wanted if not drafts[cell.id].exists()):
        values, arrays = _or_failure(partial(_found, context, cell, parts))
        drafts[cell.id].write(values | {"target_lead": lead}, arrays)
    found = {cell.id: drafts[cell.id].read() for cell in wanted}
    for cell, members in _frontiers(context, wanted, {key: found[key][1] for key in found}):
        found[cell.id] = _or_failure(
            partial(_with_frontier, context, cell, members, *found[cell.id])
        )
    for cell in wanted:
        store.fit(cell.fit_id(settings)).write(*found[cell.id])
    for checkpoint in (*drafts.values(), *(part.checkpoint for part in parts)):
        checkpoint.path.unlink(missing_ok=True)


def _or_failure(work: Callable[[], tuple[dict, dict]]) -> tuple[dict, dict]:
    try:
        return work()
    except Unsound as error:
        return {"failure": f"in the best-in-class fit, {error}"}, {}


def _found(context: JobContext, cell: Cell, parts: list[BestMembers]) -> tuple[dict, dict]:
    """The values and arrays of a cell's record. Its frontier is as yet the best member alone."""
    on, loss = context.distribution(cell, cell.gamma), cell.loss.spec.build()
    test, settings = context.data.test, context.config.evaluation
    sample, budget = (
        Sample.of(test.own_outcomes, test.groups, on.target, on.repeats),
        settings.meeting_points,
    )
    values: dict[str, Any] = {"rows": len(context.data.train)}
    values["surrogate_met"] = meeting_points.surrogate_lower_end(on, loss, budget)
    values["target_met"] = on.once(meeting_points.target_lower_end, budget)
    _add_members(values, _of_constants(loss, on))
    arrays, lines = dict[str, np.ndarray](), None
    for part in parts:
        model, certified = part.of(cell)
        if part.certifies and certified:  # the points left out add a risk of at least 0
            values["surrogate_lo"] = certified.lower * len(part.on.x) / len(on.x)
            lines = over_all(set_bound(loss, part.on, certified.certificate), part.on, on)
        if (
            part.certifies
            and settings.frontier
            and model.affine
            and is_finite(model)
            and on.mass.any()
        ):
            arrays |= frontier_arrays(model)
        # The cross-entropy's fit comes last, so that its rows are the target's for every loss.
        for found in filter(None, (part.measured(model, loss), *part.for_target)):
            values["separates"] = values.get("separates") or found.summary.separates
            for side, by_row in found.by_row(sample).items():
                _add_members(values, {side: getattr(found, side).risk})
                arrays[f"{side}_{part.name}"] = stacked(by_row)
        if part.searched and not part.certifies:
            arrays["target_search"] = stacked(part.for_target[0].by_row(sample)["target"])
    if not lines and (certificate := meeting_points.dual_certificate(on, loss, budget)):
        lines = set_bound(loss, on, certificate)
    if lines:
        arrays["set_bound"] = np.stack([lines.slopes, lines.heights])
    return values, arrays


def _add_members(values: dict[str, Any], risks: dict[str, Interval]) -> None:
    """Every member's risk is an upper end of R*."""
    for side, risk in risks.items():
        for key, end in zip((f"{side}_attacked", f"{side}_hi"), risk, strict=True):
            values[key] = min(values.get(key, math.inf), end)


def _of_constants(loss: Loss, on: Distribution) -> dict[str, Interval]:
    """They are members too, and descent on a ρ-margin loss can miss them."""
    box = on.hypothesis.origin_range
    surrogate = math.inf if box is None else float(weighted_minimum(loss, on.mass.mean(0), box).hi)
    target = on.target.constant_risk(on.p) if box else math.inf
    return {"target": Interval.exact(target), "surrogate": Interval.exact(surrogate)}


def _frontiers(
    context: JobContext, cells: list[Cell], arrays: dict[str, dict]
) -> Iterator[tuple[Cell, Stack]]:
    """For each cell that has a best member, one at each level."""
    best = [(cell, model) for cell in cells if (model := member_of(cell, arrays[cell.id], 0))]
    if best:
        cells, (first, *others) = [cell for cell, _ in best], [model for _, model in best]
        on, levels = (
            context.distribution(cells[0], cells[0].gamma),
            context.config.evaluation.frontier,
        )
        losses = [cell.loss.spec.build() for cell in cells]
        found = worst_members(first.joined(*others).to(context.device), losses, on, levels)
        for place, cell in enumerate(cells):
            yield cell, found[place * len(levels) : (place + 1) * len(levels)]


def _with_frontier(
    context: JobContext, cell: Cell, members: Stack, values: dict, arrays: dict
) -> tuple[dict, dict]:
    """A level takes a lower level's member where that is worse."""
    settings, rows = context.config.evaluation, []
    work = partial(measure, members, [cell.loss.spec.build()] * len(members), settings=_WITNESSES)
    measured = in_less_room(work, context.distribution(cell, cell.gamma))
    found = [{side: getattr(m, side).risk for side in ("target", "surrogate")} for m in measured]
    for place, level in enumerate(settings.frontier):
        _add_members(values, found[place])
        worst = max(range(place, -1, -1), key=lambda index: found[index]["target"].lo)
        risks = {side: list(risk) for side, risk in found[worst].items()}
        rows.append({"level": level, "member_id": f"{cell.fit_id(settings)}-{worst}", **risks})
    return values | {"cell": freeze(cell), "frontier": rows}, arrays | frontier_arrays(members)
