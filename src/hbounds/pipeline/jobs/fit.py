"""The job of best-in-class fits: it finds their rows, keeps their checkpoints, and stores them."""

from collections.abc import Callable
from dataclasses import dataclass

from hbounds.best_in_class.ends import FitRows, is_worth_fitting
from hbounds.best_in_class.fit import Checkpoints, FitWithMembers, fit_best_in_class
from hbounds.config.frozen import freeze
from hbounds.config.grid import Cell
from hbounds.core.files import digest
from hbounds.core.settings import Stage
from hbounds.evaluation.sampling import Sample
from hbounds.pipeline.jobs.context import JobContext, learner
from hbounds.pipeline.jobs.resumable import train_to_end
from hbounds.store.fits import pack_fit, unpack_fit
from hbounds.store.models import frontier_arrays, member_of
from hbounds.store.records import Record
from hbounds.training.task import Trainer


@dataclass(frozen=True)
class StoredCheckpoints(Checkpoints):
    """Of one stack, whose `cells` go by their fit's id."""

    context: JobContext
    cells: dict[str, Cell]

    def train(self, stage: str, trainer: Trainer) -> None:
        seconds = self.context.config.resources.checkpoint_seconds
        train_to_end(trainer, self._of_stage(stage), seconds, {})

    def loss(self, name: str, work: Callable[[], FitWithMembers]) -> FitWithMembers:
        record = self.context.store.checkpoint(name)
        if not record.exists():
            _write(record, work(), self.cells[name])
        values, arrays = record.read()
        return FitWithMembers(unpack_fit(values, arrays), member_of(self.cells[name], arrays, 0))

    def delete(self) -> None:
        of_losses = [self.context.store.checkpoint(name) for name in self.cells]
        for record in (self._of_stage("reference"), self._of_stage("fit"), *of_losses):
            record.path.unlink(missing_ok=True)

    def _of_stage(self, stage: str) -> Record:
        return self.context.store.checkpoint(digest([stage, list(self.cells)]))


def fit_stack(context: JobContext, stack: list[Cell]) -> None:
    settings = context.config.evaluation.seen_by(Stage.FIT, stack[0].gamma)
    cells = {cell.fit_id(settings): cell for cell in stack}
    checkpoints = StoredCheckpoints(context, cells)
    losses = {name: context.loss(cell) for name, cell in cells.items()}
    fits = fit_best_in_class(
        rows=_rows(context, stack[0], settings.fit_points),
        learners={name: learner(loss, seed=0, rate=None) for name, loss in losses.items()},
        settings=settings,
        finished=[name for name in cells if context.store.fit(name).exists()],
        checkpoints=checkpoints,
    )
    for name, found in fits.items():
        _write(context.store.fit(name), found, cells[name])
    checkpoints.delete()


def _rows(context: JobContext, cell: Cell, fit_points: int | None) -> FitRows:
    test = context.data.test
    evaluation = context.distribution(cell, cell.gamma)
    training = None
    if is_worth_fitting(evaluation):
        training = context.reference_rows(cell)
    return FitRows(
        evaluation=evaluation,
        sample=Sample.of(test.own_outcomes, test.groups, evaluation.target, evaluation.repeats),
        fitted=evaluation[test.sample(fit_points)],
        training=training,
        searches=context.searches[cell.set, cell.gamma, cell.target],
    )


def _write(record: Record, found: FitWithMembers, cell: Cell) -> None:
    """With the frontier's members goes a cell of their set and loss, by which they are loaded."""
    values, arrays = pack_fit(found.fit)
    if found.members:
        values["cell"] = freeze(cell)
        arrays |= frontier_arrays(found.members)
    record.write(values, arrays)
