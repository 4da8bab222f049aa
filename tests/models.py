"""Small models and datasets for tests."""

import math
from functools import cache
from pathlib import Path

import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.data.limits import Limits
from hbounds.data.prepare import prepare, read
from hbounds.data.spec import DatasetSpec
from hbounds.evaluation.measure import measure
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.catalog import LOSSES
from hbounds.training.batches import Examples
from hbounds.training.objectives import PGD
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task


def priors_for(classes):
    """Each class is half as common as the one before."""
    return [2.0**-k / (2 - 2.0 ** (1 - classes)) for k in range(classes)]


def built_in(name, classes=3):
    """The loss, with priors if it takes them."""
    takes_priors = name in LOSSES and LOSSES[name].takes_priors
    return hb.loss(name, priors=priors_for(classes) if takes_priors else None)


TERMWISE = [name for name in LOSSES if hb.loss(name).termwise]
NORMS = [math.inf, 2.0, 1.0]
# As in the config that `hbounds init` writes.
DEFAULT_SETS = {"linear": Linear(W=50), "relu": Relu(32, W=20, Lambda=40)}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def stack_of(hypothesis, norm=math.inf, zero_sum=False, **parameters):
    tensors = {k: torch.as_tensor(v, dtype=torch.float64)[None] for k, v in parameters.items()}
    return hypothesis.stack_class()(hypothesis, norm, tensors, (zero_sum,)).exactly_inside()


def random_model(hypothesis, features, classes, norm=math.inf, zero_sum=False, seed=0):
    units = hypothesis.width(classes)
    parameters = {
        "weight": normal(units, features, seed=seed),
        "bias": normal(units, seed=seed + 1),
    }
    if isinstance(hypothesis, Relu):
        parameters["outer"] = normal(classes, hypothesis.hidden, seed=seed + 2)
    return stack_of(hypothesis, norm, zero_sum, **parameters)


@cache
def digits(norm=math.inf):
    """x and p of the training part, then of the evaluation part."""
    data = prepare(spec := DatasetSpec("digits"), norm, Limits(), read(spec, Limits(), Path()))
    return tuple(map(torch.tensor, (data.train.x, data.train.p, data.test.x, data.test.p)))


def trainer_for(hypothesis, names, x, p, threat=None, seeds=(0,), objective=PGD, **settings):
    losses = [hb.loss(name) for name in names]
    learners = [Learner(loss, loss.relaxed(), seed) for loss in losses for seed in seeds]
    threat = threat or Threat(math.inf, 0.0)
    return Task(
        hypothesis, learners, Examples(x, p), threat, TrainingSettings(**settings), objective
    ).trainer()


def finished(trainer):
    return trainer.finished()


@cache
def digits_models(kind, names, gamma, norm=math.inf):
    x, p, _, _ = digits(norm)
    return finished(trainer_for(DEFAULT_SETS[kind], names, x, p, Threat(norm, gamma)))


def measured(model, loss, on, settings=None):
    """Of a stack of one."""
    (found,) = measure(model, [loss] if loss else [], on, settings or EvaluationSettings())
    return found
