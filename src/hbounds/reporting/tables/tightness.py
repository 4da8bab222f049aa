"""Each loss's numerically best curve, beside the bounds that are stated for it."""

from collections.abc import Iterator

import pandas as pd

from hbounds.calibration.claims import Inequality
from hbounds.calibration.curve import Curve
from hbounds.reporting.tables.rows import Row
from hbounds.store.plan import Plan
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.setting import Setting

_KEY = ["loss", "classes"]
_CURVE = [*_KEY, "target_regret", "surrogate_regret", "envelope", "p", "scores"]
_TIGHTNESS = [
    *(*_KEY, "theorem", "variant", "standing", "transform", "tightness", "at_target_regret"),
    *("search", "exponent", "floor", "minimal_risk"),
]


def calibration_tables(plan: Plan) -> dict[str, pd.DataFrame]:
    """`calibration` has each curve's points; `tightness` how close each bound comes to them."""
    points, tightness = [], []
    jobs = (job for job in plan.jobs.values() if job.kind == "calibrate")
    for cell in (plan.config.cells[cell_id] for job in jobs for cell_id in job.cells):
        (record,) = plan.records("calibrate", cell)
        if not record.exists() or not (values := record.values()):
            continue
        curve = Curve.from_json(values)
        key = {"loss": str(cell.loss.spec), "classes": len(curve.points[0].p)}
        for point, envelope in zip(curve.points, curve.envelope, strict=True):
            witness = {"p": str(list(point.p)), "scores": str(list(point.scores))}
            points.append(key | vars(point) | witness | {"envelope": envelope})
        key |= {"exponent": curve.exponent, "floor": curve.floor}
        source = cell.loss.spec.build().minimum_source
        key["minimal_risk"] = source if curve.certified else "numerical"
        setting = Setting(len(curve.points[0].p), cell.loss.spec.parameters)
        tightness += [key | row for row in _against(curve, cell.loss, setting)] or [key]
    return {
        "calibration": pd.DataFrame(points, columns=_CURVE).drop_duplicates(),
        "tightness": pd.DataFrame(tightness, columns=_TIGHTNESS).drop_duplicates(),
    }


def _against(curve: Curve, choice: LossChoice, setting: Setting) -> Iterator[Row]:
    for bound in choice.results(setting):
        if bound.obstacle(setting):
            continue
        row: Row = {"theorem": bound.source, "variant": bound.variant}
        row["standing"] = bound.standing(setting)
        if bound.transform:
            form = bound.form(setting)
            claim = Inequality(form.conclusion)
            closest = max(curve.points, key=claim.tightness)
            row |= {"transform": str(form.transform), "tightness": claim.tightness(closest)}
            row["at_target_regret"] = closest.target_regret
            row["search"] = "refuted" if claim.excess(closest) else "not_refuted"
        yield row
