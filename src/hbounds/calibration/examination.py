"""All that one check finds: the verdict on a claim, and on the known results for the loss."""

from dataclasses import dataclass, replace

import torch

from hbounds.calibration.claims import Claim, Consistency, Inequality
from hbounds.calibration.curve import Curve, Point
from hbounds.calibration.proof import SIMPLICES, Proof, prove
from hbounds.calibration.recheck import rechecked
from hbounds.calibration.refutation import confirmed, refute
from hbounds.calibration.search import BaseSearch, Search
from hbounds.calibration.target_search import TargetSearch
from hbounds.core.errors import under
from hbounds.losses.minimal_risk.numerical import best_scores, levelled
from hbounds.losses.spec import LossSpec
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.bounds import Bound, results_for
from hbounds.theory.minimal_risk import tried
from hbounds.theory.setting import Setting, adversarial, realizable, top_score


@dataclass(frozen=True)
class Request:
    """With an `epsilon`, what is not refuted is to be proved within it."""

    classes: int
    box: float
    target: Target = ZERO_ONE
    weighted: bool = False
    epsilon: float | None = None
    simplices: int = SIMPLICES


@dataclass(frozen=True)
class Judged:
    """A known result. Its verdict is `proved`, `refuted`, `not_refuted`, `not_applicable` or, for a
    negative result, `reproduced` or `not_reproduced`."""

    theorem: str
    variant: str
    statement: str
    verdict: str
    tightness: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Examination:
    curve: Curve
    witness: Point | None
    tightness: float | None  # the largest ratio of the bound's two sides
    fails_on_mixtures: bool  # it holds at each point, but the envelope breaks it
    results: tuple[Judged, ...]
    search: BaseSearch
    proof: Proof | None

    @property
    def verdict(self) -> str:
        return _verdict(self.witness, self.proof)


def examine(spec: LossSpec, claim: Claim, asked: Request) -> Examination:
    """Try to refute `claim`; if that is consistency, try the known results as well."""
    loss, shape = tried(spec, asked.classes + len(asked.target.actions)), (asked.classes, asked.box)
    search: BaseSearch
    with under(spec.name):
        if asked.target.is_zero_one:
            search = Search(loss, *shape)
        else:
            search = TargetSearch(loss, *shape, asked.target, asked.weighted)
    if isinstance(claim, Consistency):
        setting = Setting.in_box(asked.classes, spec.parameters, asked.box)
        setting = replace(setting, picks=asked.target.picks)
        known = results_for(spec.built_in, setting) if asked.target.costs is None else []
        known = [b for b in known if setting.picks == 1 or b.for_picks is not top_score]
        # The search has no adversary, and does not restrict p.
        in_scope = [bound for bound in known if not {adversarial, realizable} & set(bound.needs)]
        results = tuple(_judge(search, bound, setting, asked) for bound in in_scope)
        witness = refute(search, claim)
        proof = Proof(None, reason="only a bound can be proved; give --bound or --psi")
        unproved = proof if asked.epsilon and not witness else None
        return Examination(search.curve(), witness, None, False, results, search, unproved)
    witness, attempt = _settle(search, claim, asked)
    # A floor is reported whatever the claim, so it too must survive a recheck.
    confirmed(search, Consistency())
    curve = search.curve()
    hull = zip(curve.points, curve.envelope, strict=True)
    mixed = witness is None and any(claim.excess(replace(x, surrogate_regret=r)) for x, r in hull)
    tightness = max(map(claim.tightness, curve.points))
    return Examination(curve, witness, tightness, mixed, (), search, attempt)


def _settle(
    search: BaseSearch, claim: Inequality, asked: Request
) -> tuple[Point | None, Proof | None]:
    if (witness := refute(search, claim)) or not (asked.epsilon and claim.psi):
        return witness, None
    if not asked.target.is_zero_one:
        why = "a proof is for the 0/1 target, from which it carries over to a loss's weighted form"
        return None, Proof(None, reason=why)
    loss = search.oracle.loss
    proof = prove(loss, asked.box, claim.psi, search.curve(), asked.epsilon, asked.simplices)
    if proof.stuck_at:  # perhaps at a counterexample that the search missed
        p = torch.tensor([proof.stuck_at], dtype=torch.float64)
        box, last = p.new_tensor([asked.box]), torch.tensor([[asked.classes - 1]])
        wrong = best_scores(loss, p, box, 600, lambda h: levelled(h, last))[0][0]
        best = best_scores(loss, p, box, 600)[0][0]
        point = Point(0.0, 0.0, proof.stuck_at, tuple(wrong.tolist()), True, tuple(best.tolist()))
        if claim.excess(point := rechecked(search.oracle, point)):
            search.points.append(point)
            return refute(search, claim), None
    return None, proof


def _judge(search: BaseSearch, bound: Bound, setting: Setting, asked: Request) -> Judged:
    name = bound.source, bound.variant
    if reason := bound.obstacle(setting):
        return Judged(*name, "", "not_applicable", reason=reason)
    if bound.floor:
        floor = bound.floor(setting)
        found = search.curve().floor >= floor - 0.01
        return Judged(*name, f"floor ≥ {floor:.4g}", "reproduced" if found else "not_reproduced")
    assert bound.transform
    transform = bound.transform(setting)
    witness, proof = _settle(search, claim := Inequality.gamma_form(transform), asked)
    tightness, reason = max(map(claim.tightness, search.points)), proof.reason if proof else ""
    return Judged(*name, f"t ≤ {transform}", _verdict(witness, proof), tightness, reason)


def _verdict(witness: Point | None, proof: Proof | None) -> str:
    return "refuted" if witness else "proved" if proof and not proof.reason else "not_refuted"
