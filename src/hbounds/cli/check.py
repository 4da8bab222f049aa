"""`hbounds check`: the result of `hb.check`, as text or JSON."""

import json
from argparse import Namespace
from textwrap import fill, indent
from typing import Any

from tabulate import tabulate

from hbounds.api.checking import check
from hbounds.calibration.examination import KnownResult
from hbounds.core.settings import short
from hbounds.targets.catalog import TARGETS

Found = dict[str, Any]  # what `hb.check` returns; its docstring lists the keys

_WIDTH = 100
# The rows of the curve that are printed, by their share of the largest target regret.
_SHOWN_SHARES = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_MINIMUM_SOURCES = {
    "certified": "certified",
    "supplied": "supplied: it is what your minimal_risk gives",
    "numerical": "numerical: scores with a lower risk than any found would raise r",
}


def main(arguments: Namespace) -> int:
    """Print the result. The exit status is 1 if the claim is refuted, and 0 if not."""
    given = {
        name: value
        for name, value in vars(arguments).items()
        if value is not None and name not in ("command", "json")
    }
    found = check(**given)
    if arguments.json:
        print(json.dumps(found, allow_nan=False))
    elif "checks" in found:
        print(_several_checks(found))
    else:
        print(_one_check(found))
    return 1 if found["verdict"] == "refuted" else 0


def _several_checks(found: Found) -> str:
    """A table with a row for each number of classes."""
    checks = found["checks"]
    rows = []
    for one in checks:
        row = {"c": one["classes"], "verdict": one["verdict"]}
        if one["proof"]:
            row |= {"ε": one["epsilon"], "proof": one["proof"]["reason"]}
        rows.append(row | {"floor": one["floor"], "best bound (estimate)": _best_bound(one)})

    sections = [
        f"{found['loss']}\nclaim: {checks[0]['claim']}",
        tabulate(rows, headers="keys", floatfmt=".4g"),
    ]
    if found["kappa"]:
        sections.append(f"To within 1%, κ = {found['kappa']}.")
    distinct_notes = dict.fromkeys(note for one in checks for note in one["notes"])
    sections += distinct_notes
    sections.append("To see a curve and any witness, give a single number of classes.")
    return "\n\n".join(sections)


def _one_check(found: Found) -> str:
    sections = [
        _heading(found),
        f"claim:   {found['claim']}\nverdict: {found['verdict']}",
        _witness(found) if found["witness"] else _no_witness(found),
        *(fill(note, _WIDTH) for note in found["notes"]),
        _curve(found),
        *_known_results(found),
    ]
    return "\n\n".join(sections)


def _heading(found: Found) -> str:
    scores = f"scores within ±{short(found['box'])}" if found["box"] else "unbounded scores"
    parts = [found["loss"], f"{found['classes']} classes", scores]
    target = TARGETS[found["target"]]
    if not target.is_zero_one:
        relation = "weighted by" if found["weighted"] and target.weighs else "against"
        parts.append(f"{relation} the target `{target.name}`")
    return ", ".join(parts) + "\nt is the target regret, and r the surrogate regret."


def _witness(found: Found) -> str:
    witness = found["witness"]
    vectors = [key for key in ("p", "expert_right", "scores") if key in witness]
    rows = [[key, ", ".join(map(short, witness[key]))] for key in vectors]
    rows.append(["t", f"{witness['target_regret']:.6g}"])
    rows.append(["r", f"{witness['surrogate_regret']:.6g}"])
    sections = [
        f"The witness, rechecked in float64. Its C* is {_MINIMUM_SOURCES[found['minimal_risk']]}.",
        indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  "),
        "To reproduce t and r in Python:",
        found["reproduce"],
    ]
    return "\n\n".join(sections)


def _no_witness(found: Found) -> str:
    """What was searched or proved, and how near the bound came to failing."""
    proof = found["proof"]
    is_proved = found["verdict"] == "proved"
    sentences = []
    if not is_proved:
        sentences.append(
            f"No counterexample was found, which is not a proof. Searched: {found['searched']}."
        )
    if proof and not is_proved:
        sentences.append(f"Not proved: {proof['reason']}.")
    # An attempt that misses its ε may still prove a larger one. From ε = 1 on, that says nothing.
    if found["epsilon"] and found["epsilon"] < 1:
        sentences.append(
            "Proved for every distribution: the target regret exceeds the bound by at most "
            f"ε = {found['epsilon']:.4g}, up to rounding ({proof['simplices']:,} simplices)."
        )
    if found["tightness"] is not None:
        sentences.append(
            f"At its tightest, the left side is {found['tightness']:.2%} of the right."
        )
    if found["fails_on_mixtures"]:
        sentences.append(
            "But the curve's envelope breaks the bound, so it fails on a mixture of two points: "
            "make Γ concave, or Ψ convex."
        )
    return "\n".join(fill(sentence, _WIDTH) for sentence in sentences)


def _curve(found: Found) -> str:
    largest_t = found["curve"][-1]["target_regret"]
    rows = []
    for point in found["curve"]:
        t = point["target_regret"]
        if round(t / largest_t, 9) in _SHOWN_SHARES or t == found["floor"]:
            rows.append([t, point["surrogate_regret"], point["envelope"]])

    lines = [
        f"The calibration curve, with {found['curve_minimal_risk']} C*:\n",
        tabulate(rows, headers=["t", "least r found", "convex envelope"], floatfmt=".4g") + "\n",
    ]
    if found["floor"]:
        lines.append(f"Floor: the search reaches t = {found['floor']:.4g} at r = 0.")
    elif found["exponent"] is not None:
        lines.append(f"No floor was found. Near 0, r grows as t^{found['exponent']:.2f}.")
        lines.append(f"The best bound, as an estimate from this curve: {_best_bound(found)}.")
    return "\n".join(lines)


def _best_bound(found: Found) -> str:
    best = found["best_bound"]
    if best is None:
        return "neither κr nor √(κr)"
    form = "κr" if best["form"] == "kappa*r" else "√(κr)"
    return f"t ≤ {form}, κ = {best['kappa']:.3g}"


def _known_results(found: Found) -> list[str]:
    """Their table, and a sentence for each whose proof was tried in vain."""
    results = [KnownResult(**result) for result in found["results"]]
    if not results:
        return []
    rows = [
        [one.theorem, one.variant, one.statement or one.reason, one.verdict, one.tightness]
        for one in results
    ]
    headers = ["known result", "variant", "says", "verdict", "largest t/Γ(r)"]
    unproved = [
        f"{one.theorem} ({one.variant}) is not proved: {one.reason}."
        for one in results
        if one.verdict == "not_refuted" and one.reason
    ]
    return [tabulate(rows, headers=headers, floatfmt=".4f"), *unproved]
