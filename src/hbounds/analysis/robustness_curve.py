"""One model's error as the adversary's radius γ grows."""

from collections.abc import Mapping

from hbounds.core.interval import Interval
from hbounds.evaluation.results import Measurement


def robustness_curve(by_gamma: Mapping[float, Measurement]) -> dict[float, Interval]:
    """The target's risk at each γ, in increasing order, sharpened by the risks at the others.

    An attack at one γ is an attack at every larger γ, and a certificate holds at every smaller.
    Ends that then cross raise `Unsound`.
    """
    risks = {gamma: measured.target.risk for gamma, measured in by_gamma.items()}
    curve = {}
    for gamma in sorted(risks):
        attacked = max(risk.lo for at, risk in risks.items() if at <= gamma)
        certified = min(risk.hi for at, risk in risks.items() if at >= gamma)
        what = f"the error at γ = {gamma:g}, given those at the other γ,"
        curve[gamma] = Interval(attacked, certified).checked(what)
    return curve
