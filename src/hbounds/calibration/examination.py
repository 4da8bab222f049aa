"""One check from start to end: search for the curve, try to refute the claim, try to prove it."""

from dataclasses import dataclass, replace

import torch

from hbounds.calibration.claims import Claim, Consistency, Inequality
from hbounds.calibration.curve import Curve, Point
from hbounds.calibration.proof import SIMPLICES, Proof, prove
from hbounds.calibration.recheck import rechecked
from hbounds.calibration.refutation import confirmed, refute
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.search import CurveSearch, ZeroOneSearch
from hbounds.calibration.target_search import EvolutionSearch
from hbounds.core.errors import under
from hbounds.losses.minimal_risk.numerical import best_scores, levelled
from hbounds.losses.spec import LossSpec
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.bounds import Bound, results_for
from hbounds.theory.minimal_risk import load_after_trials
from hbounds.theory.setting import Setting, adversarial, balanced_by_priors, realizable

# By how much the floor that is found may miss a theorem's, since the search steps through t.
_FLOOR_TOLERANCE = 0.01
# For the scores at a p where a proof is stuck: as many as a recheck takes.
_GRADIENT_STEPS = 600


@dataclass(frozen=True)
class CheckRequest:
    """Where a claim is to be checked, and how far.

    Attributes:
        classes: the number of labels, without the target's further actions.
        box: the scores lie in [−box, box].
        weighted: whether the loss weighs the labels by the target's gains.
        epsilon: what is not refuted is to be proved within this. None asks for no proof.
        simplices: the budget of a proof.
    """

    classes: int
    box: float
    target: Target = ZERO_ONE
    weighted: bool = False
    epsilon: float | None = None
    simplices: int = SIMPLICES

    @property
    def outputs(self) -> int:
        """The number of scores."""
        return self.classes + len(self.target.actions)

    @property
    def weighs_by_gains(self) -> bool:
        """Whether the loss weighs the labels by something other than p."""
        return self.weighted and self.target.weighs_labels


@dataclass(frozen=True)
class KnownResult:
    """How a theorem about the loss fared.

    Attributes:
        verdict: `proved`, `refuted`, `not_refuted` or `not_applicable`; or, for a negative result,
            `reproduced` or `not_reproduced`.
        tightness: the largest t/Γ(r) that was found.
        reason: why it does not apply, or was not proved.
    """

    theorem: str
    variant: str
    statement: str
    verdict: str
    tightness: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Examination:
    """All that one check finds.

    Attributes:
        search: the search, with every point that it found.
        curve: the curve under those points.
        witness: a counterexample to the claim.
        proof: the attempt at a proof, if one was asked for and there is no witness.
        tightness: the largest ratio of a bound's two sides.
        fails_on_mixtures: whether a bound holds at each point, but not on the curve's envelope.
        results: where the claim is consistency, how the known results for the loss fared.
    """

    search: CurveSearch
    curve: Curve
    witness: Point | None
    proof: Proof | None
    tightness: float | None = None
    fails_on_mixtures: bool = False
    results: tuple[KnownResult, ...] = ()

    @property
    def verdict(self) -> str:
        return _verdict(self.witness, self.proof)


def examine(spec: LossSpec, claim: Claim, request: CheckRequest) -> Examination:
    """Check a claim about a loss. If the claim is consistency, check the known results as well."""
    search = _search(spec, request)
    if isinstance(claim, Consistency):
        return _examine_consistency(search, spec, request)
    return _examine_bound(search, claim, request)


def _search(spec: LossSpec, request: CheckRequest) -> CurveSearch:
    loss = load_after_trials(spec, request.outputs)
    with under(spec.name):
        if request.target.is_zero_one:
            return ZeroOneSearch(loss, request.classes, request.box)
        return EvolutionSearch(loss, request.classes, request.box, request.target, request.weighted)


def _examine_consistency(search: CurveSearch, spec: LossSpec, request: CheckRequest) -> Examination:
    setting = Setting.in_box(request.classes, spec.constants, request.box)
    setting = replace(
        setting,
        picks=request.target.picks,
        balanced_by_priors=request.target.balances_classes and not request.weighted,
    )
    bounds = [
        bound for bound in results_for(spec.built_in, setting) if _in_scope(bound, request.target)
    ]
    results = tuple(_judge(search, bound, setting, request) for bound in bounds)

    witness = refute(search, Consistency())
    proof = None
    if request.epsilon is not None and witness is None:
        proof = Proof(None, reason="only a bound can be proved; give --bound or --psi")
    return Examination(search, search.curve(), witness, proof, results=results)


