"""A loss as a user names it: `sum/exp`, `c_loss:T=0.5,u=1`, `mine.py:f` or `sum/mine.py:phi`."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from hbounds.core.errors import InputError, unknown
from hbounds.core.settings import short
from hbounds.core.usercode.source import LiveCode, UserCode
from hbounds.core.validation import Several, one_of, read_number, validate
from hbounds.losses.auxiliaries import ConvexPlainAuxiliary, PlainAuxiliary
from hbounds.losses.base import DECLARABLE, Loss, PlainLoss
from hbounds.losses.catalog import FAMILIES, LOSSES
from hbounds.losses.priors import read_priors
from hbounds.losses.user import UserFunction

LossLike = str | Callable[..., Any]  # a LOSS string, a `Loss` or a plain function
Declarations = Several[Annotated[str, one_of(*DECLARABLE)]]
# The spec of each loss that was built here, so that `hb.loss(...)` can be handed to a sweep. They
# go by the loss's `id`, which stays unique because `_build` keeps every loss alive.
_SPECS: dict[int, "LossSpec"] = {}


@dataclass(frozen=True)
class LossSpec:
    """All that defines a loss, as plain values.

    A field that changes the loss's value belongs in `identity`, and one that changes only what is
    known of the loss in `knowledge`. Stored ids hash nothing else of it.
    """

    name: str
    given: tuple[tuple[str, Any], ...] = ()  # the parameters that were named
    code: Any = None  # a `UserCode`, or outside a sweep a `LiveCode`
    centred: bool = False  # a user's function is given scores that sum to zero
    minimal_risk: Any = None  # code that gives its C*
    declares: tuple[str, ...] = ()  # what the user says of it, among `DECLARABLE`
    actions: int = 0  # the last scores, whose labels a user's function is never asked about
    takes_priors: bool = False
    priors: tuple[float, ...] = ()  # the training part's class shares, once the data are known

    @classmethod
    def parse(
        cls,
        loss: LossLike,
        parameters: Mapping[str, Any] | None = None,
        folder: Path = Path(),
        zero_sum: bool = False,
        minimal_risk: LossLike | None = None,
        declares: str | Sequence[str] = (),
    ) -> "LossSpec":
        """Read a loss, with further `parameters`. Files are relative to `folder`."""
        is_plain = not (parameters or zero_sum or minimal_risk or declares)
        if id(loss) in _SPECS and is_plain:
            return _SPECS[id(loss)]
        if callable(loss):
            spec = _of_function(loss, parameters or {})
        elif isinstance(loss, str):
            name, inline = split(loss)
            _check_name(name, describes_whole=bool(zero_sum or minimal_risk), declares=declares)
            values = inline | dict(parameters or {})
            if name in LOSSES:
                given = _built_in_parameters(name, values)
                return cls(name, given, takes_priors=LOSSES[name].takes_priors)
            spec = _of_file(name, values, folder)
            if isinstance(minimal_risk, str) and minimal_risk.isidentifier():
                minimal_risk = f"{spec.code.path}:{minimal_risk}"  # it is in the loss's own file
        else:
            raise InputError(f"{loss!r} is no loss; give a name such as 'logistic', or a function")

        if callable(minimal_risk):
            spec = replace(spec, minimal_risk=LiveCode(minimal_risk))
        elif minimal_risk:
            spec = replace(spec, minimal_risk=UserCode.read(minimal_risk, folder))
        claims = validate(Declarations, declares, "declares") if declares else ()
        takes_priors = not spec.family and _asks_for_priors(spec)
        return replace(
            spec, centred=zero_sum, declares=tuple(sorted(claims)), takes_priors=takes_priors
        )

    def with_priors(self, priors: tuple[float, ...]) -> "LossSpec":
        """A loss that takes none, or has its own, stays as it is."""
        return replace(self, priors=priors) if self.takes_priors and not self.priors else self

    def under(self, picks: int, actions: int) -> "LossSpec":
        """As it meets a target that picks so many labels, and has so many further actions.

        A top-k loss takes the target's k, unless it names its own.
        """
        if self.built_in:
            takes_k = picks > 1 and "k" in self.parameters and not self.given
            return replace(self, given=(("k", picks),)) if takes_k else self
        return self if self.family else replace(self, actions=actions)

    def require(self, scores: int) -> None:
        """Refuse a loss that is not defined on so many scores."""
        if self.built_in and self.parameters.get("k", 0) >= scores:
            raise InputError(f"{self}: k must be below the {scores} classes; lower it")
        if self.takes_priors:
            self._require_priors(scores - self.actions)

    def _require_priors(self, classes: int) -> None:
        if not self.priors:
            raise InputError(
                f"{self} needs the training set's class shares; give `priors`, or `--priors`"
            )
        if len(self.priors) != classes:
            raise InputError(
                f"{self} has {len(self.priors)} priors for {classes} scores; it needs one for "
                "each, and so takes no target with a further action"
            )

    @property
    def built_in(self) -> str:
        """The name under which theorems know it; empty for a user's own, whatever it is called."""
        return "" if self.code else self.name

    def __str__(self) -> str:
        listed = ",".join(f"{key}={short(value)}" for key, value in self.given)
        return f"{self.name}:{listed}" if listed else self.name

    @property
    def family(self) -> str:
        """`max`, `sum` or `constrained`; empty for a loss that is not named as one of them."""
        return _family(self.name)

    @property
    def auxiliary(self) -> str:
        return self.name.partition("/")[2] if self.family else ""

    @property
    def zero_sum(self) -> bool:
        return self.build().zero_sum

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter, defaults included."""
        if self.code:
            return self.code.defaults() | dict(self.given)
        defaults = {key: known.default for key, known in LOSSES[self.name].parameters.items()}
        return defaults | dict(self.given)

    @property
    def constants(self) -> dict[str, Any]:
        """What a bound may name: the `parameters`, and as `pi_min` the least of any priors."""
        if not self.takes_priors:
            return self.parameters
        return self.parameters | {"pi_min": min(self.priors, default=1.0)}

    def identity(self) -> list[Any]:
        """What a stored id hashes: the values and the code, not their spelling or place.

        In a sweep the priors are as a rule still empty here, and follow from the data.
        """
        if self.code:
            parts = [self.family, self.code.canonical_source(), self.centred, dict(self.given)]
        else:
            parts = [self.name, self.parameters]
        return [*parts, self.priors] if self.takes_priors else parts

    def knowledge(self) -> Any:
        """What evaluations depend on besides the `identity`."""
        minimal_risk = self.minimal_risk.canonical_source() if self.minimal_risk else None
        return (minimal_risk, *self.declares) if self.declares else minimal_risk

    def build(self) -> Loss:
        """The loss itself. No user's code runs until it is called."""
        return _build(self)

    def load(self) -> Loss:
        """`build`, once the user's code has been imported and an auxiliary tried."""
        for code in filter(None, (self.code, self.minimal_risk)):
            code.load()
        if self.code and self.family:
            UserFunction(self.code, dict(self.given)).try_as_auxiliary("convex" in self.declares)
        return self.build()


