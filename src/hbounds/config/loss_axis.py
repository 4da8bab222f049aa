"""The config's `losses`: names, wildcards and parameter lists, fanned out."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.settings import combinations, flag, non_negative, one_of, several, text
from hbounds.core.usercode.capture import capture
from hbounds.core.usercode.source import LiveCode
from hbounds.losses.base import DECLARABLE
from hbounds.losses.catalog import LOSSES, PAPER_AUXILIARIES, PAPER_FAMILIES
from hbounds.losses.spec import LossSpec, split
from hbounds.theory.loss_choice import LossChoice


def _text_or_function(value: object) -> Any:
    return value if callable(value) else text(value)


OPTIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "name": (_text_or_function, "a built-in loss, `file.py:function` or `sum/file.py:auxiliary`"),
    "weighted": (several(flag), "axis: weigh it by the target's gains; else if it is built in"),
    "warm_start": (_text_or_function, "the loss of the first 60% of the steps"),
    "bound": (text, "a conjectured Γ, in `r` and `c`, judged on all its cells, also at γ > 0"),
    "epsilon": (non_negative, "added to the conjectured bound"),
    "zero_sum": (flag, "centre the scores before your function sees them"),
    "minimal_risk": (_text_or_function, "a function that gives your loss's C*"),
    "declares": (several(one_of(*DECLARABLE)), "`convex`, `non_negative` or `order_preserving`"),
}


def read_losses(given: object, folder: Path) -> tuple[LossChoice, ...]:
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries:
        raise InputError("losses: the list is empty; name a loss, or remove the key")
    chosen: dict[str, LossChoice] = {}
    for index, entry in enumerate(entries):
        with under(f"losses[{index}]"):
            for choice in _fan_out(entry, folder):
                _add(chosen, choice)
    # Two functions can have one name, as lambdas do, and the tables tell losses apart by it.
    seen: dict[str, dict[str, int]] = defaultdict(dict)
    for key, choice in chosen.items():
        alike = seen[str(choice.spec)]
        if (count := alike.setdefault(repr(choice.spec.identity()), len(alike) + 1)) > 1:
            spec = replace(choice.spec, name=f"{choice.spec.name}#{count}")
            chosen[key] = replace(choice, spec=spec)
    return tuple(chosen.values())


def _add(chosen: dict[str, LossChoice], choice: LossChoice) -> None:
    """A loss named twice is one loss; the entry with options is the one that counts."""
    key = repr((choice.spec.identity(), choice.is_weighted))
    earlier = chosen.get(key)
    if earlier is None or earlier == LossChoice(earlier.spec, weighted=earlier.weighted):
        chosen[key] = choice
    elif choice not in (earlier, LossChoice(choice.spec, weighted=choice.weighted)):
        raise InputError(f"{choice.spec} is listed twice with different options; keep one")


def _fan_out(entry: object, folder: Path) -> list[LossChoice]:
    given = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    options: dict[str, Any] = {}
    for key in given.keys() & OPTIONS:
        with under(key):
            options[key] = OPTIONS[key][0](given.pop(key))
    if "name" not in options:
        raise InputError("a loss needs a `name`, as in {name: c_loss, T: 0.5}")
    pattern, inline = (options["name"], {}) if callable(options["name"]) else split(options["name"])
    axes = {str(k): v if isinstance(v, list | tuple) else [v] for k, v in (inline | given).items()}
    names = [pattern] if callable(pattern) else _expand(pattern)
    built_in = [isinstance(name, str) and name in LOSSES for name in names]
    if all(built_in):
        known = {key for name in names for key in LOSSES[name].parameters}
        for key in axes.keys() - known:
            raise unknown(f"key for {pattern},", key, [*known, *OPTIONS])
    for key in (key for key, values in axes.items() if not values):
        raise InputError(f"{key}: the list is empty; give a value, or remove the key")
    warm_start = None
    if "warm_start" in options:
        with under("warm_start"):
            warm_start = _for_jobs(LossSpec.parse(options["warm_start"], folder=folder))
    choices = []
    for name, is_built_in in zip(names, built_in, strict=True):
        # Under a wildcard, `rho` goes to the losses that have one.
        own = {k: v for k, v in axes.items() if not is_built_in or k in LOSSES[name].parameters}
        for parameters in combinations(own, own):
            facts = {
                k: v for k, v in options.items() if k in ("zero_sum", "minimal_risk", "declares")
            }
            spec = LossSpec.parse(name, parameters, folder, **facts)
            shared = _for_jobs(spec), warm_start, options.get("bound"), options.get("epsilon", 0.0)
            choices += [LossChoice(*shared, form) for form in options.get("weighted", [None])]
    return choices


def _for_jobs(spec: LossSpec) -> LossSpec:
    """With any live function written out, since a job is another process."""
    if isinstance(spec.minimal_risk, LiveCode):
        spec = replace(spec, minimal_risk=capture(spec.minimal_risk.function))
    if not isinstance(spec.code, LiveCode):
        return spec
    loss = spec.build()
    declares = tuple(claim for claim in DECLARABLE if getattr(loss, claim))
    for key, value in spec.given:
        if not isinstance(value, str | int | float):
            raise InputError(f"{key}: {value!r} is no plain value; bind it with functools.partial")
    return replace(spec, code=capture(spec.code.function), centred=loss.zero_sum, declares=declares)


def _expand(pattern: str) -> list[str]:
    family, slash, auxiliary = pattern.partition("/")
    if not slash:
        return [pattern]
    families = PAPER_FAMILIES if family == "*" else [family]
    auxiliaries = PAPER_AUXILIARIES if auxiliary == "*" else [auxiliary]
    return [f"{one}/{other}" for one, other in product(families, auxiliaries)]
