"""What a bound is judged on, and the target regret that it allows there."""

from dataclasses import dataclass, replace

import numpy as np

from hbounds.analysis.regret_split import Split
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Measurement, Risk
from hbounds.evaluation.sampling import Sample
from hbounds.theory.bounds import SET_BOUND, Bound
from hbounds.theory.finite_sample import Covering
from hbounds.theory.general import TOLERANCE, GammaForm
from hbounds.theory.setting import Setting


@dataclass(frozen=True)
class JudgedModel:
    """A model whose surrogate was measured, with the split of both its regrets.

    `minimum_source` says where the surrogate's C* comes from, as `Loss.minimum_source` does.
    `unknown_cause` is empty if a fit has looked for the set's best member. Otherwise it is what a
    vacuous bound is put down to, where the intervals cannot tell the gap from the training.
    `covering` and `sample` serve the finite-sample bound.
    """

    measured: Measurement
    target_split: Split
    surrogate_split: Split
    minimum_source: str
    unknown_cause: str = ""
    covering: Covering | None = None
    sample: Sample | None = None

    @property
    def target(self) -> Risk:
        return self.measured.target

    @property
    def surrogate(self) -> Risk:
        assert self.measured.surrogate
        return self.measured.surrogate

    def with_minimum_as_found(self) -> "JudgedModel":
        """An estimate, which takes the surrogate's numerical C* as exact."""
        surrogate = self.surrogate.with_minimum_as_found()
        return replace(self, measured=replace(self.measured, surrogate=surrogate))

    def as_attacked(self) -> "JudgedModel":
        """An estimate, which takes what the attacks found for both risks."""
        target = self.target.as_attacked()
        surrogate = self.surrogate.as_attacked()
        return replace(self, measured=replace(self.measured, target=target, surrogate=surrogate))


@dataclass(frozen=True)
class RegretBound:
    """The most target regret that one result allows: Γ(surrogate regret), which is its `form`.

    The set bound also has a `set_form` Γ_H, which takes the surrogate risk to a target risk. It
    allows the lesser of Γ(surrogate regret) and Γ_H(surrogate risk) − `target_minimum`.
    """

    form: GammaForm
    set_form: GammaForm | None
    target_minimum: float

    @classmethod
    def of(cls, bound: Bound, setting: Setting, measured: Measurement) -> "RegretBound":
        mean_gain = measured.mean_gain
        form = replace(bound.form(setting), tolerance=TOLERANCE * max(1.0, mean_gain))
        if bound.general and measured.surrogate_mass is not None:
            form = replace(form, scale=float(measured.surrogate_mass.mean()) or 1.0)
        set_form = GammaForm(setting.set_bound) if bound.source == SET_BOUND else None
        return cls(form, set_form, measured.target.minimum.lo)

    def at(self, risk: Interval, minimum: Interval, slack: float = 0.0) -> Interval:
        """From the surrogate's risk and its E C*. The `slack` is added to Γ's argument."""
        allowed = self.form.bound((risk - minimum).non_negative(), slack)
        if self.set_form is None:
            return allowed
        by_set = self.set_form.bound(risk, slack) - Interval.exact(self.target_minimum)
        # An attack can find less than any member risks, and there the set's bound is below 0.
        lowest = np.minimum(by_set.hi, np.maximum(by_set.lo, 0.0))
        return Interval(np.minimum(allowed.lo, lowest), np.minimum(allowed.hi, by_set.hi))

    def at_regret(self, regret: float) -> float:
        """Γ(regret) alone, without the set's form."""
        return self.form.bound(Interval.exact(regret)).lo
