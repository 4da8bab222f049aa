"""`hb.check`: a counterexample to a bound or to consistency, or a proof of the bound.

This file reads the user's arguments and writes the result as plain values, under the keys that
`check` lists. The mathematics is in `hbounds.calibration`.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hbounds.api.reproduction import reproduction
from hbounds.calibration.best_bound import BestBound, kappa_formula
from hbounds.calibration.claims import Claim, Consistency, Inequality
from hbounds.calibration.curve import MAX_CLASSES, Point
from hbounds.calibration.examination import CheckRequest, Examination, examine
from hbounds.calibration.proof import SIMPLICES
from hbounds.core.errors import InputError, under
from hbounds.core.validation import Count, Range, Several, validate, whole
from hbounds.data.cost_file import table_reader
from hbounds.losses.priors import read_priors
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.losses.user import UserFunction
from hbounds.targets.base import Target
from hbounds.targets.catalog import read_target_without_data
from hbounds.targets.spec import TargetSpec
from hbounds.theory.expression import parse_bound
from hbounds.theory.loss_choice import LossChoice

_Classes = Annotated[int, whole(2, MAX_CLASSES)]
_Box = Annotated[float, Range("leaves no scores to search; use a number above 0, or inf", gt=0)]
_Epsilon = Annotated[float, Range("is out of range; use 0.0001 to 0.5", ge=1e-4, le=0.5)]
_DEFAULT_EPSILON = 0.01
_USUAL_CLASSES = 3
_WORST_FIRST = ("refuted", "not_refuted", "proved")


def check(
    loss: LossLike,
    classes: int | str | Sequence[int] | None = None,
    bound: str | None = None,
    *,
    psi: str | None = None,
    box: float | str = math.inf,
    zero_sum: bool = False,
    minimal_risk: LossLike | None = None,
    declares: str | Sequence[str] = (),
    target: Any = "zero_one",
    weighted: bool | None = None,
    priors: Any = None,
    prove: bool = False,
    epsilon: float | str | None = None,
    simplices: int | str = SIMPLICES,
    plot: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `hbounds check --json` prints. With neither `bound` nor `psi`, it judges consistency.

    `bound` claims t ≤ Γ(r), and `psi` claims r ≥ Ψ(t), for the target regret t and the surrogate
    regret r. The expression must be non-negative and non-decreasing. It may use:

    - `c`, which counts all scores; the `box` as `S`; the loss's parameters; `pi` and `e`;
    - `pi_min`, the least class share, if the loss takes `priors`;
    - `+ - * / **`, `sqrt`, `exp`, `log`, `log2`, `log1p`, `abs`, `tanh`, `min` and `max`;
    - `psi_inverse(r, τ)`, which is the comp-sum bound.

    `priors` is a share or a count for each class of a training set. The target `balanced` needs
    it. By default there are as many `classes` as priors, or else 3. `target` is as in a config,
    with the classes named 0, 1, …, and may have up to 12 classes and further actions in all.

    The result has these keys. One that does not apply is None.

        verdict             `refuted`, `not_refuted` or `proved`
        witness             {p, scores, target_regret, surrogate_regret}; under `defer` also
                            `expert_right`, each expert's chance of being right
        reproduce           Python that prints the witness's t and r
        epsilon, proof      the ε that a proof reached, and {simplices, reason}
        curve               the calibration curve: such points in rising t, each with `envelope`,
                            the curve's convex envelope, which is the best Ψ
        floor               the largest t found at r = 0; if it is not 0, the loss is inconsistent
        exponent            near 0, r grows as t to this power: 2 for a square root, 1 for a line
        best_bound          {form, kappa}: the least κ for which √(κr) or κr covers the curve
        tightness           the largest t/Γ(r), or Ψ(t)/r
        fails_on_mixtures   whether the bound holds at each point, but fails on a mixture of two
        minimal_risk        where the witness's C* is from: `certified`, `supplied` or `numerical`
        curve_minimal_risk  the same for the curve
        results             the loss's known results, each
                            {theorem, variant, statement, verdict, tightness, reason}
        loss, classes, box, target, weighted, claim, searched, notes
                            what was asked and searched; an infinite `box` is None

    For several `classes`, `checks` lists such results, `verdict` is the worst of theirs, and
    `kappa` is a formula for κ in c, where a simple one fits.
    """
    shares = read_priors(priors)
    if classes is None:
        classes = len(shares) or _USUAL_CLASSES
    listed = classes.split(",") if isinstance(classes, str) and "," in classes else classes
    class_counts = validate(Several[_Classes], listed, "--classes")
    half_width = validate(_Box, box, "--box")
    proof_epsilon = _proof_epsilon(prove, epsilon)
    budget = validate(Count, simplices, "--simplices")
    plot_path = _plot_path(plot)

    spec = LossSpec.parse(loss, zero_sum=zero_sum, minimal_risk=minimal_risk, declares=declares)
    convexity_note = ""
    if prove:
        spec, convexity_note = _declared_convex(spec)
    with under("--target"):
        target_spec = read_target_without_data(target, table_reader())
    choice = LossChoice(spec, weighted=weighted).under(target_spec.picks, len(target_spec.actions))
    for c in class_counts:
        shares = choice.shares_for(shares, c)
    spec = choice.spec.with_priors(shares)
    with under("--target"):
        targets = {c: _target(target_spec, c, shares) for c in class_counts}

    requests = [
        CheckRequest(
            classes=c,
            box=half_width,
            target=targets[c],
            weighted=choice.is_weighted,
            epsilon=proof_epsilon,
            simplices=budget,
        )
        for c in class_counts
    ]
    # All claims are parsed before any search starts, so that a mistake is reported at once.
    claims = [_claim(bound, psi, spec, request) for request in requests]

    statement = _statement(bound, psi)
    checks = []
    best_bounds = {}
    for request, claim in zip(requests, claims, strict=True):
        found = examine(spec, claim, request)
        notes = _notes(spec, request, found, convexity_note)
        checks.append(_as_json(spec, request, found, statement, notes))
        best_bounds[request.classes] = BestBound.of(found.curve)

    if plot_path is not None:
        _plot(plot_path, checks, claims)
    if len(checks) == 1:
        return checks[0]
    return {
        "loss": str(spec),
        "classes": list(class_counts),
        "verdict": min((one["verdict"] for one in checks), key=_WORST_FIRST.index),
        "kappa": kappa_formula(best_bounds),
        "checks": checks,
    }