def loss(
    name: LossLike,
    /,
    *,
    zero_sum: bool = False,
    minimal_risk: LossLike | None = None,
    declares: str | Sequence[str] = (),
    priors: Any = None,
    **parameters: Any,
) -> Loss:
    """The loss called `name`, or a plain function: scores [..., c], labels [...] -> [...].

    `priors` is a share or a count for each class, for a loss that takes them.
    """
    spec = LossSpec.parse(name, parameters, Path(), zero_sum, minimal_risk, declares)
    if priors is not None and not spec.takes_priors:  # then it is a parameter like any other
        parameters["priors"] = priors
        return LossSpec.parse(name, parameters, Path(), zero_sum, minimal_risk, declares).load()
    return spec.with_priors(read_priors(priors)).load()


def split(text: str) -> tuple[str, dict[str, str]]:
    """A LOSS string's name and its unparsed parameters."""
    name, _, tail = text.strip().rpartition(":")
    if not name or "=" not in tail:
        return text.strip(), {}
    pairs = [re.fullmatch(r"\s*(\w+)\s*=\s*(\S.*?)\s*", pair) for pair in tail.split(",")]
    if not all(pairs):
        raise InputError(f"cannot read the parameters of {text!r}; write them as T=0.5,u=1")
    return name.strip(), {pair[1]: pair[2] for pair in pairs if pair}


