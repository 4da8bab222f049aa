"""A loss as a user chose it, and the results that speak of it."""

from dataclasses import dataclass, replace

from hbounds.core.errors import InputError
from hbounds.losses.base import Loss
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import (
    SET_BOUND_RESULT,
    Bound,
    conjecture,
    distribution_bound,
    results_for,
)
from hbounds.theory.setting import Setting


@dataclass(frozen=True)
class LossChoice:
    """One entry of a config's `losses`.

    Attributes:
        spec: the loss.
        warm_start: the loss that its training starts on, if it is another.
        bound: the user's conjectured Γ, as text.
        epsilon: the ε of that conjecture.
        weighted: whether to weigh the labels by the target's gains, or None for the default.
    """

    spec: LossSpec
    warm_start: LossSpec | None = None
    bound: str | None = None
    epsilon: float = 0.0
    weighted: bool | None = None

    @property
    def is_weighted(self) -> bool:
        """By default only a built-in loss is weighted: a user's own may have weights already.

        Nor is one that takes priors, since it corrects for the class shares itself.
        """
        if self.weighted is None:
            return bool(self.spec.built_in) and not self.spec.takes_priors
        return self.weighted

    @property
    def takes_priors(self) -> bool:
        return any(spec.takes_priors for spec in (self.spec, self.warm_start) if spec)

    def with_priors(self, priors: tuple[float, ...]) -> "LossChoice":
        warm_start = self.warm_start.with_priors(priors) if self.warm_start else None
        return replace(self, spec=self.spec.with_priors(priors), warm_start=warm_start)

    def under(self, picks: int, actions: int) -> "LossChoice":
        """This choice for a target that picks so many labels, and has so many further actions."""
        # A weighted loss takes each further action as one more label.
        unlabelled_actions = 0 if self.is_weighted else actions
        spec = self.spec.under(picks, unlabelled_actions)
        warm_start = self.warm_start.under(picks, unlabelled_actions) if self.warm_start else None
        return replace(self, spec=spec, warm_start=warm_start)

    def shares_for(self, priors: tuple[float, ...], classes: int) -> tuple[float, ...]:
        """Outside a sweep, the class shares that it was trained at: its own, or those given."""
        shares = self.spec.priors or priors
        if shares and len(shares) != classes:
            raise InputError(
                f"priors: there are {len(shares)}; give one for each of {classes} classes"
            )
        return shares

    def built(self) -> list[Loss]:
        """The loss, followed by its warm start if it has one."""
        return [spec.build() for spec in (self.spec, self.warm_start) if spec]

    def results(self, setting: Setting) -> list[Bound]:
        """Every result that speaks of the loss, whether or not its conditions are met."""
        results = results_for(self.spec.built_in, setting)
        if self.bound:
            results.append(conjecture(self.bound, setting, self.epsilon))
        results.append(distribution_bound(self.spec.build()))
        if setting.set_bound:
            results.append(SET_BOUND_RESULT)
        return results
