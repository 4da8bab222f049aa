"""A first run of a user's code, so that its faults show before any training."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.config.grid import Config, NamedDataset
from hbounds.core.errors import InputError
from hbounds.core.usercode.watching import files_read
from hbounds.data.dataset import Description
from hbounds.hypotheses.blueprint import Blueprint, size_of
from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.network_trial import ignores_the_seed, try_network
from hbounds.losses.spec import LossSpec
from hbounds.pipeline.planning.trial import (
    note_pretrained,
    note_reads,
    note_size,
    own_losses,
    own_networks,
    tracing_objectives,
)
from hbounds.store.migration.upgrade import retire_partial_networks
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.theory.minimal_risk import load_after_trials

_USUAL_PRIORS = (0.5, 0.3, 0.2)  # for a trial on data that has not yet been downloaded


@dataclass(frozen=True)
class Use:
    """A dataset, as prepared for one norm. One whose download has not arrived is not described."""

    dataset: NamedDataset
    data_id: str
    description: Description | None

    @property
    def priors(self) -> tuple[float, ...]:
        return self.dataset.priors(self.description) if self.description else _USUAL_PRIORS

    @property
    def outputs(self) -> int:
        return len(self.priors) + len(self.dataset.target.actions)


def try_user_code(plan: Plan) -> None:
    config = plan.config
    descriptions = stored_descriptions(plan)
    uses = [
        Use(dataset, dataset.data_id(norm), descriptions.get(dataset.data_id(norm)))
        for dataset in config.datasets
        for norm in config.norm
    ]
    for spec in own_losses(config):
        _try_loss(plan, spec, uses)
    for named in own_networks(config):
        _try_network(plan, named, uses)


def _try_loss(plan: Plan, spec: Any, uses: list[Use]) -> None:
    trials = {
        (form.with_priors(use.priors), use.outputs)
        for use in uses
        for form in _forms_of(spec, plan.config, use.dataset)
    }
    with files_read(Path(spec.code.path).parent) as files:
        for form, outputs in trials:
            load_after_trials(form, outputs)
    note_reads(plan.store, spec, files.own)


def _forms_of(spec: LossSpec, config: Config, dataset: NamedDataset) -> list[LossSpec]:
    """The loss as it meets this dataset's target, whether it is trained on or is a warm start."""
    choices = config.losses_on(dataset)
    specs = [one for choice in choices for one in (choice.spec, choice.warm_start) if one]
    return [one for one in specs if replace(one, actions=0) == spec]


def _try_network(plan: Plan, named: Any, uses: list[Use]) -> None:
    hypothesis = named.set
    shapes = {(use.data_id, use.outputs): use.description for use in uses if use.description}
    tracing = tracing_objectives(plan.config) if hypothesis.train else []
    has_only_parameters = {}
    sizes = {}
    blueprints = []
    with files_read(Path(hypothesis.factory.path).parent) as files, _auditing_mapped_files():
        for (data_id, outputs), data in shapes.items():
            has_only_parameters[data_id] = try_network(
                hypothesis, data.features, outputs, data.image
            )
            blueprint = Blueprint.of(hypothesis.factory, data.features, outputs, data.image)
            sizes[data_id] = size_of(blueprint)
            blueprints.append(blueprint)
            if tracing:
                _require_graph(named, blueprint, tracing[0])

    # Only now, or the store's own files would count as read by the network.
    for data_id, size in sizes.items():
        note_size(plan.store, hypothesis, data_id, size)
        if not has_only_parameters[data_id]:
            retire_partial_networks(plan, named.label, data_id)
    # Either sign alone could mislead: a factory may read a table, or set a seed of its own.
    may_load_weights = files.any_arrays and hypothesis.train and not hypothesis.weights
    is_pretrained = may_load_weights and any(map(ignores_the_seed, blueprints))
    note_pretrained(plan.store, hypothesis, is_pretrained)
    given_weights = {Path(hypothesis.weights[0])} if hypothesis.weights else set()
    note_reads(plan.store, hypothesis, files.own - given_weights)


@contextmanager
def _auditing_mapped_files() -> Iterator[None]:
    """safetensors opens its files outside Python, but then has PyTorch map them into memory."""
    from_file = torch.UntypedStorage.from_file

    def audited(filename: str, *arguments: Any, **keywords: Any) -> Any:
        sys.audit("open", filename, "r", os.O_RDONLY)
        return from_file(filename, *arguments, **keywords)

    with patch.object(torch.UntypedStorage, "from_file", audited):
        yield


@torch.no_grad()
def _require_graph(named: Any, blueprint: Blueprint, objective: Any) -> None:
    """An objective that follows the network's graph needs one that certificates cover."""
    x = torch.rand(4, blueprint.features, generator=torch.Generator().manual_seed(0)).double()
    model = ModuleStack.of_one(named.set, 2.0, blueprint.tensors(blueprint.build()))
    if reason := NetworkCertifier.obstacle(model, x, Threat(2.0, 1.0)):
        raise InputError(
            f"hypotheses.{named.label}: the objective `{objective.name}` needs a certificate, but "
            f"{reason}; change the network, or sweep it without that objective"
        )
