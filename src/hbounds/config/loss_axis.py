"""The config's `losses`. An entry gives one loss for each name and combination of its lists."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.settings import Stage, combinations, key, keys_of, read
from hbounds.core.usercode.capture import capture
from hbounds.core.usercode.source import LiveCode
from hbounds.core.validation import NonNegative, Several, Switch, Text, validate
from hbounds.losses.base import DECLARABLE
from hbounds.losses.catalog import LOSSES, PAPER_AUXILIARIES, PAPER_FAMILIES
from hbounds.losses.spec import Declarations, LossLike, LossSpec, split
from hbounds.theory.loss_choice import LossChoice


def _text_or_function(value: object) -> LossLike:
    return value if callable(value) else validate(Text, value)


TextOrFunction = Annotated[LossLike, PlainValidator(_text_or_function, json_schema_input_type=str)]


@dataclass(frozen=True)
class LossOptions:
    """The keys of an entry of `losses`, apart from the loss's own parameters.

    They become fields of `LossSpec` and `LossChoice`, and enter ids only through those.
    """

    name: TextOrFunction = key("", "a built-in loss, `file.py:function` or `sum/file.py:auxiliary`")
    weighted: Several[Switch] = key(
        (), "weigh it by the target's gains; by default, only if it is built in", axis=True
    )
    warm_start: TextOrFunction | None = key(None, "the loss of the first 60% of the steps")
    bound: Text | None = key(
        None,
        "a conjectured Γ, in `r` and `c`, judged on all its cells, also at γ > 0",
        enters=Stage.NONE,
    )
    epsilon: NonNegative = key(0.0, "added to the conjectured bound", enters=Stage.NONE)
    zero_sum: Switch = key(False, "centre the scores before your function sees them")
    minimal_risk: TextOrFunction | None = key(None, "a function that gives your loss's C*")
    declares: Declarations = key((), "what is true of your loss")


def read_losses(given: object, folder: Path) -> tuple[LossChoice, ...]:
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries:
        raise InputError("losses: the list is empty; name a loss, or remove the key")
    chosen: dict[str, LossChoice] = {}
    for index, entry in enumerate(entries):
        with under(f"losses[{index}]"):
            for choice in _fan_out(entry, folder):
                _add(chosen, choice)
    return tuple(_with_distinct_names(chosen.values()))


def _add(chosen: dict[str, LossChoice], choice: LossChoice) -> None:
    """A loss named twice is one loss; the entry with options is the one that counts."""
    identity = repr((choice.spec.identity(), choice.is_weighted))
    earlier = chosen.get(identity)
    if earlier is None or not _has_options(earlier):
        chosen[identity] = choice
    elif _has_options(choice) and choice != earlier:
        raise InputError(f"{choice.spec} is listed twice with different options; keep one")


def _has_options(choice: LossChoice) -> bool:
    return choice != LossChoice(choice.spec, weighted=choice.weighted)


def _with_distinct_names(choices: Iterable[LossChoice]) -> Iterator[LossChoice]:
    """Tables tell losses apart by name, so a second function of one name becomes `name#2`."""
    identities_by_name: dict[str, list[Any]] = defaultdict(list)
    for choice in choices:
        identities = identities_by_name[str(choice.spec)]
        identity = repr(choice.spec.identity())
        if identity not in identities:
            identities.append(identity)
        number = identities.index(identity) + 1
        name = choice.spec.name if number == 1 else f"{choice.spec.name}#{number}"
        yield replace(choice, spec=replace(choice.spec, name=name))


def _fan_out(entry: object, folder: Path) -> Iterator[LossChoice]:
    given = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    given_options = {name: given.pop(name) for name in keys_of(LossOptions) if name in given}
    options = LossOptions(**read(LossOptions, given_options, place=""))
    if not options.name:
        raise InputError("a loss needs a `name`, as in {name: c_loss, T: 0.5}")
    warm_start = None
    if options.warm_start:
        with under("warm_start"):
            warm_start = _for_jobs(LossSpec.parse(options.warm_start, folder=folder))

    for name, parameters in _names_and_parameters(options.name, given):
        spec = LossSpec.parse(
            name,
            parameters,
            folder,
            zero_sum=options.zero_sum,
            minimal_risk=options.minimal_risk,
            declares=options.declares,
        )
        choice = LossChoice(_for_jobs(spec), warm_start, options.bound, options.epsilon)
        for weighted in options.weighted or [None]:
            yield replace(choice, weighted=weighted)


def _names_and_parameters(
    loss: LossLike, given: Mapping[Any, Any]
) -> Iterator[tuple[LossLike, dict[str, Any]]]:
    """Each loss that a name with wildcards stands for, with each combination of its parameters."""
    parameters = {str(name): value for name, value in given.items()}
    for name, value in parameters.items():
        if isinstance(value, list | tuple) and not value:
            raise InputError(f"{name}: the list is empty; give a value, or remove the key")
    if callable(loss):
        yield from ((loss, values) for values in combinations(parameters, parameters))
        return

    pattern, inline = split(loss)
    parameters = inline | parameters
    names = _expand(pattern)
    if all(name in LOSSES for name in names):
        known = {parameter for name in names for parameter in LOSSES[name].parameters}
        for stray in parameters.keys() - known:
            raise unknown(f"key for {pattern},", stray, [*known, *keys_of(LossOptions)])
    for name in names:
        # Under a wildcard, `rho` goes only to the losses that have one.
        accepted = LOSSES[name].parameters if name in LOSSES else parameters
        own = {parameter: value for parameter, value in parameters.items() if parameter in accepted}
        yield from ((name, values) for values in combinations(own, own))


def _expand(pattern: str) -> list[str]:
    family, slash, auxiliary = pattern.partition("/")
    if not slash:
        return [pattern]
    families = PAPER_FAMILIES if family == "*" else [family]
    auxiliaries = PAPER_AUXILIARIES if auxiliary == "*" else [auxiliary]
    return ["/".join(parts) for parts in product(families, auxiliaries)]


def _for_jobs(spec: LossSpec) -> LossSpec:
    """With any live function written out as source, since a job is another process."""
    if isinstance(spec.minimal_risk, LiveCode):
        spec = replace(spec, minimal_risk=capture(spec.minimal_risk.function))
    if not isinstance(spec.code, LiveCode):
        return spec
    for name, value in spec.given:
        if not isinstance(value, str | int | float):
            raise InputError(f"{name}: {value!r} is no plain value; bind it with functools.partial")
    loss = spec.build()
    declares = tuple(claim for claim in DECLARABLE if getattr(loss, claim))
    return replace(spec, code=capture(spec.code.function), centred=loss.zero_sum, declares=declares)
