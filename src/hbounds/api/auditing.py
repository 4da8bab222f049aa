"""Regrets and verdicts for the scores of any model, judged among all functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from hbounds.analysis.assessment import assess
from hbounds.analysis.model_analysis import ModelAnalysis
from hbounds.attacks.threat import Threat
from hbounds.core.errors import InputError, under
from hbounds.data.scores import read_scores_and_labels, read_target
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.free_scores import TableStack
from hbounds.hypotheses.sets import AllFunctions
from hbounds.losses.priors import read_priors
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.reporting.tables.bounds import verdict_row
from hbounds.reporting.tables.cells import network_row
from hbounds.reporting.tables.outcome import NetworkOutcome
from hbounds.targets.base import ZERO_ONE
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.minimal_risk import load_after_trials
from hbounds.theory.setting import Setting

_WORST_ROWS = 10
_SUM_TOLERANCE = 0.02  # probabilities that were rounded for a file need not sum to 1
# Those of `cells.csv` that an audit gives.
_COLUMNS = [
    "loss",
    "classes",
    "target",
    "weighted",
    "clean_error",
    "abstention_rate",
    "kept_error",
    "target_regret_lo",
    "target_regret_hi",
    "surrogate_regret_lo",
    "surrogate_regret_hi",
]


def audit(
    scores: Any,
    labels: Any,
    loss: LossLike,
    *,
    from_probabilities: bool = False,
    bound: str | None = None,
    zero_sum: bool = False,
    minimal_risk: LossLike | None = None,
    declares: str | Sequence[str] = (),
    target: Any = "zero_one",
    weighted: bool | None = None,
    priors: Any = None,
) -> dict[str, Any]:
    """What `hbounds audit --json` prints.

    `scores` is [n, c]. `labels` holds indices, names that match the scores' header, probabilities
    or counts. Each is an array, a data frame, or a file: `.npy`, or any table that a sweep reads.
    `loss` is a name, a `Loss` or a function, and `bound` adds a conjecture.

    `target` is as in a config. The scores of its further actions are the last columns, or those
    named for them. Its `expert` is a further column of the labels, a file, or an array.

    `priors` is a share or a count for each class of the model's training set, in the order of the
    scores. A dict or a series is matched by the classes' names, or by their numbers from 0. The
    priors go to a loss that takes them. Under `balanced`, an unweighted surrogate is judged at
    those shares.

    The result has some columns of `cells.csv`, and the rows of `bounds.csv` under `bounds`. In
    the command's JSON, an infinite end is `null`.

    It needs about ten times the memory of the scores in float64: 4 GB for 50,000 × 1,000. A row's
    labels that have any probability, times the classes, may be at most 25 million.
    """
    spec = LossSpec.parse(loss, zero_sum=zero_sum, minimal_risk=minimal_risk, declares=declares)
    with under("target"):
        named, experts = read_target(target)
    choice = LossChoice(spec, bound=bound, weighted=weighted).under(named.picks, len(named.actions))
    given, points, classes = read_scores_and_labels(scores, labels, named.actions, experts)
    rows, outputs = given.shape
    shares = choice.shares_for(read_priors(priors, classes), len(classes))
    choice = choice.with_priors(shares)
    # A faulty bound or loss is refused before the work starts.
    with under("bound"):
        choice.results(Setting(outputs, choice.spec.constants))
    load_after_trials(choice.spec, outputs)
    table, notes = _as_scores(torch.from_numpy(given), from_probabilities)

    # The model is a table of scores, so the points need no features.
    distribution = Distribution(
        x=torch.zeros(rows, 1, dtype=table.dtype),
        p=torch.from_numpy(points.outcomes),
        hypothesis=AllFunctions(),
        threat=Threat(2.0, 0.0),
        target=named.on(classes, points.p).at_shares(shares),
        weighted=choice.is_weighted,
    )
    stack = TableStack(distribution.hypothesis, 2.0, {"table": table[None]}, (False,))
    sample = Sample.of(points.outcomes, None, distribution.target)
    (assessment,) = assess(stack, [choice], distribution, sample, EvaluationSettings())
    model = assessment.model
    assert model
    undefined = model.surrogate.measured.undefined_points
    if len(undefined):
        raise InputError(
            f"{choice.spec} gives NaN on the scores of row {undefined[0]}, counting from 0; "
            "look for an overflow, a log of 0, or 0/0"
        )

    columns = network_row(NetworkOutcome(choice, distribution, len(classes), model))
    return {
        **{name: columns[name] for name in _COLUMNS},
        "rows": rows,
        "target_risk": model.target.measured.risk.hi,
        "bounds": [verdict_row(verdict) for verdict in assessment.verdicts],
        "worst_rows": _worst_rows(model, distribution, points.p),
        "notes": notes,
    }


def _as_scores(given: torch.Tensor, from_probabilities: bool) -> tuple[torch.Tensor, list[str]]:
    """The scores, or the logarithms of probabilities, with any notes for the user."""
    sum_to_one = ((given.sum(-1) - 1).abs() < _SUM_TOLERANCE).all()
    are_probabilities = bool((given >= 0).all() and sum_to_one)
    if not from_probabilities:
        note = "the scores look like probabilities; if they are, add --from-probabilities"
        return given, [note] if are_probabilities else []
    if not are_probabilities:
        raise InputError("the scores are not probabilities; leave out --from-probabilities")
    tiny = torch.finfo(given.dtype).tiny
    zeros = int((given == 0).sum())
    notes = [f"{zeros} probabilities are 0, and were taken as {tiny:.0e}"] if zeros else []
    return given.clamp(min=tiny).log(), notes


def _worst_rows(
    model: ModelAnalysis, distribution: Distribution, label_probabilities: np.ndarray
) -> list[dict[str, Any]]:
    """The rows that add most to the target regret."""
    target = distribution.target
    regrets = model.target.measured.conditional_regret.hi
    by_row = {
        "row": np.arange(len(regrets)),
        "predicted": model.measured.decisions.predicted.tolist(),
        "likeliest": ZERO_ONE.decide(label_probabilities).numpy(),
    }
    if not target.is_zero_one:
        by_row["cheapest"] = target.decide(target.gain(distribution.p)).tolist()
    by_row["target_regret"] = regrets
    by_row["surrogate_regret"] = model.surrogate.measured.conditional_regret.lo
    worst = pd.DataFrame(by_row)[regrets > 0].nlargest(_WORST_ROWS, "target_regret")
    return worst.to_dict("records")
