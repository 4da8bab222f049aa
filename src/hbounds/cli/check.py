"""`hbounds check`: the result of `hb.check`, as text or JSON."""

import json
from argparse import Namespace
from textwrap import fill, indent
from typing import Any

from tabulate import tabulate

from hbounds.api.checking import check
from hbounds.calibration.examination import Judged
from hbounds.core.settings import short

_SHOWN = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_CAVEATS = {
    "certified": "",
    "supplied": ": it is what your minimal_risk gives",
    "numerical": ": scores with a lower risk than any found would raise r",
}


def main(arguments: Namespace) -> int:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    found = check(**{name: given[name] for name in given.keys() - {"command", "json"}})
    text = _by_classes if "checks" in found else _text
    print(json.dumps(found, allow_nan=False) if arguments.json else text(found))
    return int(found["verdict"] == "refuted")


def _by_classes(found: dict[str, Any]) -> str:
    rows = [
        {"c": x["classes"], "verdict": x["verdict"]}
        | ({"ε": x["epsilon"], "proof": x["proof"]["reason"]} if x["proof"] else {})
        | {"floor": x["floor"], "best bound (estimate)": _best(x)}
        for x in found["checks"]
    ]
    lines = [f"{found['loss']}\nclaim: {found['checks'][0]['claim']}"]
    lines.append(tabulate(rows, "keys", floatfmt=".4g"))
    lines += [f"To within 1%, κ = {found['kappa']}."] if found["kappa"] else []
    notes = dict.fromkeys(note for x in found["checks"] for note in x["notes"])
    return "\n\n".join([*lines, *notes, "One number of classes gives its curve and any witness."])


def _best(found: dict[str, Any]) -> str:
    if not (best := found["best_bound"]):
        return "neither κr nor √(κr)"
    return f"t ≤ {'κr' if best['form'] == 'kappa*r' else '√(κr)'}, κ = {best['kappa']:.3g}"


def _text(found: dict[str, Any]) -> str:
    scores = f"scores within ±{short(found['box'])}" if found["box"] else "unbounded scores"
    if found["target"] != "zero_one":
        weighs = found["weighted"] and found["target"] != "top_k"
        scores += f", {'weighted by' if weighs else 'against'} the target `{found['target']}`"
    sections = [
        f"{found['loss']}, {found['classes']} classes, {scores}\n"
        "t is the target regret, and r the surrogate regret.",
        f"claim:   {found['claim']}\nverdict: {found['verdict']}",
        _evidence(found) if found["witness"] else _absence(found),
        *(fill(note, 100) for note in found["notes"]),
        _curve(found),
    ]
    results = [Judged(**result) for result in found["results"]]
    rows = [
        [x.theorem, x.variant, x.statement or x.reason, x.verdict, x.tightness] for x in results
    ]
    headers = ["known result", "variant", "says", "verdict", "largest t/Γ(r)"]
    sections += [tabulate(rows, headers, floatfmt=".4f")] if rows else []
    unproved = (x for x in results if x.verdict == "not_refuted" and x.reason)
    sections += [f"{x.theorem} ({x.variant}) is not proved: {x.reason}." for x in unproved]
    return "\n\n".join(sections)


def _evidence(found: dict[str, Any]) -> str:
    witness, source = found["witness"], found["minimal_risk"]
    rows = [
        *([key, ", ".join(map(short, v))] for key, v in witness.items() if isinstance(v, list)),
        ["t", f"{witness['target_regret']:.6g}"],
        ["r", f"{witness['surrogate_regret']:.6g}"],
    ]
    start = f"The witness, rechecked in float64. Its C* is {source}{_CAVEATS[source]}."
    table = indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  ")
    return "\n\n".join([start, table, "To reproduce t and r in Python:", found["reproduce"]])


def _absence(found: dict[str, Any]) -> str:
    notes = [f"No counterexample was found, which is not a proof. Searched: {found['searched']}."]
    if proof := found["proof"]:
        reached = found["epsilon"] and (
            f"Proved for every distribution: the target regret exceeds the bound by at most "
            f"ε = {found['epsilon']:.4g}, up to rounding ({proof['simplices']:,} simplices)."
        )
        notes = [*notes, f"Not proved: {proof['reason']}."] if proof["reason"] else []
        notes += [reached] if reached and found["epsilon"] < 1 else []
    if found["tightness"] is not None:
        notes += [f"At its tightest, the left side is {found['tightness']:.2%} of the right."]
    if found["fails_on_mixtures"]:
        notes.append(
            "But the curve's envelope breaks the bound, so it fails on a mixture of two points: "
            "make Γ concave, or Ψ convex."
        )
    return "\n".join(fill(note, 100) for note in notes)


def _curve(found: dict[str, Any]) -> str:
    most = found["curve"][-1]["target_regret"]
    rows = [
        [point["target_regret"], point["surrogate_regret"], point["envelope"]]
        for point in found["curve"]
        if round(point["target_regret"] / most, 9) in _SHOWN
        or point["target_regret"] == found["floor"]
    ]
    lines = [
        f"The calibration curve, with {found['curve_minimal_risk']} C*:\n",
        tabulate(rows, ["t", "least r found", "convex envelope"], floatfmt=".4g") + "\n",
    ]
    if found["floor"]:
        lines.append(f"Floor: the search reaches t = {found['floor']:.4g} at r = 0.")
    elif found["exponent"] is not None:
        lines.append(f"No floor was found. Near 0, r grows as t^{found['exponent']:.2f}.")
        lines.append(f"The best bound, as an estimate from this curve: {_best(found)}.")
    return "\n".join(lines)
