"""Loading a user's file of weights into their network.

A checkpoint may nest its weights (`{"model": …}`), prefix their names (`module.fc.weight`), or hold
several sets. Each way of reading it is a candidate, and exactly one must fit the network.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from hbounds.core.errors import InputError, unknown
from hbounds.core.listing import listed
from hbounds.hypotheses.checkpoints import StateDict, read_state_dicts
from hbounds.hypotheses.networks import plain_tensors

_MOST_LISTED_NAMES = 6


@dataclass(frozen=True)
class _Candidate:
    """The tensors of one state dict whose names have one prefix."""

    state: StateDict  # by their names without the prefix
    left_out: list[str]  # the names of that state dict's other tensors


def buffers_of(network: nn.Module) -> dict[str, Tensor]:
    """Its buffers, and its plain tensor attributes, which are as much a part of its function."""
    buffers = dict(network.named_buffers())
    for path, module in network.named_modules():
        for name, tensor in plain_tensors(module).items():
            # One with a gradient is computed anew on each call, as under weight normalization.
            if not tensor.requires_grad:
                buffers[f"{path}.{name}".lstrip(".")] = tensor
    return buffers


def load_weights(
    network: nn.Module, file: tuple[str, str], key: str | None = None, skip: Sequence[str] = ()
) -> None:
    """Load the one set of weights in the file, or under its `key`, that fits the network.

    `file` is a path, with the SHA-256 that it had when the sweep was planned. The file may also
    set those of the network's buffers that a state dict leaves out. The layers or tensors in
    `skip` are passed over, in the file and in the network.
    """
    path, planned_sha256 = file
    content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != planned_sha256:
        raise InputError(f"{path} changed after the sweep was planned; run the sweep again")

    required = network.state_dict()
    optional = {
        name: buffer for name, buffer in buffers_of(network).items() if name not in required
    }
    candidates = _candidates(read_state_dicts(content, path), required)
    if not candidates:
        raise InputError(f"{path} holds no state dict; save network.state_dict()")
    if key is not None:
        candidates = _under_key(candidates, key, path)

    _require_skipped_names(skip, [required, *(one.state for one in candidates.values())])
    required = _without(required, skip)
    candidates = {
        name: replace(one, state=_without(one.state, skip)) for name, one in candidates.items()
    }
    chosen_key = _only_fit(candidates, required, optional, path)
    chosen = candidates[chosen_key]
    if chosen.left_out and chosen_key != key:
        left_out = listed(chosen.left_out, _MOST_LISTED_NAMES)
        raise InputError(
            f"{path} also has {left_out}, which the network lacks; if its whole "
            f"function is under {chosen_key!r}, add `weights_key: {chosen_key}`"
        )

    network.load_state_dict(chosen.state, strict=False)
    for name in optional.keys() & chosen.state.keys():
        optional[name].copy_(chosen.state[name])


def _without(state: StateDict, layers: Sequence[str]) -> StateDict:
    prefixes = tuple(f"{layer}." for layer in layers)
    return {name: tensor for name, tensor in state.items() if not f"{name}.".startswith(prefixes)}


def _require_skipped_names(skip: Sequence[str], states: list[StateDict]) -> None:
    for layer in skip:
        if all(len(_without(state, [layer])) == len(state) for state in states):
            layers = {name.rpartition(".")[0] for state in states for name in state}
            raise InputError(f"weights_skip: {unknown('layer', layer, sorted(layers))}")


def _candidates(
    state_dicts: list[tuple[str, StateDict]], required: StateDict
) -> dict[str, _Candidate]:
    """Each way of reading the state dicts, by the `weights_key` that would choose it."""
    candidates = {}
    for nesting, state in state_dicts:
        prefixes = {
            name.removesuffix(wanted)
            for name in state
            for wanted in required
            if name == wanted or name.endswith(f".{wanted}")
        }
        for prefix in sorted(prefixes) or [""]:
            under_prefix = {
                name.removeprefix(prefix): tensor
                for name, tensor in state.items()
                if name.startswith(prefix)
            }
            left_out = [name for name in state if not name.startswith(prefix)]
            key = (nesting + prefix).removesuffix(".")
            candidates[key] = _Candidate(under_prefix, left_out)
    return candidates


def _under_key(candidates: dict[str, _Candidate], key: str, path: str) -> dict[str, _Candidate]:
    """The candidate that `key` names, or else those nested under it."""
    if key in candidates:
        return {key: candidates[key]}
    nested = {name: one for name, one in candidates.items() if name.startswith(f"{key}.")}
    if not nested:
        known = listed(map(repr, candidates), _MOST_LISTED_NAMES)
        raise InputError(f"weights_key: {path} has no {key!r}; it has {known}")
    return nested


def _only_fit(
    candidates: dict[str, _Candidate], required: StateDict, optional: StateDict, path: str
) -> str:
    """The key of the one candidate that fits. It is an InputError if none does, or several do."""
    mismatches = {key: _mismatch(one.state, required, optional) for key, one in candidates.items()}
    fitting = [key for key, mismatch in mismatches.items() if not mismatch]
    if not fitting:
        nearest = max(candidates, key=lambda key: len(candidates[key].state.keys() & required))
        raise InputError(
            f"{path} does not fit the factory's network: {mismatches[nearest]}; to train a new "
            "head, list its layer in `weights_skip`"
        )
    if len(fitting) > 1:
        keys = listed(map(repr, fitting), _MOST_LISTED_NAMES)
        raise InputError(f"{path} holds several sets of weights, {keys}; name one as `weights_key`")
    return fitting[0]


def _mismatch(state: StateDict, required: StateDict, optional: StateDict) -> str:
    """In words, how `state` differs from what the network takes. It is empty if it fits."""
    # safetensors keeps one name of a tensor that has two, and old files lack batch norm's counter.
    loaded = {tensor.data_ptr() for name, tensor in required.items() if name in state}
    missing = [
        name
        for name, tensor in required.items()
        if tensor.data_ptr() not in loaded and "num_batches_tracked" not in name
    ]
    known = required | optional
    unexpected = [name for name in state if name not in known]
    misshapen = [
        f"{name} ({list(state[name].shape)}, not {list(tensor.shape)})"
        for name, tensor in known.items()
        if name in state and state[name].shape != tensor.shape
    ]
    faults = {
        "it lacks": missing,
        "the network has no": unexpected,
        "it has another shape for": misshapen,
    }
    return "; ".join(
        f"{fault} {listed(names, _MOST_LISTED_NAMES)}" for fault, names in faults.items() if names
    )