# Reading the arguments


def _proof_epsilon(prove: bool, epsilon: float | str | None) -> float | None:
    """The ε of the proof, or None if none is asked for."""
    if epsilon is None:
        return _DEFAULT_EPSILON if prove else None
    if not prove:
        raise InputError("--epsilon: it is the slack of a proof; add --prove")
    return validate(_Epsilon, epsilon, "--epsilon")


def _target(spec: TargetSpec, classes: int, priors: tuple[float, ...]) -> Target:
    """For a population whose class shares are the `priors`."""
    if spec.ignores_class_shares and not priors:
        raise InputError(f"{spec.name} depends on the class shares; add them as --priors 8,1,1")
    labels = np.array([priors]) if priors else np.eye(classes)
    return spec.on([str(y) for y in range(classes)], labels)


def _plot_path(plot: str | os.PathLike[str] | None) -> Path | None:
    if plot is None:
        return None
    if Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot: {plot} names no format; end it in .png, .pdf or .svg")
    return Path(plot)


def _declared_convex(spec: LossSpec) -> tuple[LossSpec, str]:
    """A user's auxiliary, declared convex if it is so on a grid, and a note that says which.

    A proof needs a certified C*, which an auxiliary has only once it is declared convex.
    """
    if not spec.code or not spec.family:  # a built-in loss, or a whole one of the user's
        return spec, ""
    spec.load()  # which reports a function that cannot be called
    concave_at = UserFunction(spec.code, dict(spec.given)).non_convex_margin()
    if concave_at is not None:
        return spec, f"The auxiliary is not convex near t = {concave_at:.2f}."
    note = "A proof takes the auxiliary to be convex and non-increasing, as it is on a fine grid."
    return replace(spec, declares=("convex",)), note


