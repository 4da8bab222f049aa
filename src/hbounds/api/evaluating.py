"""`hb.evaluate`: any network's risks and verdicts, as a member of the set of all functions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hbounds.analysis.assessment import assess
from hbounds.attacks.threat import Threat
from hbounds.config.top_level_types import Gamma, Norm
from hbounds.core import settings
from hbounds.core.errors import InputError, under
from hbounds.core.validation import validate
from hbounds.data.preparation.relabel import pooled
from hbounds.data.scores import read_scores_and_labels, read_target
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.recognition import as_member
from hbounds.losses.priors import read_priors
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.reporting.tables.bounds import verdict_row
from hbounds.reporting.tables.cells import network_row
from hbounds.reporting.tables.outcome import NetworkOutcome
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.minimal_risk import load_after_trials
from hbounds.theory.setting import Setting


def evaluate(
    network: nn.Module,
    x: Any,
    labels: Any,
    loss: LossLike = "logistic",
    gamma: float | str = 0.0,
    norm: float | str = "inf",
    clip: tuple[Any, Any] | None = None,
    *,
    bound: str | None = None,
    target: Any = "zero_one",
    weighted: bool | None = None,
    priors: Any = None,
    **evaluation: Any,
) -> dict[str, Any]:
    """The columns of `cells.csv` that need no R*, and the rows of `bounds.csv` under `bounds`.

    `x` is [n, …], as the network takes it, and `labels` holds indices, probabilities or counts.
    Each end of `clip` is a number, or has one for each channel or each value of a row.
    `target` is as in a config, with classes named by index.
    `priors` is a share or a count for each class of the network's training set.
    Further keywords are the keys of the config's `evaluation`. The network is left unchanged.
    """
    if not isinstance(network, nn.Module):
        raise InputError(f"network: a {type(network).__name__} is not a torch.nn.Module")
    radius: float = validate(Gamma, gamma, "gamma")
    p_norm: float = validate(Norm, norm, "norm")
    with under("target"):
        named, experts = read_target(target)
        obstacle = named.obstacle(radius)
        if obstacle:
            raise InputError(obstacle)
    budgets = EvaluationSettings(**settings.read(EvaluationSettings, evaluation, "evaluate"))
    choice = LossChoice(LossSpec.parse(loss), bound=bound, weighted=weighted)
    choice = choice.under(named.picks, len(named.actions))

    rows = _rows(x)
    device = next((p.device for p in network.parameters()), torch.device("cpu"))
    model = as_member(network, rows, p_norm, choice.spec.zero_sum).to(device)
    flat = rows.flatten(1).to(device)
    threat = Threat(p_norm, radius, clip=_box(clip, rows.to(device)))
    with torch.no_grad():  # the scores show how many classes the labels must have
        (scores,) = Distribution(flat, flat[:, :1], model.hypothesis, threat).scores(model)
    _, given, classes = read_scores_and_labels(scores, labels, named.actions, experts)
    shares = choice.shares_for(read_priors(priors, classes), len(classes))
    choice = choice.with_priors(shares)
    points = pooled(replace(given, stored=flat.cpu().numpy()))[0]
    distribution = Distribution(
        x=flat,
        p=flat.new_tensor(points.outcomes),
        hypothesis=model.hypothesis,
        threat=threat,
        target=named.on(classes, points.p).at_shares(shares),
        weighted=choice.is_weighted,
        unpooled=flat.new_tensor(points.own_outcomes),
    )

    # A faulty bound or loss is refused before the work starts.
    with under("bound"):
        choice.results(Setting(distribution.outputs, choice.spec.constants))
    load_after_trials(choice.spec, distribution.outputs)

    sample = Sample.of(points.own_outcomes, None, distribution.target)
    (assessment,) = assess(model, [choice], distribution, sample, budgets)
    assert assessment.model
    outcome = NetworkOutcome(choice, distribution, len(classes), assessment.model)
    return network_row(outcome) | {"bounds": [verdict_row(row) for row in assessment.verdicts]}


def _rows(x: Any) -> Tensor:
    try:
        rows = torch.asarray(getattr(x, "to_numpy", lambda: x)(), dtype=torch.float64, copy=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"x: is not an array of numbers ({error})") from None
    if rows.ndim < 2 or not rows.numel():
        raise InputError(f"x: the shape is {list(rows.shape)}; give a row for each point, [n, …]")
    finite = rows.flatten(1).isfinite().all(1)
    if not finite.all():
        raise InputError(f"x: row {int((~finite).nonzero()[0])} holds NaN or ∞; fill it in")
    return rows.detach().cpu()


def _box(clip: Any, x: Tensor) -> Tensor | None:
    if clip is None:
        return None
    try:
        lo, hi = (_spread(torch.as_tensor(e, dtype=x.dtype).to(x), x.shape[1:]) for e in clip)
    except (TypeError, ValueError, RuntimeError):
        lo = hi = x.new_zeros(())
    if not (lo.isfinite() & hi.isfinite() & (lo < hi)).all():
        raise InputError(
            "clip: is not a range; give the least and the greatest value, like (0, 1), each as a "
            "number or with one for each channel"
        )
    outside = (x < lo - 1e-6) | (x > hi + 1e-6)  # by more than float32 rounds
    if outside.any():
        at = tuple(outside.nonzero()[0, 1:].tolist())
        raise InputError(
            f"clip: x runs from {x[:, *at].min():.4g} to {x[:, *at].max():.4g}, outside "
            f"[{lo[at]:g}, {hi[at]:g}]; give the range of x as the network takes it"
        )
    return torch.stack([lo, hi]).flatten(1)


def _spread(end: Tensor, row: torch.Size) -> Tensor:
    """To a row's shape. A plain list is for the channels, which PyTorch puts first."""
    if end.shape == row[:1]:
        end = end.reshape(-1, *[1] * (len(row) - 1))
    return end.expand(1, *row)[0]
