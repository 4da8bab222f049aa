"""`calibration.csv` and `tightness.csv`: each loss's numerically best curve, and the bounds on it.

The curve gives, for each target regret at one point, the least surrogate regret that a search found
with it. A stated bound must allow every point of the curve.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from hbounds.calibration.claims import Inequality
from hbounds.calibration.curve import Curve
from hbounds.reporting.columns import COUNT, NUMBER, TEXT, Column, Row, TableSpec
from hbounds.reporting.tables.bounds import BOUNDS, RESULT
from hbounds.store.plan import Job, Plan
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.setting import Setting


@dataclass(frozen=True)
class LossCurve:
    loss: LossChoice
    curve: Curve

    @property
    def classes(self) -> int:
        return len(self.curve.points[0].p)

    @property
    def minimum_source(self) -> str:
        return self.loss.spec.build().minimum_source if self.curve.certified else "numerical"


@dataclass(frozen=True)
class ResultOnCurve:
    """A result, at the curve's point that comes closest to it. A negative one has only its name."""

    theorem: str
    variant: str
    standing: str
    transform: str | None = None
    tightness: float | None = None
    target_regret: float | None = None
    search: str | None = None


@dataclass(frozen=True)
class TightnessEntry:
    """What a row of `tightness.csv` is read from. A loss with no result has one without."""

    searched: LossCurve
    result: ResultOnCurve | None


_KEY: list[Column[LossCurve]] = [
    Column("loss", TEXT, "The surrogate.", lambda searched: str(searched.loss.spec)),
    Column(
        "classes",
        COUNT,
        "The number of classes, c.",
        lambda searched: searched.classes,
        heading="Classes",
    ),
]

# A row is read from a point of the curve, and the envelope's height there.
CALIBRATION = TableSpec(
    "calibration",
    "A row for each point of a loss's numerically best curve, at γ = 0 on a complete set.",
    key=_KEY,
    columns=[
        Column(
            "target_regret",
            NUMBER,
            "The conditional target regret.",
            lambda pair: pair[0].target_regret,
        ),
        Column(
            "surrogate_regret",
            NUMBER,
            "The least conditional surrogate regret that was found with it.",
            lambda pair: pair[0].surrogate_regret,
        ),
        Column("envelope", NUMBER, "The convex envelope of the curve.", lambda pair: pair[1]),
        Column("p", TEXT, "The p(y|x) that attains it.", lambda pair: str(list(pair[0].p))),
        Column("scores", TEXT, "The scores that do.", lambda pair: str(list(pair[0].scores))),
    ],
)

_OF_RESULT: list[Column] = [
    *RESULT,
    BOUNDS.column("transform"),
    Column(
        "tightness",
        NUMBER,
        "The most t/Γ(r) that a search found, for a target regret t and a surrogate regret r.",
        lambda result: result.tightness,
        heading="Tightness found",
    ),
    Column(
        "at_target_regret", NUMBER, "The t at which it is.", lambda result: result.target_regret
    ),
    Column(
        "search",
        TEXT,
        "`refuted` if that tightness is above 1.",
        lambda result: result.search,
        heading="Search",
    ),
]

TIGHTNESS = TableSpec(
    "tightness",
    "A row for each such curve and each result that is held against it.",
    key=_KEY,
    columns=[
        *[column.via(lambda entry: entry.result) for column in _OF_RESULT],
        Column(
            "exponent",
            NUMBER,
            "Near 0, r grows as t to this power.",
            lambda entry: entry.searched.curve.exponent,
            heading="Exponent (estimate)",
        ),
        Column(
            "floor",
            NUMBER,
            "The most target regret t that was found at r = 0.",
            lambda entry: entry.searched.curve.floor,
            heading="Floor found",
        ),
        Column(
            "minimal_risk",
            TEXT,
            "Where C*, the least risk at one point, comes from.",
            lambda entry: entry.searched.minimum_source,
            heading="C*",
        ),
    ],
)


def calibration_tables(plan: Plan, jobs: Iterable[Job]) -> dict[str, pd.DataFrame]:
    """Of the curves that those jobs have stored."""
    points: list[Row] = []
    tightness: list[Row] = []
    for searched in _stored_curves(plan, jobs):
        curve = searched.curve
        points += CALIBRATION.rows(searched, zip(curve.points, curve.envelope, strict=True))
        entries = [TightnessEntry(searched, result) for result in _results_on(searched)]
        tightness += TIGHTNESS.rows(searched, entries or [TightnessEntry(searched, None)])
    return {CALIBRATION.name: CALIBRATION.frame(points), TIGHTNESS.name: TIGHTNESS.frame(tightness)}


def _stored_curves(plan: Plan, jobs: Iterable[Job]) -> Iterator[LossCurve]:
    cells = [cell for job in jobs if job.kind == "calibrate" for cell in plan.cells_of(job)]
    for cell in cells:
        (record,) = plan.records("calibrate", cell)
        values = record.values() if record.exists() else None
        if values:
            yield LossCurve(cell.loss, Curve.from_json(values))


def _results_on(searched: LossCurve) -> Iterator[ResultOnCurve]:
    setting = Setting(searched.classes, searched.loss.spec.parameters)
    for bound in searched.loss.results(setting):
        if bound.obstacle(setting):
            continue
        if bound.transform is None:
            yield ResultOnCurve(bound.source, bound.variant, bound.standing(setting))
            continue
        form = bound.form(setting)
        claim = Inequality(form.conclusion)
        closest = max(searched.curve.points, key=claim.tightness)
        yield ResultOnCurve(
            theorem=bound.source,
            variant=bound.variant,
            standing=bound.standing(setting),
            transform=str(form.transform),
            tightness=claim.tightness(closest),
            target_regret=closest.target_regret,
            search="refuted" if claim.excess(closest) else "not_refuted",
        )
