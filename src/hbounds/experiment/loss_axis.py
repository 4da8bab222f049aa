"""The config's `losses`: names, wildcards and parameter lists, fanned out."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hbounds.errors import InputError, under, unknown
from hbounds.losses.catalog import LOSSES, PAPER_AUXILIARIES, PAPER_FAMILIES
from hbounds.losses.spec import LossSpec, split
from hbounds.settings import flag, non_negative, text
from hbounds.theory.bounds import Bound, conjecture, results_for
from hbounds.theory.expression import parse_bound
from hbounds.theory.setting import Setting

_OPTIONS = {
    "name": text,
    "zero_sum": flag,
    "minimal_risk": text,
    "warm_start": text,
    "bound": text,
    "epsilon": non_negative,
}


@dataclass(frozen=True)
class LossChoice:
    """A loss, the one that its training starts on, and a user's conjectured Γ with its ε."""

    spec: LossSpec
    warm_start: LossSpec | None = None
    bound: str | None = None
    epsilon: float = 0.0

    def results(self, setting: Setting) -> list[Bound]:
        """All that speaks of the loss, whether or not it applies."""
        found = results_for(self.spec.name, setting)
        if self.bound:
            transform = parse_bound(self.bound, {**self.spec.parameters, "c": setting.classes})
            found.append(conjecture(lambda _: transform, self.epsilon))
        return found


def read_losses(given: object, folder: Path) -> tuple[LossChoice, ...]:
    entries = given if isinstance(given, list) else [given]
    if not entries:
        raise InputError("losses: the list is empty; name a loss, or remove the key")
    chosen: dict[str, LossChoice] = {}
    for index, entry in enumerate(entries):
        with under(f"losses[{index}]"):
            for choice in _fan_out(entry, folder):
                _add(chosen, choice)
    return tuple(chosen.values())


def _add(chosen: dict[str, LossChoice], choice: LossChoice) -> None:
    """A loss named twice is one loss; the entry with options is the one that counts."""
    key = repr(choice.spec.identity())
    earlier = chosen.get(key)
    if earlier is None or earlier == LossChoice(earlier.spec):
        chosen[key] = choice
    elif choice not in (earlier, LossChoice(choice.spec)):
        raise InputError(f"{choice.spec} is listed twice with different options; keep one")


def _fan_out(entry: object, folder: Path) -> list[LossChoice]:
    given = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    options: dict[str, Any] = {}
    for key in given.keys() & _OPTIONS:
        with under(key):
            options[key] = _OPTIONS[key](given.pop(key))
    if "name" not in options:
        raise InputError("a loss needs a `name`, as in {name: c_loss, T: 0.5}")
    pattern, inline = split(options["name"])
    axes = {str(k): v if isinstance(v, list) else [v] for k, v in (inline | given).items()}
    names = _expand(pattern)
    if all(name in LOSSES for name in names):
        known = {key for name in names for key in LOSSES[name].parameters}
        for key in axes.keys() - known:
            raise unknown(f"key for {pattern},", key, [*known, *_OPTIONS])
    for key in (key for key, values in axes.items() if not values):
        raise InputError(f"{key}: the list is empty; give a value, or remove the key")
    warm_start = None
    if "warm_start" in options:
        with under("warm_start"):
            warm_start = LossSpec.parse(options["warm_start"], folder=folder)
    choices = []
    for name in names:
        # Under a wildcard, `rho` goes to the losses that have one.
        own = {k: v for k, v in axes.items() if name not in LOSSES or k in LOSSES[name].parameters}
        for values in product(*own.values()):
            parameters: dict[str, Any] = dict(zip(own, values, strict=True))
            spec = LossSpec.parse(
                name,
                parameters,
                folder,
                options.get("zero_sum", False),
                options.get("minimal_risk"),
            )
            choices.append(
                LossChoice(spec, warm_start, options.get("bound"), options.get("epsilon", 0.0))
            )
    return choices


def _expand(pattern: str) -> list[str]:
    family, slash, auxiliary = pattern.partition("/")
    if not slash:
        return [pattern]
    families = PAPER_FAMILIES if family == "*" else [family]
    auxiliaries = PAPER_AUXILIARIES if auxiliary == "*" else [auxiliary]
    return [f"{one}/{other}" for one, other in product(families, auxiliaries)]
