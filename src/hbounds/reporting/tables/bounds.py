"""`bounds.csv`: a row for each cell and result. A column's value is read from a `Verdict`."""

from hbounds.analysis.verdicts import FiniteSampleBound, Verdict
from hbounds.reporting.columns import (
    BOOLEAN,
    NUMBER,
    TEXT,
    Column,
    InMlflow,
    Row,
    TableSpec,
    row_of,
)
from hbounds.reporting.tables.key import CELL_KEY

# What names a result. These read any value that has the three attributes.
RESULT: list[Column[Verdict]] = [
    Column(
        "theorem",
        TEXT,
        "The result, by its number in the paper or by its name.",
        lambda result: result.theorem,
        mlflow=InMlflow.TAG,
    ),
    Column(
        "variant",
        TEXT,
        "`printed`, `repaired`, `sharper`, `derived` or `user`.",
        lambda result: result.variant,
    ),
    Column(
        "standing",
        TEXT,
        "What is known of the result: `proved`, `estimated`, `refuted`, `conjectured` or `none`; "
        "or `negative`, if it says that no bound exists.",
        lambda result: result.standing,
        heading="Standing",
    ),
]

_FINITE_SAMPLE: list[Column[FiniteSampleBound]] = [
    Column(
        "finite_sample_bound",
        NUMBER,
        "A bound on the population's target regret, from the training risk.",
        lambda bound: bound.regret,
        see="theory.md#a-finite-sample-bound",
    ),
    Column(
        "finite_sample_rows_estimate",
        NUMBER,
        "Where that bound is vacuous, the training rows that it would need.",
        lambda bound: bound.rows_needed,
    ),
]

# MLflow takes the columns of one row for each cell: its least proved theorem.
BOUNDS = TableSpec(
    "bounds",
    "A row for each cell and each result that speaks of its loss. Every cell has the "
    "`Distribution bound`, and [some](theory.md#the-sets-own-bound) the `Set bound`. One whose "
    "loss has no other result also gets the theorem `none`.",
    key=CELL_KEY,
    columns=[
        *RESULT,
        Column(
            "verdict",
            TEXT,
            "`holds`, `violated`, `undecided`, `not_applicable` or `no_bound`.",
            lambda verdict: verdict.verdict,
            see="columns.md#verdicts",
        ),
        Column(
            "reason",
            TEXT,
            "Why there is no certain verdict, such as the condition that fails.",
            lambda verdict: verdict.reason,
        ),
        *Column[Verdict](
            "bound",
            NUMBER,
            "What the result allows the target's estimation error to be: Γ(surrogate est. error + "
            "surrogate gap) − target gap.",
            lambda verdict: verdict.error_bound,
            heading="Bound",
        ).ends(),
        Column(
            "tightness",
            NUMBER,
            "The target regret over what the result allows; 1 is equality.",
            lambda verdict: verdict.tightness,
            heading="Tightness",
            mlflow=InMlflow.METRIC,
        ),
        Column(
            "tightness_basis",
            TEXT,
            "As `basis`; or `attack only`, where upper ends say nothing, and `tightness` is an "
            "estimate from the lower ends.",
            lambda verdict: verdict.tightness_basis,
            mlflow=InMlflow.TAG,
        ),
        Column(
            "vacuous",
            BOOLEAN,
            "Whether the bound allows the worst target regret that any model can have.",
            lambda verdict: verdict.vacuous,
        ),
        Column(
            "pointwise_bound",
            NUMBER,
            "The mean of Γ(conditional surrogate regret): the bound on the target regret before "
            "Jensen's inequality.",
            lambda verdict: verdict.pointwise_bound,
        ),
        Column(
            "transform",
            TEXT,
            "The most target regret at a surrogate regret of r, with its constant rounded. "
            "`psi_inverse` is the inverse of the result's Ψ, the least surrogate regret at each "
            "target regret, where that has no closed form.",
            lambda verdict: verdict.transform,
            heading="Γ(r)",
        ),
        Column(
            "premise",
            TEXT,
            "The verdict on the same inequality at every single point.",
            lambda verdict: verdict.premise,
        ),
        Column(
            "psi_verdict",
            TEXT,
            "The verdict on the form Ψ(target regret) ≤ surrogate regret, where Γ has an inverse.",
            lambda verdict: verdict.psi_verdict,
        ),
        Column(
            "vacuous_because",
            TEXT,
            "What makes the bound vacuous: the `loss`, if Γ(0) is so already; or the `gap`, the "
            "`training`, or `gap and training`, if that part of the surrogate regret would do so "
            "alone. With `no fit` or `gap or training`, the two parts cannot be told apart.",
            lambda verdict: verdict.vacuous_because,
            see="columns.md#verdicts",
        ),
        Column(
            "floor",
            NUMBER,
            "For a negative result, the target regret below which no bound can fall.",
            lambda verdict: verdict.floor,
        ),
        Column(
            "basis",
            TEXT,
            "`certified`; `supplied`, if the verdict rests on your `minimal_risk`; or `estimate`, "
            "if the intervals left it open, and a numerical C* or the attack's risks were taken as "
            "exact.",
            lambda verdict: verdict.basis,
            mlflow=InMlflow.TAG,
        ),
        *Column[Verdict](
            "regret_bound",
            NUMBER,
            "What the result allows the target regret to be: Γ at both ends of the surrogate "
            "regret.",
            lambda verdict: verdict.regret_bound,
        ).ends(),
        Column(
            "bound_estimate",
            NUMBER,
            "One number between `bound_lo` and `bound_hi`.",
            lambda verdict: verdict.error_bound_estimate,
        ),
        Column(
            "mean_gain",
            NUMBER,
            "Z̄, by which a weighted loss's bound is scaled to Z̄·Γ(r/Z̄). Otherwise it is 1.",
            lambda verdict: verdict.scale,
            see="proofs.md#other-targets",
        ),
        *[column.via(lambda verdict: verdict.finite_sample) for column in _FINITE_SAMPLE],
    ],
)


def verdict_row(verdict: Verdict) -> Row:
    """Without the key, for a model outside any sweep."""
    return row_of(BOUNDS.columns, verdict)
