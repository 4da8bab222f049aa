"""Why a bound is vacuous, that is, why it allows the worst target regret that any model can have.

The surrogate regret is the gap plus the estimation error. A part is blamed if it would make the
bound vacuous alone. If neither would, the larger is. If Γ(0) is vacuous already, the loss is.
"""

import math

from hbounds.analysis.judged_model import JudgedModel, RegretBound
from hbounds.core.interval import Interval

LOSS = "loss"
GAP = "gap"
TRAINING = "training"
GAP_AND_TRAINING = "gap and training"
GAP_OR_TRAINING = "gap or training"  # the set's best member is unknown
NO_FIT = "no fit"  # and nothing has looked for it

# The gap is only estimated, so a bound that it takes this near to the worst regret counts too.
_NEARLY_VACUOUS = 0.99


def cause_of_vacuity(bound: RegretBound, model: JudgedModel, worst_regret: float) -> str:
    """One of the causes above, for a bound that is vacuous on this model."""
    split = model.surrogate_split
    vacuous_at_zero = bound.at_regret(0.0) >= worst_regret > 0
    if vacuous_at_zero and (
        bound.set_form is None or _gap_suffices(bound, model, worst_regret, split.gap_estimate)
    ):
        return LOSS
    if not model.unknown_cause and not math.isnan(split.gap_estimate):
        return _blamed_part(bound, model, worst_regret, split.gap_estimate)

    # Without an estimate of the gap, the cause is known only if both its ends give the same.
    regret = model.surrogate.regret.lo
    at_least = _blamed_part(bound, model, worst_regret, min(split.gap.lo, regret))
    at_most = _blamed_part(bound, model, worst_regret, min(split.gap.hi, regret))
    if at_least == at_most:
        return at_least
    return model.unknown_cause or GAP_OR_TRAINING


def _blamed_part(bound: RegretBound, model: JudgedModel, worst_regret: float, gap: float) -> str:
    """If the surrogate's gap were `gap`."""
    regret = model.surrogate.regret.lo
    error_suffices = bound.at_regret(max(0.0, regret - gap)) >= worst_regret
    if _gap_suffices(bound, model, worst_regret, gap):
        return GAP_AND_TRAINING if error_suffices else GAP
    error_is_larger = 2 * gap < regret
    # The set bound need not pay for the gap, so it blames the gap only where that suffices.
    if error_suffices or error_is_larger or bound.set_form:
        return TRAINING
    return GAP


def _gap_suffices(bound: RegretBound, model: JudgedModel, worst_regret: float, gap: float) -> bool:
    """Whether the bound would be vacuous even for the set's best member."""
    minimum = model.surrogate.minimum.hi
    allowed = bound.at(Interval.exact(minimum + gap), Interval.exact(minimum))
    return bool(allowed.lo >= _NEARLY_VACUOUS * worst_regret)