def _examine_bound(search: CurveSearch, claim: Inequality, request: CheckRequest) -> Examination:
    witness, proof = _refute_or_prove(search, claim, request)
    # A floor is reported whatever the claim is, so it too must survive a recheck.
    confirmed(search, Consistency())
    curve = search.curve()
    return Examination(
        search,
        curve,
        witness,
        proof,
        tightness=max(claim.tightness(point) for point in curve.points),
        fails_on_mixtures=witness is None and _fails_on_envelope(claim, curve),
    )


def _in_scope(bound: Bound, target: Target) -> bool:
    """Whether the search can test the result as it is stated."""
    # The search has no adversary, and does not restrict p.
    if adversarial in bound.needs or realizable in bound.needs:
        return False
    if bound.target_need is balanced_by_priors:
        return True
    # Under weights a bound is rescaled at each p, and so is not one function of r.
    if target.weighs_labels:
        return False
    return target.takes_top_score or bound.speaks_of_top_k


def _judge(
    search: CurveSearch, bound: Bound, setting: Setting, request: CheckRequest
) -> KnownResult:
    obstacle = bound.obstacle(setting)
    if obstacle:
        return KnownResult(
            bound.source, bound.variant, statement="", verdict="not_applicable", reason=obstacle
        )
    if bound.floor:
        floor = bound.floor(setting)
        is_found = search.curve().floor >= floor - _FLOOR_TOLERANCE
        verdict = "reproduced" if is_found else "not_reproduced"
        return KnownResult(bound.source, bound.variant, f"floor ≥ {floor:.4g}", verdict)

    transform = bound.form(setting).transform
    claim = Inequality.gamma_form(transform)
    witness, proof = _refute_or_prove(search, claim, request)
    return KnownResult(
        bound.source,
        bound.variant,
        statement=f"t ≤ {transform}",
        verdict=_verdict(witness, proof),
        tightness=max(claim.tightness(point) for point in search.points),
        reason=proof.reason if proof else "",
    )


def _refute_or_prove(
    search: CurveSearch, claim: Inequality, request: CheckRequest
) -> tuple[Point | None, Proof | None]:
    """A witness, or else the attempt at a proof if one is asked for. At most one is not None."""
    witness = refute(search, claim)
    if witness is not None or request.epsilon is None or claim.psi is None:
        return witness, None
    if not request.target.is_zero_one:
        why = "a proof is for the 0/1 target, from which it carries over to a loss's weighted form"
        return None, Proof(None, reason=why)

    oracle = search.oracle
    proof = prove(
        oracle.loss, oracle.box, claim.psi, search.curve(), request.epsilon, request.simplices
    )
    if proof.stuck_at:
        # The proof may have run into a counterexample that the search missed.
        point = _cheapest_misprediction(oracle, proof.stuck_at)
        if claim.excess(point) > 0:
            search.points.append(point)
            return refute(search, claim), None
    return None, proof


def _cheapest_misprediction(oracle: RegretOracle, p: tuple[float, ...]) -> Point:
    """The point at `p` with the least risky scores found that predict the last label."""
    row = torch.tensor([p], dtype=torch.float64)
    box = row.new_tensor([oracle.box])
    last_label = torch.tensor([[oracle.classes - 1]])
    wrong, _ = best_scores(
        oracle.loss, row, box, _GRADIENT_STEPS, lambda scores: levelled(scores, last_label)
    )
    best, _ = best_scores(oracle.loss, row, box, _GRADIENT_STEPS)
    unmeasured = Point(
        target_regret=0.0,
        surrogate_regret=0.0,
        p=p,
        scores=tuple(wrong[0].tolist()),
        best_scores=tuple(best[0].tolist()),
    )
    return rechecked(oracle, unmeasured)


def _fails_on_envelope(claim: Inequality, curve: Curve) -> bool:
    """Each value of the envelope is the regret of a mixture of two points."""
    return any(
        claim.excess(replace(point, surrogate_regret=lowest)) > 0
        for point, lowest in zip(curve.points, curve.envelope, strict=True)
    )


def _verdict(witness: Point | None, proof: Proof | None) -> str:
    if witness is not None:
        return "refuted"
    if proof is not None and not proof.reason:
        return "proved"
    return "not_refuted"
