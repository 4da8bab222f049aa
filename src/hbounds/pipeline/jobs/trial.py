"""A first run of a user's code, so that its faults show before any training."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.config.grid import Config, NamedDataset
from hbounds.core.errors import InputError
from hbounds.core.usercode.watching import files_read
from hbounds.data.dataset import Description
from hbounds.hypotheses.module import Blueprint, ModuleStack, size_of
from hbounds.hypotheses.network_trial import try_network
from hbounds.losses.spec import LossSpec
from hbounds.pipeline.planning.trial import (
    note_reads,
    note_size,
    own_losses,
    own_networks,
    tracing_objectives,
)
from hbounds.store.migration import retire_partial_networks
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.theory.minimal_risk import tried


def try_user_code(plan: Plan) -> None:
    config, described = plan.config, stored_descriptions(plan)
    uses = [(data, data.data_id(norm)) for data in config.datasets for norm in config.norm]
    scored = [(d, key, _outputs(d, described.get(key))) for d, key in uses]
    for spec in own_losses(config):
        with files_read(Path(spec.code.path).parent) as files:
            for met, outputs in {(m, n) for d, _, n in scored for m in _as_met(spec, config, d)}:
                tried(met, outputs)
        note_reads(plan.store, spec, files)
    shapes = {(key, outputs): described[key] for _, key, outputs in scored if key in described}
    for named in own_networks(config):
        with files_read(Path(named.set.factory.path).parent) as files:
            whole, sizes = {}, {}
            for (data_id, outputs), data in shapes.items():
                whole[data_id] = try_network(named.set, data.features, outputs, data.image)
                blueprint = Blueprint.of(named.set.factory, data.features, outputs, data.image)
                sizes[data_id] = size_of(blueprint)
                for objective in tracing_objectives(config)[:1] if named.set.train else ():
                    _require_graph(named, blueprint, objective)
        # Only now, or the store's own files would count as read by the network.
        for data_id, size in sizes.items():
            note_size(plan.store, named.set, data_id, size)
        given = {Path(named.set.weights[0])} if named.set.weights else set()
        note_reads(plan.store, named.set, files - given)
        for data_id in (data_id for data_id in whole if not whole[data_id]):
            retire_partial_networks(plan, named.label, data_id)


def _outputs(data: NamedDataset, described: Description | None) -> int:
    """A download that has not arrived is taken to have 3 classes."""
    return (len(described.classes) if described else 3) + len(data.target.actions)


def _as_met(spec: LossSpec, config: Config, data: NamedDataset) -> list[LossSpec]:
    specs = (one for choice in config.losses_on(data) for one in (choice.spec, choice.warm_start))
    return [one for one in specs if one and replace(one, actions=0) == spec]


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
