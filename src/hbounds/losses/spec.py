"""A loss as a user names it: `sum/exp`, `c_loss:T=0.5,u=1`, `mine.py:f` or `sum/mine.py:phi`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hbounds.errors import InputError, under, unknown
from hbounds.losses import user
from hbounds.losses.base import Loss
from hbounds.losses.catalog import FAMILIES, LOSSES
from hbounds.losses.families import ConstrainedLoss
from hbounds.settings import number, short
from hbounds.usercode import UserCode


@dataclass(frozen=True)
class LossSpec:
    """All that defines a loss, as plain values. `given` holds the parameters that were named."""

    name: str
    given: tuple[tuple[str, Any], ...] = ()
    code: UserCode | None = None
    centred: bool = False
    minimal_risk: UserCode | None = None

    @classmethod
    def parse(
        cls,
        text: str,
        parameters: Mapping[str, Any] | None = None,
        folder: Path = Path(),
        zero_sum: bool = False,
        minimal_risk: str | None = None,
    ) -> "LossSpec":
        """Read a LOSS string, with further `parameters`. Files are relative to `folder`."""
        name, inline = split(text)
        values = inline | dict(parameters or {})
        family = _family(name)
        if ".py" not in name and name not in LOSSES:
            raise _unknown_loss(name)
        if (zero_sum or minimal_risk) and (name in LOSSES or family):
            raise InputError(
                f"zero_sum and minimal_risk are for a whole loss of your own, not {name}; "
                "remove them"
            )
        if name in LOSSES:
            return cls(name, _built_in_parameters(name, values))
        code = UserCode.read(name.removeprefix(f"{family}/") if family else name, folder)
        if minimal_risk and minimal_risk.isidentifier():
            minimal_risk = f"{code.path}:{minimal_risk}"
        return cls(
            name,
            tuple((key, _user_value(key, value)) for key, value in values.items()),
            code,
            zero_sum,
            UserCode.read(minimal_risk, folder) if minimal_risk else None,
        )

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
        return self.centred or FAMILIES.get(self.family) is ConstrainedLoss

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

    def build(self) -> Loss:
        return _build(self)


def loss(
    name: str, /, *, zero_sum: bool = False, minimal_risk: str | None = None, **parameters: Any
) -> Loss:
    """The loss called `name`: a function from scores [..., c] and labels [...] to [...]."""
    return LossSpec.parse(name, parameters, zero_sum=zero_sum, minimal_risk=minimal_risk).build()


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
        with under(key):
            parsed[key] = known[key].parse(value)
    return tuple((key, parsed[key]) for key in known if key in parsed)


def _user_value(key: str, value: object) -> Any:
    if not isinstance(value, str | int | float):
        raise InputError(f"{key}: {value!r} is neither a number, a switch nor text; use one")
    if isinstance(value, str):
        with suppress(InputError):
            return int(value) if re.fullmatch(r"-?\d+", value) else number(value)
    return value


@cache
def _build(spec: LossSpec) -> Loss:
    if spec.code is None:
        return LOSSES[spec.name].build(**spec.parameters)
    if spec.family:
        return FAMILIES[spec.family](user.auxiliary(spec.code, dict(spec.given)))
    return user.whole_loss(spec.code, dict(spec.given), spec.centred, spec.minimal_risk)
