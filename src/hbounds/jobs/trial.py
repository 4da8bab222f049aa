"""A first run of a user's code, so that its faults show before any training."""

from pathlib import Path
from typing import Any

import torch

from hbounds.adversary.certifiers.network.certifier import NetworkCertifier
from hbounds.adversary.threat import Threat
from hbounds.errors import InputError
from hbounds.experiment.planning.trial import (
    note_reads,
    note_size,
    own_losses,
    own_networks,
    tracing_objectives,
)
from hbounds.experiment.store.migration import retire_partial_networks
from hbounds.experiment.store.plan import Plan
from hbounds.experiment.store.prepared import stored_descriptions
from hbounds.hypotheses.module import Blueprint, ModuleStack, size_of
from hbounds.hypotheses.network_trial import try_network
from hbounds.theory.minimal_risk import tried
from hbounds.usercode.watching import files_read


def try_user_code(plan: Plan) -> None:
    described = stored_descriptions(plan)
    for spec in own_losses(plan.config):
        with files_read(Path(spec.code.path).parent) as files:
            for classes in {len(data.classes) for data in described.values()} or {3}:
                tried(spec, classes)
        note_reads(plan.store, spec, files)
    for named in own_networks(plan.config):
        with files_read(Path(named.set.factory.path).parent) as files:
            whole = {
                data_id: try_network(named.set, data.features, len(data.classes), data.image)
                for data_id, data in described.items()
            }
            for data_id, data in described.items():
                blueprint = Blueprint.of(
                    named.set.factory, data.features, len(data.classes), data.image
                )
                note_size(plan.store, named.set, data_id, size_of(blueprint))
                for objective in tracing_objectives(plan.config)[:1] if named.set.train else ():
                    _require_graph(named, blueprint, objective)
        given = {Path(named.set.weights[0])} if named.set.weights else set()
        note_reads(plan.store, named.set, files - given)
        for data_id in (data_id for data_id in whole if not whole[data_id]):
            retire_partial_networks(plan, named.label, data_id)


@torch.no_grad()
def _require_graph(named: Any, blueprint: Blueprint, objective: Any) -> None:
    tensors = {name: t[None] for name, t in blueprint.tensors(blueprint.build()).items()}
    x = torch.rand(4, blueprint.features, generator=torch.Generator().manual_seed(0)).double()
    model = ModuleStack.of(named.set, 2.0, tensors, [False])
    if reason := NetworkCertifier.obstacle(model, x, Threat(2.0, 1.0)):
        raise InputError(
            f"hypotheses.{named.label}: the objective `{objective.name}` needs a certificate, but "
            f"{reason}; change the network, or sweep it without that objective"
        )
