"""What the finite-sample bound (`theory/finite_sample.py`) needs to know of a trained model.

With probability 1 − δ over m independent rows, every member h of a set with k bounded parameters
has

    R(h) ≤ training risk + min over η of  2·η·swing + U·√((k·log(1 + 2/η) + log(1/δ)) / 2m).

The loss lies in [0, U], and is L-Lipschitz in the scores' sup norm. If S is the score range at the
largest perturbed input, then moving each group of parameters by a share η of its bound moves a
score by at most η·S for each layer. So the loss's *swing* is L·S·layers.
"""

import numpy as np
import torch

from hbounds.evaluation.adversarial_risks import adversarial_risks
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.theory.finite_sample import Covering, independent_rows, ramp_constants

# Only the upper end of the training risk is used, and the certificate's first pass gives one.
_FIRST_PASS = EvaluationSettings(attack_steps=1, branches=0, milp_programs=0, loss_branches=0)


def has_covering(loss: Loss, distribution: Distribution) -> bool:
    """Whether the set's parameters are all bounded, and a theorem can use the bound.

    On a bounded set only the ρ-margin losses have theorems. A target that balances the classes
    takes its weights from the sample, so that its rows are not independent draws.
    """
    cover = distribution.hypothesis.cover(distribution.x.shape[1], distribution.outputs)
    return cover is not None and loss.ramp and not distribution.target.balances_classes


@torch.no_grad()
def covering_of(
    model: Stack, loss: Loss, train: Distribution, groups: np.ndarray | None, test: Distribution
) -> Covering:
    """For one model, all of its training rows, and those rows' `groups` if they have any.

    No input of the population is taken to be larger than those of `train` and `test`.
    """
    cover = train.hypothesis.cover(train.x.shape[1], train.outputs)
    assert cover is not None
    parameters, layers = cover
    largest_loss, lipschitz_constant = ramp_constants(loss, train.outputs)
    largest_mass = _largest_mass(train)
    score_range = max(_largest_score_range(train), _largest_score_range(test))

    upper_ends = adversarial_risks(model, [loss], train, _FIRST_PASS).surrogate.hi[0, 0]
    return Covering(
        risk=float(upper_ends.mean()),
        rows=independent_rows(groups, len(train.x)),
        parameters=parameters,
        most=largest_mass * largest_loss,
        swing=largest_mass * lipschitz_constant * layers * score_range,
    )


def _largest_score_range(distribution: Distribution) -> float:
    sizes = distribution.threat.greatest_norm(distribution.x)
    return float(distribution.range_at(sizes).max())


def _largest_mass(distribution: Distribution) -> float:
    """The most that a row can weigh: that of a certain label, on which every expert is right."""
    target = distribution.target
    classes = target.labels(distribution.p).shape[1]
    outcomes = np.hstack([np.eye(classes), np.ones((classes, target.experts))])
    return float(target.mass(outcomes, distribution.weighted).sum(-1).max())
