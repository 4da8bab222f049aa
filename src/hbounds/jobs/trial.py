"""A first run of a user's code, so that its faults show before any training."""

from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import stored_descriptions
from hbounds.hypotheses.module import build
from hbounds.hypotheses.sets import Module
from hbounds.losses.user import try_out
from hbounds.theory.minimal_risk import compare_minimum


def try_user_code(plan: Plan) -> None:
    described = stored_descriptions(plan).values()
    for classes in {len(data.classes) for data in described} or {3}:
        for choice in plan.config.losses:
            for spec in (choice.spec, choice.warm_start):
                if spec and spec.code:
                    try_out(spec.build(), spec.code, classes)
            if choice.spec.minimal_risk:
                compare_minimum(choice.spec, classes)
    for named in plan.config.hypotheses:
        if isinstance(named.set, Module) and named.set.factory:
            for data in described:
                build(named.set.factory, data.features, len(data.classes))
