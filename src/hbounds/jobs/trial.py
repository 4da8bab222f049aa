"""A first run of a user's code, so that its faults show before any training."""

import math

import torch

from hbounds.errors import InputError
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import description_of
from hbounds.hypotheses.module import build
from hbounds.hypotheses.sets import Module
from hbounds.losses.spec import LossSpec
from hbounds.losses.user import try_out
from hbounds.theory.minimal_risk import minimal_conditional_risk
from hbounds.theory.numerical import best_scores


def try_user_code(plan: Plan) -> None:
    records = [plan.store.data(key) for key, cell in plan.datasets.items() if not cell.given]
    described = [description_of(record.values()) for record in records if record.exists()]
    for classes in {len(data.classes) for data in described} or {3}:
        for choice in plan.config.losses:
            for spec in (choice.spec, choice.warm_start):
                if spec and spec.code:
                    try_out(spec.build(), spec.code, classes)
            if choice.spec.minimal_risk:
                _compare_minimum(choice.spec, classes)
    for named in plan.config.hypotheses:
        if isinstance(named.set, Module) and named.set.factory:
            for data in described:
                build(named.set.factory, data.features, len(data.classes))


def _compare_minimum(spec: LossSpec, classes: int) -> None:
    """Verdicts trust a supplied C*, so refuse one that plain search contradicts."""
    loss = spec.build()
    p = (
        (2 * torch.randn(8, classes, generator=torch.Generator().manual_seed(0)))
        .double()
        .softmax(-1)
    )
    claimed = minimal_conditional_risk(loss, p)[0]
    found = best_scores(loss, p, torch.full((len(p),), math.inf, dtype=p.dtype))[1]
    if (wrong := claimed > found + 1e-6).any():
        row = int(wrong.nonzero()[0, 0])
        raise InputError(
            f"{spec.minimal_risk} gives {claimed[row]:.6g} at p = "
            f"{p[row].round(decimals=3).tolist()}, but some scores reach {found[row]:.6g}; "
            "correct it, or remove minimal_risk"
        )
