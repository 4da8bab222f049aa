"""`hb.check`: a counterexample to a bound or to consistency, or a proof of the bound."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.calibration.claims import Claim, Consistency, Inequality
from hbounds.calibration.constants import BestBound, growth
from hbounds.calibration.curve import MAX_CLASSES, Point
from hbounds.calibration.examination import Examination, Request, examine
from hbounds.calibration.proof import SIMPLICES
from hbounds.core.errors import InputError, under
from hbounds.core.settings import checked, several, short, whole
from hbounds.core.usercode.source import LiveCode
from hbounds.data.targets import TargetSpec
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.losses.user import UserFunction
from hbounds.theory.expression import parse_bound
from hbounds.theory.loss_choice import LossChoice

_box = checked(lambda s: s > 0, "leaves no scores to search; use a number above 0, or inf")
_epsilon = checked(lambda e: 1e-4 <= e <= 0.5, "is out of range; use 0.0001 to 0.5")
_WORST_FIRST = ("refuted", "not_refuted", "proved")


def check(
    loss: LossLike,
    classes: int | str | Sequence[int] = 3,
    bound: str | None = None,
    *,
    psi: str | None = None,
    box: float | str = math.inf,
    zero_sum: bool = False,
    minimal_risk: LossLike | None = None,
    declares: str | Sequence[str] = (),
    target: Any = "zero_one",
    weighted: bool | None = None,
    prove: bool = False,
    epsilon: float | str | None = None,
    simplices: int | str = SIMPLICES,
    plot: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `hbounds check --json` prints. With neither `bound` nor `psi`, it judges consistency.

    For several `classes`, each one's result is under `checks`.
    """
    listed = classes.split(",") if isinstance(classes, str) else classes
    with under("--classes"):
        counts = several(whole(2, MAX_CLASSES))(listed)
    with under("--box"):
        box = _box(box)
    with under("--epsilon"):
        if epsilon is not None and not prove:
            raise InputError("it is the slack of a proof; add --prove")
        slack = _epsilon(0.01 if epsilon is None else epsilon) if prove else None
    with under("--simplices"):
        budget = whole(1)(simplices)
    with under("--plot"):
        if plot is not None and Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"{plot} names no format; end it in .png, .pdf or .svg")
    spec = LossSpec.parse(loss, zero_sum=zero_sum, minimal_risk=minimal_risk, declares=declares)
    spec, caveat = _as_convex(spec) if prove else (spec, "")
    with under("--target"):
        named = _target(target)
        targets = [named.on(list(map(str, range(c))), np.eye(c)) for c in counts]
    choice = LossChoice(spec, weighted=weighted).under(named.picks, len(named.actions))
    spec, shared = choice.spec, (choice.is_weighted, slack, budget)
    asked = [Request(c, box, one, *shared) for c, one in zip(counts, targets, strict=True)]
    outputs = [c + len(named.actions) for c in counts]
    claims = [_claim(bound, psi, {"S": box, **spec.parameters, "c": c}) for c in outputs]
    found = [examine(spec, claim, one) for (claim, _), one in zip(claims, asked, strict=True)]
    checks = [
        _described(spec, x, claims[0][1], y, caveat) for x, y in zip(asked, found, strict=True)
    ]
    if plot is not None:
        from hbounds.reporting.figures.checked_curves import save_curves

        save_curves(Path(plot), checks, [getattr(claim, "psi", None) for claim, _ in claims])
    if len(checks) == 1:
        return checks[0]
    verdict = min((one["verdict"] for one in checks), key=_WORST_FIRST.index)
    kappa = growth({c: BestBound.of(one.curve) for c, one in zip(counts, found, strict=True)})
    whole_range = {"loss": str(spec), "classes": list(counts), "verdict": verdict}
    return whole_range | {"kappa": kappa, "checks": checks}


def _target(given: Any) -> TargetSpec:
    if isinstance(given, Mapping) and isinstance(deferral := given.get("defer"), Mapping):
        given = {**given, "defer": {"expert": "expert", **deferral}}  # there is no column to name
    if (spec := TargetSpec.read(given)).name == "balanced":
        raise InputError(
            "balanced depends on a dataset's class shares; give the weights 1/(c·share), "
            "as in '{weights: [0.5, 2, 5]}'"
        )
    return spec


def _as_convex(spec: LossSpec) -> tuple[LossSpec, str]:
    """To ask for a proof about one's own auxiliary is to put it forward as convex."""
    if not (spec.code and spec.family):
        return spec, ""
    spec.load()
    if (where := UserFunction(spec.code, dict(spec.given)).bends_down()) is not None:
        return spec, f"The auxiliary is not convex near t = {where:.2f}."
    caveat = "A proof takes the auxiliary to be convex and non-increasing, as it is on a fine grid."
    return replace(spec, declares=("convex",)), caveat


