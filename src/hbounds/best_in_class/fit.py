"""The best-in-class fit: what can be found of R* for some losses of one set, and for the target.

`members.py` finds the best members, and `ends.py` turns them and their certificates into both ends
of R*. From each loss's best member, `frontier.py` then looks for the worst ones near it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from hbounds.best_in_class.ends import FitRows, Fitter, score, with_member
from hbounds.best_in_class.frontier import worst_members
from hbounds.best_in_class.results import BestInClassFit, FailedFit, FrontierPoint
from hbounds.core.errors import Unsound
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.task import Learner
from hbounds.training.trainer import Trainer

# The frontier has several members for each loss, which need only show what an attack finds.
_FRONTIER_BUDGETS = EvaluationSettings(
    attack_steps=5, branches=0, milp_programs=0, loss_branches=5000, bound_labels=0
)


@dataclass(frozen=True)
class FitWithMembers:
    """A loss's fit, and its frontier's members. Until they are found, it is their start alone."""

    fit: BestInClassFit | FailedFit
    members: Stack | None = None


class Checkpoints:
    """The places at which a caller can save the work, and resume it. This one saves nothing."""

    def train(self, stage: str, trainer: Trainer) -> None:
        """Take the trainer of the `reference` or of the `fit` to its last step."""
        trainer.finished()

    def loss(self, name: str, work: Callable[[], FitWithMembers]) -> FitWithMembers:
        """One loss's fit, before its frontier."""
        return work()


NO_CHECKPOINTS = Checkpoints()


def fit_best_in_class(
    rows: FitRows,
    learners: Mapping[str, Learner],
    settings: EvaluationSettings,
    finished: Collection[str] = (),
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> dict[str, FitWithMembers]:
    """Each learner's fit, under its name, unless that is `finished`. All train in one stack."""
    fitter = Fitter(rows, list(learners.values()), settings, checkpoints.train)
    fits = {}
    for index, name in enumerate(learners):
        if name not in finished:
            work = partial(_or_failure, partial(_before_frontier, fitter, index))
            fits[name] = checkpoints.loss(name, work)

    starts = {name: found.members for name, found in fits.items() if found.members}
    if not starts:
        return fits
    levels = settings.frontier
    losses = [learners[name].loss for name in starts]
    first, *others = starts.values()
    stack = first.joined(*others).to(rows.evaluation.x.device)
    worst = worst_members(stack, losses, rows.evaluation, levels)
    for place, (name, loss) in enumerate(zip(starts, losses, strict=True)):
        members = worst[place * len(levels) : (place + 1) * len(levels)]
        work = partial(_with_frontier, name, fits[name], members, loss, rows.evaluation, levels)
        fits[name] = _or_failure(work)
    return fits


def _or_failure(work: Callable[[], FitWithMembers]) -> FitWithMembers:
    """Crossed ends fail the cells of one loss, and the other losses go on."""
    try:
        return work()
    except Unsound as error:
        return FitWithMembers(FailedFit(f"in the best-in-class fit, {error}"))


def _before_frontier(fitter: Fitter, index: int) -> FitWithMembers:
    fit, best = fitter.fit(index)
    has_mass = fitter.rows.evaluation.mass.any()
    if fitter.settings.frontier and has_mass and best and best.affine and best.is_finite():
        return FitWithMembers(fit, best)
    return FitWithMembers(fit)


def _with_frontier(
    name: str,
    before: FitWithMembers,
    members: Stack,
    loss: Loss,
    evaluation: Distribution,
    levels: tuple[float, ...],
) -> FitWithMembers:
    """`members` has one for each level. A level takes a lower one's member where that is worse."""
    fit = before.fit
    assert isinstance(fit, BestInClassFit)
    points: list[FrontierPoint] = []
    measurements = score(members, loss, evaluation, _FRONTIER_BUDGETS)
    for place, (level, measured) in enumerate(zip(levels, measurements, strict=True)):
        assert measured.surrogate
        fit = with_member(fit, measured)
        point = FrontierPoint(
            level, f"{name}-{place}", measured.target.risk, measured.surrogate.risk
        )
        if points and points[-1].target.lo > point.target.lo:
            point = replace(points[-1], level=level)
        points.append(point)
    return FitWithMembers(replace(fit, frontier=tuple(points)), members)