def _check_name(name: str, describes_whole: bool, declares: object) -> None:
    """Refuse an unknown name, and options that would say more of a loss than its name leaves open.

    `describes_whole` is whether `zero_sum` or `minimal_risk` was given.
    """
    is_built_in = name in LOSSES
    if not is_built_in and ".py" not in name:
        raise _unknown_loss(name)
    is_wholly_own = not is_built_in and not _family(name)
    if (describes_whole and not is_wholly_own) or (declares and is_built_in):
        raise InputError(
            "zero_sum and minimal_risk are for a whole loss of your own, and declares for "
            f"that or your own auxiliary, not {name}; remove them"
        )


def _of_function(function: Callable[..., Any], parameters: Mapping[str, Any]) -> LossSpec:
    if not all(isinstance(value, Hashable) for value in parameters.values()):
        raise InputError("a parameter is a list or the like; bind it with functools.partial")
    code = LiveCode(function)
    return LossSpec(str(code), tuple(parameters.items()), code)


def _of_file(name: str, parameters: Mapping[str, Any], folder: Path) -> LossSpec:
    """From `file.py:function`, or `family/file.py:auxiliary`."""
    family = _family(name)
    code = UserCode.read(name.removeprefix(f"{family}/") if family else name, folder)
    given = tuple((key, _user_value(key, value)) for key, value in parameters.items())
    return LossSpec(name, given, code)


def _asks_for_priors(spec: LossSpec) -> bool:
    """Whether a user's function has that argument, and the user has given it no value."""
    return "priors" in spec.code.open_arguments() and "priors" not in dict(spec.given)


def _unknown_loss(name: str) -> InputError:
    if "=" in name:
        return InputError(
            f"{name!r} is a parameter, not a loss; inside [ ], quote a loss whose parameters "
            'have a comma, as in "c_loss:T=0.5,u=1"'
        )
    if re.sub(r"[\W_]", "", name.lower()) in ("crossentropy", "ce", "softmax", "nll"):
        return InputError(f"unknown loss {name!r}; the cross-entropy is called 'logistic'")
    return unknown("loss", name, LOSSES)


def _family(name: str) -> str:
    head, slash, _ = name.partition("/")
    return head if slash and head in FAMILIES else ""


def _built_in_parameters(name: str, values: Mapping[str, Any]) -> tuple[tuple[str, float], ...]:
    known = LOSSES[name].parameters
    parsed = {}
    for key, value in values.items():
        if key not in known:
            raise unknown(f"parameter of {name},", key, known)
        parsed[key] = validate(known[key].value_type, value, key)
    return tuple((key, parsed[key]) for key in known if key in parsed)


def _user_value(key: str, value: object) -> Any:
    """A parameter of a user's function. Text that spells a number is read as one."""
    if not isinstance(value, str | int | float):
        raise InputError(f"{key}: {value!r} is neither a number, a switch nor text; use one")
    if isinstance(value, str):
        with suppress(InputError):
            return int(value) if re.fullmatch(r"[-+]?\d+(_\d+)*", value) else read_number(value)
    return value


@cache
def _build(spec: LossSpec) -> Loss:
    if spec.code:
        built = _build_own(spec)
    else:
        priors = {"priors": spec.priors} if spec.takes_priors else {}
        built = LOSSES[spec.name].build(**spec.parameters, **priors)
    _SPECS[id(built)] = spec
    return built


def _build_own(spec: LossSpec) -> Loss:
    parameters = dict(spec.given)
    function = UserFunction(spec.code, parameters, spec.priors)
    if spec.family:
        auxiliary = ConvexPlainAuxiliary if "convex" in spec.declares else PlainAuxiliary
        return FAMILIES[spec.family](auxiliary(function.as_auxiliary))
    live = getattr(spec.code, "function", None)
    has_options = spec != LossSpec(spec.name, code=spec.code)
    if isinstance(live, Loss) and not has_options:
        return live
    minimum = None
    if spec.minimal_risk:
        minimum = UserFunction(spec.minimal_risk, parameters, spec.priors).as_minimum
    return PlainLoss(function.as_loss, spec.centred, minimum, spec.declares, spec.actions)
