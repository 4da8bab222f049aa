"""`hbounds check`: search for a counterexample to a bound, or to consistency."""

import json
import math
from argparse import Namespace
from dataclasses import asdict
from textwrap import fill, indent
from typing import Any

from tabulate import tabulate

from hbounds.errors import under
from hbounds.losses.spec import LossSpec
from hbounds.settings import checked, short
from hbounds.theory.calibration.claims import Claim, Consistency, Inequality
from hbounds.theory.calibration.curve import MAX_CLASSES, Curve, Point
from hbounds.theory.calibration.findings import Findings, check
from hbounds.theory.expression import parse_bound

_classes = checked(
    lambda c: 2 <= c <= MAX_CLASSES and c.is_integer(),
    f"is out of range; use a whole number from 2 to {MAX_CLASSES}",
)
_box = checked(lambda s: s > 0, "leaves no scores to search; use a number above 0, or inf")
_SHOWN = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def main(arguments: Namespace) -> int:
    with under("--classes"):
        classes = int(_classes(arguments.classes))
    with under("--box"):
        box = _box(arguments.box)
    spec = LossSpec.parse(
        arguments.loss, zero_sum=arguments.zero_sum, minimal_risk=arguments.minimal_risk
    )
    claim, statement = _claim(arguments, {**spec.parameters, "c": classes})
    findings = check(spec, classes, box, claim)
    if arguments.json:
        asked = {"loss": str(spec), "classes": classes, "box": box if box < math.inf else None}
        record = asked | {"claim": statement} | _record(findings, spec, box)
        print(json.dumps(record, allow_nan=False))
    else:
        scores = f"scores within ±{short(box)}" if box < math.inf else "unbounded scores"
        print(f"{spec}, {classes} classes, {scores}")
        print("t is the target regret, and r the surrogate regret.\n")
        print(f"claim:   {statement}\nverdict: {findings.verdict}\n")
        print(*_sections(findings, spec, box), sep="\n\n")
    return int(findings.witness is not None)


def _claim(arguments: Namespace, values: dict[str, Any]) -> tuple[Claim, str]:
    if arguments.bound is not None:
        with under("--bound"):
            transform = parse_bound(arguments.bound, values)
        return Inequality.gamma_form(transform), f"t ≤ {arguments.bound}"
    if arguments.psi is not None:
        with under("--psi"):
            psi = parse_bound(arguments.psi, values, "t")
        return Inequality.psi_form(psi), f"r ≥ {arguments.psi}"
    return Consistency(), "consistency, that t ≤ Γ(r) for some Γ with Γ(0) = 0"


def _record(findings: Findings, spec: LossSpec, box: float) -> dict[str, Any]:
    def entry(point: Point) -> dict[str, Any]:
        keys = ("p", "scores", "target_regret", "surrogate_regret")
        return {key: getattr(point, key) for key in keys}

    curve, witness = findings.curve, findings.witness
    return {
        "verdict": findings.verdict,
        "floor": curve.floor,
        "exponent": curve.exponent,
        "tightness": findings.tightness,
        "fails_on_mixtures": findings.fails_on_mixtures,
        "minimal_risk": _standing((witness or curve).certified, spec),
        "witness": witness and entry(witness),
        "reproduce": witness and _reproduction(witness, spec, box),
        "curve": [
            entry(point) | {"envelope": lowest}
            for point, lowest in zip(curve.points, curve.envelope, strict=True)
        ],
        "results": [asdict(result) for result in findings.results],
        "searched": findings.searched,
    }


def _sections(findings: Findings, spec: LossSpec, box: float) -> list[str]:
    sections = [
        _evidence(findings.witness, spec, box) if findings.witness else _absence(findings),
        _curve(findings.curve, _standing(findings.curve.certified, spec)),
    ]
    if findings.results:
        rows = [
            [x.theorem, x.variant, x.statement or x.reason, x.verdict, x.tightness]
            for x in findings.results
        ]
        headers = ["known result", "variant", "says", "verdict", "largest t/Γ(r)"]
        sections.append(tabulate(rows, headers, floatfmt=".4f"))
    return sections


def _standing(certified: bool, spec: LossSpec) -> str:
    if not certified:
        return "numerical"
    return "supplied" if spec.minimal_risk else "certified"


def _evidence(witness: Point, spec: LossSpec, box: float) -> str:
    standing = _standing(witness.certified, spec)
    caveat = {
        "certified": "",
        "supplied": ": it is what your minimal_risk gives",
        "numerical": ": scores with a lower risk than any found would raise r",
    }[standing]
    rows = [
        ["p", ", ".join(map(short, witness.p))],
        ["scores", ", ".join(map(short, witness.scores))],
        ["t", f"{witness.target_regret:.6g}"],
        ["r", f"{witness.surrogate_regret:.6g}"],
    ]
    return "\n\n".join(
        [
            f"The witness, rechecked in float64. Its C* is {standing}{caveat}.",
            indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  "),
            "To reproduce t and r in Python:",
            _reproduction(witness, spec, box),
        ]
    )


def _absence(findings: Findings) -> str:
    notes = [f"No counterexample was found, which is not a proof. Searched: {findings.searched}."]
    if findings.tightness is not None:
        notes.append(f"At the closest, the smaller side is {findings.tightness:.2%} of the larger.")
    if findings.fails_on_mixtures:
        notes.append(
            "But the curve's envelope breaks the bound, so it fails on a mixture of two points: "
            "make Γ concave, or Ψ convex."
        )
    return "\n".join(fill(note, 100) for note in notes)


def _curve(curve: Curve, standing: str) -> str:
    rows = [
        [point.target_regret, point.surrogate_regret, lowest]
        for point, lowest in zip(curve.points, curve.envelope, strict=True)
        if point.target_regret in (*_SHOWN, curve.floor)
    ]
    lines = [
        f"The calibration curve, with {standing} C*:\n",
        tabulate(rows, ["t", "least r found", "convex envelope"], floatfmt=".4g") + "\n",
    ]
    if curve.floor:
        lines.append(f"Floor: the search reaches t = {curve.floor:.4g} at r = 0.")
    elif curve.exponent is not None:
        lines.append(f"No floor was found. Near 0, r grows as t^{curve.exponent:.2f}.")
    return "\n".join(lines)


def _reproduction(witness: Point, spec: LossSpec, box: float) -> str:
    def tensor(values: tuple[float, ...]) -> str:
        return f"torch.tensor([{', '.join(map(short, values))}], dtype=torch.float64)"

    options = [repr(str(spec)), *["zero_sum=True"] * spec.centred]
    if spec.minimal_risk:
        options.append(f"minimal_risk={str(spec.minimal_risk)!r}")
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
