"""Regrets and verdicts for the scores of any model, judged among all functions."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from hbounds.analysis.assessment import Problem, assess
from hbounds.attacks.threat import Threat
from hbounds.core.errors import InputError, under
from hbounds.data.scores import read_target, read_with_classes
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.sampling import Sample
from hbounds.hypotheses.free_scores import TableStack
from hbounds.hypotheses.sets import AllFunctions
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.targets.base import ZERO_ONE
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.minimal_risk import tried
from hbounds.theory.setting import Setting

_WORST_ROWS = 10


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
) -> dict[str, Any]:
    """What `hbounds audit --json` prints.

    `scores` is [n, c], with a column more for each further action of the target, and
    `labels` holds hard labels, probabilities or counts. Each is an array,
    a data frame or a file. `loss` is a name, a `Loss` or a function. `target` is as in a config.
    """
    spec = LossSpec.parse(loss, zero_sum=zero_sum, minimal_risk=minimal_risk, declares=declares)
    with under("target"):
        named, experts = read_target(target)
    choice = LossChoice(spec, bound=bound, weighted=weighted).under(named.picks, len(named.actions))
    given, points, names = read_with_classes(scores, labels, named.actions, experts)
    judged_by, h, p = named.on(names, points.p), *map(torch.from_numpy, (given, points.outcomes))
    (rows, outputs), spec = h.shape, choice.spec
    with under("bound"):
        choice.results(Setting(outputs, spec.parameters))
    tried(spec, outputs)
    notes = []
    are_probabilities = bool((h >= 0).all() and ((h.sum(-1) - 1).abs() < 0.02).all())
    if from_probabilities:
        if not are_probabilities:
            raise InputError("the scores are not probabilities; leave out --from-probabilities")
        tiny = torch.finfo(h.dtype).tiny
        if zeros := int((h == 0).sum()):
            notes.append(f"{zeros} probabilities are 0, and were taken as {tiny:.0e}")
        h = h.clamp(min=tiny).log()
    elif are_probabilities:
        notes.append("the scores look like probabilities; if they are, add --from-probabilities")

    shape = torch.zeros(rows, 1, dtype=h.dtype), p, AllFunctions(), Threat(2.0, 0.0)
    on = Distribution(*shape, judged_by, weighted=choice.is_weighted)
    model = TableStack(on.hypothesis, 2.0, {"table": h[None]}, (False,))
    (found,) = assess(model, Problem(on, Sample.of(points.outcomes, None, judged_by), [choice]))
    measured = found.measured
    assert measured and measured.surrogate
    if len(undefined := (surrogate := measured.surrogate).undefined_points):
        raise InputError(
            f"{spec} gives NaN on the scores of row {undefined[0]}, counting from 0; "
            "look for an overflow, a log of 0, or 0/0"
        )
    regrets = measured.target.conditional_regret.hi
    by_row = {"row": np.arange(rows), "predicted": measured.decisions.predicted.tolist()}
    by_row["likeliest"] = ZERO_ONE.decide(points.p).numpy()
    if not judged_by.is_zero_one:
        by_row["cheapest"] = judged_by.decide(judged_by.gain(p)).tolist()
    by_row |= {"target_regret": regrets, "surrogate_regret": surrogate.conditional_regret.lo}
    worst = pd.DataFrame(by_row)[regrets > 0].nlargest(_WORST_ROWS, "target_regret")
    return {
        **{"loss": str(spec), "rows": rows, "classes": len(names), "target": judged_by.name},
        **{"weighted": choice.is_weighted, "clean_error": measured.summary.clean_error},
        **{name: found.columns[name] for name in ("abstention_rate", "kept_error")},
        "target_risk": measured.target.risk.hi,
        **measured.target.regret.columns("target_regret"),
        **surrogate.regret.columns("surrogate_regret"),
        "bounds": [asdict(row) for row in found.verdicts],
        "worst_rows": worst.to_dict("records"),
        "notes": notes,
    }
