"""A first run of a user's code, so that its faults show before any training."""

from hbounds.experiment.corrections import set_aside
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import stored_descriptions
from hbounds.hypotheses.network_trial import try_network
from hbounds.theory.minimal_risk import tried


def try_user_code(plan: Plan) -> None:
    described = stored_descriptions(plan)
    for classes in {len(data.classes) for data in described.values()} or {3}:
        for choice in plan.config.losses:
            for spec in filter(None, (choice.spec, choice.warm_start)):
                tried(spec, classes)
    for named in (named for named in plan.config.hypotheses if hasattr(named.set, "factory")):
        for data_id, data in described.items():
            if not try_network(named.set, data.features, len(data.classes), data.image):
                _retire_format_1(plan, named.label, data_id)


def _retire_format_1(plan: Plan, label: str, data_id: str) -> None:
    """Format 1 stored no buffers and trained frozen parameters, so such a network is retrained."""
    cells = plan.config.cells.values()
    for cell in (c for c in cells if (c.hypothesis.label, c.data_id) == (label, data_id)):
        model = plan.store.model(cell.id)
        if model.exists() and "format" not in model.values():
            set_aside(model, "its network was not stored whole")
