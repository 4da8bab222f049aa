"""`hbounds check`: the result of `hb.check`, as text or JSON."""

import json
from argparse import Namespace
from textwrap import fill, indent
from typing import Any

from tabulate import tabulate

from hbounds.api.checking import check
from hbounds.settings import short

_OPTIONS = ("classes", "bound", "psi", "box", "zero_sum", "minimal_risk", "declares")
_SHOWN = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_CAVEATS = {
    "certified": "",
    "supplied": ": it is what your minimal_risk gives",
    "numerical": ": scores with a lower risk than any found would raise r",
}


def main(arguments: Namespace) -> int:
    found = check(arguments.loss, **{name: getattr(arguments, name) for name in _OPTIONS})
    print(json.dumps(found, allow_nan=False) if arguments.json else _text(found))
    return int(found["verdict"] == "refuted")


def _text(found: dict[str, Any]) -> str:
    scores = f"scores within ±{short(found['box'])}" if found["box"] else "unbounded scores"
    sections = [
        f"{found['loss']}, {found['classes']} classes, {scores}\n"
        "t is the target regret, and r the surrogate regret.",
        f"claim:   {found['claim']}\nverdict: {found['verdict']}",
        _evidence(found) if found["witness"] else _absence(found),
        _curve(found),
    ]
    if found["results"]:
        rows = [
            [
                x["theorem"],
                x["variant"],
                x["statement"] or x["reason"],
                x["verdict"],
                x["tightness"],
            ]
            for x in found["results"]
        ]
        headers = ["known result", "variant", "says", "verdict", "largest t/Γ(r)"]
        sections.append(tabulate(rows, headers, floatfmt=".4f"))
    return "\n\n".join(sections)


def _evidence(found: dict[str, Any]) -> str:
    witness, source = found["witness"], found["minimal_risk"]
    rows = [
        ["p", ", ".join(map(short, witness["p"]))],
        ["scores", ", ".join(map(short, witness["scores"]))],
        ["t", f"{witness['target_regret']:.6g}"],
        ["r", f"{witness['surrogate_regret']:.6g}"],
    ]
    return "\n\n".join(
        [
            f"The witness, rechecked in float64. Its C* is {source}{_CAVEATS[source]}.",
            indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  "),
            "To reproduce t and r in Python:",
            found["reproduce"],
        ]
    )


def _absence(found: dict[str, Any]) -> str:
    notes = [f"No counterexample was found, which is not a proof. Searched: {found['searched']}."]
    if found["tightness"] is not None:
        notes.append(f"At the closest, the smaller side is {found['tightness']:.2%} of the larger.")
    if found["fails_on_mixtures"]:
        notes.append(
            "But the curve's envelope breaks the bound, so it fails on a mixture of two points: "
            "make Γ concave, or Ψ convex."
        )
    return "\n".join(fill(note, 100) for note in notes)


def _curve(found: dict[str, Any]) -> str:
    rows = [
        [point["target_regret"], point["surrogate_regret"], point["envelope"]]
        for point in found["curve"]
        if point["target_regret"] in (*_SHOWN, found["floor"])
    ]
    lines = [
        f"The calibration curve, with {found['curve_minimal_risk']} C*:\n",
        tabulate(rows, ["t", "least r found", "convex envelope"], floatfmt=".4g") + "\n",
    ]
    if found["floor"]:
        lines.append(f"Floor: the search reaches t = {found['floor']:.4g} at r = 0.")
    elif found["exponent"] is not None:
        lines.append(f"No floor was found. Near 0, r grows as t^{found['exponent']:.2f}.")
    return "\n".join(lines)
