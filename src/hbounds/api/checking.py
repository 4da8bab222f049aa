"""`hb.check`: a search for a counterexample to a bound, or to consistency."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hbounds.errors import InputError, under
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.settings import checked, short
from hbounds.theory.calibration.claims import Claim, Consistency, Inequality
from hbounds.theory.calibration.curve import MAX_CLASSES, Point
from hbounds.theory.calibration.examination import examine
from hbounds.theory.expression import parse_bound
from hbounds.usercode.source import LiveCode

_classes = checked(
    lambda c: 2 <= c <= MAX_CLASSES and c.is_integer(),
    f"is out of range; use a whole number from 2 to {MAX_CLASSES}",
)
_box = checked(lambda s: s > 0, "leaves no scores to search; use a number above 0, or inf")


def check(
    loss: LossLike,
    classes: int | str = 3,
    bound: str | None = None,
    *,
    psi: str | None = None,
    box: float | str = math.inf,
    zero_sum: bool = False,
    minimal_risk: LossLike | None = None,
    declares: str | Sequence[str] = (),
) -> dict[str, Any]:
    """What `hbounds check --json` prints. With neither `bound` nor `psi`, it judges consistency."""
    with under("--classes"):
        classes = int(_classes(classes))
    with under("--box"):
        box = _box(box)
    spec = LossSpec.parse(loss, zero_sum=zero_sum, minimal_risk=minimal_risk, declares=declares)
    claim, statement = _claim(bound, psi, {**spec.parameters, "c": classes})
    found = examine(spec, classes, box, claim)
    curve, witness = found.curve, found.witness

    def source(certified: bool) -> str:
        return spec.build().minimum_source if certified else "numerical"

    return {
        "loss": str(spec),
        "classes": classes,
        "box": box if box < math.inf else None,
        "claim": statement,
        "verdict": found.verdict,
        "floor": curve.floor,
        "exponent": curve.exponent,
        "tightness": found.tightness,
        "fails_on_mixtures": found.fails_on_mixtures,
        "minimal_risk": source((witness or curve).certified),
        "curve_minimal_risk": source(curve.certified),
        "witness": witness and _entry(witness),
        "reproduce": witness and _reproduction(witness, spec, box),
        "curve": [
            _entry(point) | {"envelope": lowest}
            for point, lowest in zip(curve.points, curve.envelope, strict=True)
        ],
        "results": [asdict(result) for result in found.results],
        "searched": found.searched,
    }


def _claim(bound: str | None, psi: str | None, values: dict[str, Any]) -> tuple[Claim, str]:
    if bound is not None and psi is not None:
        raise InputError("bound and psi are two forms of one claim; give one")
    if bound is not None:
        with under("--bound"):
            return Inequality.gamma_form(parse_bound(bound, values)), f"t ≤ {bound}"
    if psi is not None:
        with under("--psi"):
            return Inequality.psi_form(parse_bound(psi, values, "t")), f"r ≥ {psi}"
    return Consistency(), "consistency, that t ≤ Γ(r) for some Γ with Γ(0) = 0"


def _entry(point: Point) -> dict[str, Any]:
    regrets = {key: getattr(point, key) for key in ("target_regret", "surrogate_regret")}
    return {"p": list(point.p), "scores": list(point.scores), **regrets}


def _reproduction(witness: Point, spec: LossSpec, box: float) -> str:
    def tensor(values: tuple[float, ...]) -> str:
        return f"torch.tensor([{', '.join(map(short, values))}], dtype=torch.float64)"

    def named(code: Any, text: str) -> str:
        """A live function goes by its name, which must be in scope where this is run."""
        return (
            str(code).replace("<lambda>", "function") if isinstance(code, LiveCode) else repr(text)
        )

    options = [named(spec.code, str(spec)), *["zero_sum=True"] * spec.centred]
    if isinstance(spec.code, LiveCode):
        options += [f"{key}={value!r}" for key, value in spec.given]
    if spec.minimal_risk:
        options.append(f"minimal_risk={named(spec.minimal_risk, str(spec.minimal_risk))}")
    if witness.certified:
        within = f", box={short(box)}" if box < math.inf else ""
        least = f"hb.minimal_conditional_risk(loss, p{within})[0]"
    else:
        least = f"loss.conditional_risk({tensor(witness.best_scores)}, p)"
    return "\n".join(
        [
            "import torch, hbounds as hb",
            f"loss = hb.loss({', '.join(options)})",
            f"p = {tensor(witness.p)}",
            f"scores = {tensor(witness.scores)}",
            f"least = {least}",
            "t, r = p.max() - p[hb.predict(scores)], loss.conditional_risk(scores, p) - least",
            "print(float(t), float(r))",
        ]
    )