def _described(
    spec: LossSpec, asked: Request, statement: str, found: Examination, caveat: str
) -> dict[str, Any]:
    curve, witness, proof, best = found.curve, found.witness, found.proof, BestBound.of(found.curve)
    notes = [caveat] if caveat and not witness else []
    if asked.target.is_zero_one and not found.search.symmetric:
        notes.append(
            "The loss treats the labels unequally. If it aims at class weights or costs, name "
            "them with --target."
        )
    if proof and proof.epsilon and spec.minimal_risk:
        notes.append(
            "The proof rests on your minimal_risk, and on the loss being order-preserving as "
            "declared. No search beat the first at any point that the proof uses."
        )
    if witness and asked.weighted and asked.target.costs is not None:
        notes.append(
            "The claim is taken as typed, in the target's units. A bound Γ for the 0/1 target "
            "carries over to a weighted loss as t ≤ Z·Γ(r/Z), where Z is the sum of the gains at "
            "p. A sweep judges that form; to test it, leave out --target."
        )

    def source(certified: bool) -> str:
        return spec.build().minimum_source if certified else "numerical"

    return {
        "loss": str(spec),
        "classes": asked.classes,
        "box": asked.box if asked.box < math.inf else None,
        "target": asked.target.name,
        "weighted": asked.weighted,
        "claim": statement,
        "verdict": found.verdict,
        "epsilon": proof and proof.epsilon,
        "proof": proof and {"simplices": proof.simplices, "reason": proof.reason},
        "floor": curve.floor,
        "exponent": curve.exponent,
        "best_bound": best and asdict(best),
        "tightness": found.tightness,
        "fails_on_mixtures": found.fails_on_mixtures,
        "minimal_risk": source((witness or curve).certified),
        "curve_minimal_risk": source(curve.certified),
        "witness": witness and _entry(witness, asked),
        "reproduce": witness and _reproduction(witness, spec, asked),
        "curve": [
            _entry(point, asked) | {"envelope": lowest}
            for point, lowest in zip(curve.points, curve.envelope, strict=True)
        ],
        "results": [asdict(result) for result in found.results],
        "searched": found.search.extent(),
        "notes": notes,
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


def _entry(point: Point, asked: Request) -> dict[str, Any]:
    regrets = {key: getattr(point, key) for key in ("target_regret", "surrogate_regret")}
    right = {"expert_right": list(point.p[asked.classes :])} if asked.target.experts else {}
    return {"p": list(point.p[: asked.classes]), **right, "scores": list(point.scores), **regrets}


def _reproduction(witness: Point, spec: LossSpec, asked: Request) -> str:
    def tensor(values: tuple[float, ...]) -> str:
        return f"torch.tensor([{', '.join(map(short, values))}], dtype=torch.float64)"

    def named(code: Any, text: str) -> str:
        """A live function goes by its name, which must be in scope where this is run."""
        live = isinstance(code, LiveCode)
        return str(code).replace("<lambda>", "function") if live else repr(text)

    options = [named(spec.code, str(spec)), *(["zero_sum=True"] if spec.centred else [])]
    if isinstance(spec.code, LiveCode):
        options += [f"{key}={value!r}" for key, value in spec.given]
    if spec.minimal_risk:
        options.append(f"minimal_risk={named(spec.minimal_risk, str(spec.minimal_risk))}")
    options += [f"declares={spec.declares!r}"] if spec.declares else []
    lines = ["import torch, hbounds as hb", f"loss = hb.loss({', '.join(options)})"]
    classes, target, gain, mass = asked.classes, asked.target, "p", "p"
    lines += [f"p = {tensor(witness.p[:classes])}", f"scores = {tensor(witness.scores)}"]
    if target.costs is not None:
        right = f"torch.cat([p, {tensor(witness.p[classes:])}])" if target.experts else "p"
        gain, gains = "q", target.gain(np.eye(len(witness.p))).tolist()
        lines.append(f"q = {right} @ torch.tensor({gains}, dtype=torch.float64)")
        mass = "q" if asked.weighted else "p"
    if mass == "p" and target.actions and not spec.actions:
        mass = f"torch.nn.functional.pad(p, (0, {len(target.actions)}))"

    def risk(scores: str) -> str:
        if spec.actions:
            return f"loss({scores}.expand({classes}, -1), torch.arange({classes})) @ p"
        return f"loss.conditional_risk({scores}, {mass})"

    within = f", box={short(asked.box)}" if asked.box < math.inf else ""
    least = f"hb.minimal_conditional_risk(loss, {mass}{within})[0]"
    if mass == "q":
        least = f"q.sum() * hb.minimal_conditional_risk(loss, q / q.sum(){within})[0]"
    lines.append(f"least = {least if witness.certified else risk(tensor(witness.best_scores))}")
    if (k := target.picks) > 1:
        lines.append(f"top = scores.argsort(stable=True)[-{k}:]")
        lines.append(f"t = p.topk({k}).values.sum() - p[top].sum()")
    else:
        lines.append(f"t = {gain}.max() - {gain}[hb.predict(scores)]")
    return "\n".join([*lines, f"r = {risk('scores')} - least", "print(float(t), float(r))"])