def _claim(bound: str | None, psi: str | None, spec: LossSpec, request: CheckRequest) -> Claim:
    if bound is not None and psi is not None:
        raise InputError("bound and psi are two forms of one claim; give one")
    values = {"S": request.box, **spec.constants, "c": request.outputs}
    if bound is not None:
        with under("--bound"):
            return Inequality.gamma_form(parse_bound(bound, values))
    if psi is not None:
        with under("--psi"):
            return Inequality.psi_form(parse_bound(psi, values, variable="t"))
    return Consistency()


# Writing the result


def _statement(bound: str | None, psi: str | None) -> str:
    if bound is not None:
        return f"t ≤ {bound}"
    if psi is not None:
        return f"r ≥ {psi}"
    return "consistency, that t ≤ Γ(r) for some Γ with Γ(0) = 0"


def _notes(
    spec: LossSpec, request: CheckRequest, found: Examination, convexity_note: str
) -> list[str]:
    """What the user should know in order to read the verdict rightly."""
    notes = []
    if convexity_note and not found.witness:
        notes.append(convexity_note)
    notes += found.search.notes()
    if found.proof and found.proof.epsilon and spec.minimal_risk:
        notes.append(
            "The proof rests on your minimal_risk, and on the loss being order-preserving as "
            "declared. No search beat the first at any point that the proof uses."
        )
    if found.witness and request.weighs_by_gains:
        notes.append(
            "The claim is taken as typed, in the target's units. A bound Γ for the 0/1 target "
            "carries over to a weighted loss as t ≤ Z·Γ(r/Z), where Z is the sum of the gains at "
            "p. A sweep judges that form; to test it, leave out --target."
        )
    return notes


def _as_json(
    spec: LossSpec, request: CheckRequest, found: Examination, statement: str, notes: list[str]
) -> dict[str, Any]:
    curve = found.curve
    witness = found.witness
    proof = found.proof
    best_bound = BestBound.of(curve)

    def minimum_source(certified: bool) -> str:
        return spec.build().minimum_source if certified else "numerical"

    return {
        "loss": str(spec),
        "classes": request.classes,
        "box": request.box if request.box < math.inf else None,
        "target": request.target.name,
        "weighted": request.weighted,
        "claim": statement,
        "verdict": found.verdict,
        "epsilon": proof.epsilon if proof else None,
        "proof": {"simplices": proof.simplices, "reason": proof.reason} if proof else None,
        "floor": curve.floor,
        "exponent": curve.exponent,
        "best_bound": asdict(best_bound) if best_bound else None,
        "tightness": found.tightness,
        "fails_on_mixtures": found.fails_on_mixtures,
        "minimal_risk": minimum_source(witness.certified if witness else curve.certified),
        "curve_minimal_risk": minimum_source(curve.certified),
        "witness": _point_as_json(witness, request.classes) if witness else None,
        "reproduce": reproduction(witness, spec, request) if witness else None,
        "curve": [
            _point_as_json(point, request.classes) | {"envelope": lowest}
            for point, lowest in zip(curve.points, curve.envelope, strict=True)
        ],
        "results": [asdict(result) for result in found.results],
        "searched": found.search.description(),
        "notes": notes,
    }


def _point_as_json(point: Point, classes: int) -> dict[str, Any]:
    entry: dict[str, Any] = {"p": list(point.p[:classes])}
    expert_chances = point.p[classes:]
    if expert_chances:
        entry["expert_right"] = list(expert_chances)
    return entry | {
        "scores": list(point.scores),
        "target_regret": point.target_regret,
        "surrogate_regret": point.surrogate_regret,
    }


def _plot(path: Path, checks: Sequence[dict[str, Any]], claims: Sequence[Claim]) -> None:
    # Matplotlib is slow to import, and most checks draw nothing.
    from hbounds.reporting.figures.checked_curves import save_curves

    psis = [claim.psi if isinstance(claim, Inequality) else None for claim in claims]
    save_curves(path, checks, psis)
