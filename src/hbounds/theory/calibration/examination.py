"""All that one check finds: the verdict on a claim, and on the known results for the loss."""

from dataclasses import dataclass, replace

from hbounds.errors import under
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import Bound, results_for
from hbounds.theory.calibration.claims import Claim, Consistency, Inequality
from hbounds.theory.calibration.curve import Curve, Point
from hbounds.theory.calibration.refutation import confirmed, refute
from hbounds.theory.calibration.search import Search
from hbounds.theory.minimal_risk import tried
from hbounds.theory.setting import Setting, adversarial, realizable


@dataclass(frozen=True)
class Judged:
    """A known result. Its verdict is `refuted`, `not_refuted`, `not_applicable` or, for a negative
    result, `reproduced` or `not_reproduced`."""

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
    searched: str

    @property
    def verdict(self) -> str:
        return _verdict(self.witness)


def examine(spec: LossSpec, classes: int, box: float, claim: Claim) -> Examination:
    """Try to refute `claim`; if that is consistency, try the known results as well."""
    loss = tried(spec, classes)
    with under(spec.name):
        search = Search(loss, classes, box)
    setting = Setting.in_box(classes, spec.parameters, box)
    known = results_for(spec.built_in, setting) if isinstance(claim, Consistency) else []
    # The search has no adversary, and does not restrict p.
    in_scope = [bound for bound in known if not {adversarial, realizable} & set(bound.needs)]
    results = tuple(_judge(search, bound, setting) for bound in in_scope)
    witness = refute(search, claim)
    # A floor is reported whatever the claim, so it too must survive a recheck.
    if isinstance(claim, Inequality):
        confirmed(search, Consistency())
    curve = search.curve()
    if isinstance(claim, Consistency):
        return Examination(curve, witness, None, False, results, search.extent())
    hull = zip(curve.points, curve.envelope, strict=True)
    mixed = witness is None and any(claim.excess(replace(x, surrogate_regret=r)) for x, r in hull)
    tightness = max(map(claim.tightness, curve.points))
    return Examination(curve, witness, tightness, mixed, results, search.extent())


def _judge(search: Search, bound: Bound, setting: Setting) -> Judged:
    name = bound.source, bound.variant
    if reason := bound.obstacle(setting):
        return Judged(*name, "", "not_applicable", reason=reason)
    if bound.floor:
        floor = bound.floor(setting)
        found = search.curve().floor >= floor - 0.01
        return Judged(*name, f"floor ≥ {floor:.4g}", "reproduced" if found else "not_reproduced")
    assert bound.transform
    transform = bound.transform(setting)
    claim = Inequality.gamma_form(transform)
    verdict = _verdict(refute(search, claim))
    return Judged(*name, f"t ≤ {transform}", verdict, max(map(claim.tightness, search.points)))


def _verdict(witness: Point | None) -> str:
    return "refuted" if witness else "not_refuted"
