"""The tables whose rows are the points of a curve: over γ, over training, and over a set."""

from hbounds.analysis.bound_curves import BoundCurvePoint
from hbounds.core.interval import Interval
from hbounds.reporting.columns import COUNT, NUMBER, TEXT, Column, TableSpec
from hbounds.reporting.tables.key import CELL_ID, CELL_KEY, SET_KEY

# A row is read from an item of `robustness_curve`: a γ and the risk there.
ROBUSTNESS = TableSpec(
    "robustness",
    "A row for each model and each γ of the grid at which it is attacked.",
    key=CELL_KEY,
    columns=[
        Column("attack_gamma", NUMBER, "The radius of the attack.", lambda item: item[0]),
        *Column[tuple[float, Interval]](
            "target_risk",
            NUMBER,
            "The error at that radius, from the attack to the certificate.",
            lambda item: item[1],
        ).ends(),
    ],
)

# A row is read from a snapshot as training stores it: the step and both regrets.
TRAINING_CURVES = TableSpec(
    "curves",
    "A row for each model and each snapshot of its training.",
    key=[CELL_ID],
    columns=[
        Column("step", COUNT, "The step of training.", lambda snapshot: snapshot[0]),
        Column(
            "target_regret_estimate",
            NUMBER,
            "The target regret, estimated on a sample, and at γ > 0 by a short attack.",
            lambda snapshot: snapshot[1],
        ),
        Column(
            "surrogate_regret_estimate",
            NUMBER,
            "The surrogate regret, estimated in the same way.",
            lambda snapshot: snapshot[2],
        ),
    ],
)

_FROM_BEST_FOUND = "The member's estimation errors, counted from the best members that were found."

# A row is read from a `JudgedFrontierPoint`.
FRONTIER = TableSpec(
    "frontier",
    "A row for each set, loss, γ and level: the worst member that a search found there.",
    key=SET_KEY,
    columns=[
        Column(
            "level",
            NUMBER,
            "The surrogate estimation error that the search aimed at.",
            lambda point: point.found.level,
        ),
        Column(
            "surrogate_estimation_error",
            NUMBER,
            "The member has at most this error. It is above the level where R*'s interval is wide.",
            lambda point: point.surrogate_error,
        ),
        Column(
            "target_risk_found",
            NUMBER,
            "The member has at least this target risk.",
            lambda point: point.found.target.lo,
        ),
        Column(
            "target_risk_bound",
            NUMBER,
            "No member within that surrogate estimation error has a higher target risk.",
            lambda point: point.target_risk_bound,
        ),
        Column("theorem", TEXT, "The result that proves it.", lambda point: point.theorem),
        Column(
            "member_id",
            TEXT,
            "The member's id, which `hb.load_model` takes.",
            lambda point: point.found.member_id,
        ),
        Column(
            "target_estimation_error_estimate",
            NUMBER,
            _FROM_BEST_FOUND,
            lambda point: point.target_error_estimate,
        ),
        Column(
            "surrogate_estimation_error_estimate",
            NUMBER,
            _FROM_BEST_FOUND,
            lambda point: point.surrogate_error_estimate,
        ),
    ],
)


def _least_bound(kind: str) -> Column[BoundCurvePoint]:
    return Column(
        f"{kind}_bound_estimate",
        NUMBER,
        "The least bound of each kind on the target estimation error.",
        lambda point: point.least_bounds.get(kind),
    )


BOUND_CURVES = TableSpec(
    "bound_curves",
    "A row for each set, loss, γ and surrogate estimation error: the bounds, as the figure of the "
    "frontier draws them.",
    key=SET_KEY,
    columns=[
        Column(
            "surrogate_estimation_error_estimate",
            NUMBER,
            "Counted from the best member that was found.",
            lambda point: point.surrogate_error,
        ),
        _least_bound("theorem"),
        _least_bound("distribution"),
        _least_bound("set"),
        _least_bound("conjecture"),
    ],
)
