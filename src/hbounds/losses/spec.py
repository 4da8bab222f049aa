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
from hbounds.losses.user import UserFunction

LossLike = str | Callable[..., Any]  # a LOSS string, a `Loss` or a plain function
Declarations = Several[Annotated[str, one_of(*DECLARABLE)]]
_SPECS: dict[int, "LossSpec"] = {}  # by the id of what each built, which `_build` keeps alive


@dataclass(frozen=True)
class LossSpec:
    """All that defines a loss, as plain values. `given` holds the parameters that were named."""

    name: str
    given: tuple[tuple[str, Any], ...] = ()
    code: Any = None  # a `UserCode`, or outside a sweep a `LiveCode`
    centred: bool = False
    minimal_risk: Any = None
    declares: tuple[str, ...] = ()
    actions: int = 0  # the last scores, whose labels a user's function is never asked about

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
        options = zero_sum or minimal_risk or declares
        if id(loss) in _SPECS and not (options or parameters):
            return _SPECS[id(loss)]
        code: Any
        if callable(loss):
            code = LiveCode(loss)
            name, values = str(code), dict(parameters or {})
            if not all(isinstance(value, Hashable) for value in values.values()):
                raise InputError(
                    "a parameter is a list or the like; bind it with functools.partial"
                )
        elif not isinstance(loss, str):
            raise InputError(f"{loss!r} is no loss; give a name such as 'logistic', or a function")
        else:
            name, inline = split(loss)
            values, family = inline | dict(parameters or {}), _family(name)
            if ".py" not in name and name not in LOSSES:
                raise _unknown_loss(name)
            if options if name in LOSSES else family and (zero_sum or minimal_risk):
                raise InputError(
                    "zero_sum and minimal_risk are for a whole loss of your own, and declares for "
                    f"that or your own auxiliary, not {name}; remove them"
                )
            if name in LOSSES:
                return cls(name, _built_in_parameters(name, values))
            code = UserCode.read(name.removeprefix(f"{family}/") if family else name, folder)
            if isinstance(minimal_risk, str) and minimal_risk.isidentifier():
                minimal_risk = f"{code.path}:{minimal_risk}"
            values = {key: _user_value(key, value) for key, value in values.items()}
        least: Any = None
        if callable(minimal_risk):
            least = LiveCode(minimal_risk)
        elif minimal_risk:
            least = UserCode.read(minimal_risk, folder)
        claims = tuple(sorted(validate(Declarations, declares, "declares"))) if declares else ()
        return cls(name, tuple(values.items()), code, zero_sum, least, claims)

    def under(self, picks: int, actions: int) -> "LossSpec":
        """A top-k loss takes the target's k, unless it names its own."""
        if self.built_in:
            follows = picks > 1 and "k" in self.parameters and not self.given
            return replace(self, given=(("k", picks),)) if follows else self
        return self if self.family else replace(self, actions=actions)

    def require(self, scores: int) -> None:
        if self.built_in and self.parameters.get("k", 0) >= scores:
            raise InputError(f"{self}: k must be below the {scores} classes; lower it")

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

    def identity(self) -> list[Any]:
        """What a stored id hashes: the values and the code, not their spelling or place."""
        if self.code:
            return [self.family, self.code.essence(), self.centred, dict(self.given)]
        return [self.name, self.parameters]

    def knowledge(self) -> Any:
        """What evaluations depend on besides the `identity`."""
        least = self.minimal_risk and self.minimal_risk.essence()
        return (least, *self.declares) if self.declares else least

    def build(self) -> Loss:
        """No user's code runs until the loss is called."""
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
    **parameters: Any,
) -> Loss:
    """The loss called `name`, or a plain function: scores [..., c], labels [...] -> [...]."""
    return LossSpec.parse(name, parameters, Path(), zero_sum, minimal_risk, declares).load()


def split(text: str) -> tuple[str, dict[str, str]]:
    """A LOSS string's name and its unparsed parameters."""
    name, _, tail = text.strip().rpartition(":")
    if not name or "=" not in tail:
        return text.strip(), {}
    pairs = [re.fullmatch(r"\s*(\w+)\s*=\s*(\S.*?)\s*", pair) for pair in tail.split(",")]
    if not all(pairs):
        raise InputError(f"cannot read the parameters of {text!r}; write them as T=0.5,u=1")
    return name.strip(), {pair[1]: pair[2] for pair in pairs if pair}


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
    if not isinstance(value, str | int | float):
        raise InputError(f"{key}: {value!r} is neither a number, a switch nor text; use one")
    if isinstance(value, str):
        with suppress(InputError):
            return int(value) if re.fullmatch(r"[-+]?\d+(_\d+)*", value) else read_number(value)
    return value


@cache
def _build(spec: LossSpec) -> Loss:
    function, live = UserFunction(spec.code, dict(spec.given)), getattr(spec.code, "function", None)
    if spec.code is None:
        built = LOSSES[spec.name].build(**spec.parameters)
    elif spec.family:
        auxiliary = ConvexPlainAuxiliary if "convex" in spec.declares else PlainAuxiliary
        built = FAMILIES[spec.family](auxiliary(function.as_auxiliary))
    elif isinstance(live, Loss) and spec == LossSpec(spec.name, code=spec.code):
        built = live
    else:
        least = spec.minimal_risk and UserFunction(spec.minimal_risk, dict(spec.given)).as_minimum
        built = PlainLoss(function.as_loss, spec.centred, least, spec.declares, spec.actions)
    _SPECS[id(built)] = spec
    return built
