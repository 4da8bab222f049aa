"""A loss as a user chose it, and the results that speak of it."""

from dataclasses import dataclass, replace

from hbounds.losses.base import Loss
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import OF_THE_SET, Bound, conjecture, distribution_bound, results_for
from hbounds.theory.setting import Setting


@dataclass(frozen=True)
class LossChoice:
    """A loss, the one that its training starts on, and a user's conjectured Γ with its ε."""

    spec: LossSpec
    warm_start: LossSpec | None = None
    bound: str | None = None
    epsilon: float = 0.0
    weighted: bool | None = None

    @property
    def is_weighted(self) -> bool:
        """Whether it takes the target's gains. A user's own loss may have weights already."""
        return bool(self.spec.built_in) if self.weighted is None else self.weighted

    def under(self, picks: int, actions: int) -> "LossChoice":
        """As it meets a target with so many picks and further actions."""
        actions *= not self.is_weighted
        start = self.warm_start and self.warm_start.under(picks, actions)
        return replace(self, spec=self.spec.under(picks, actions), warm_start=start)

    def built(self) -> list[Loss]:
        """The loss, and any warm start."""
        return [spec.build() for spec in (self.spec, self.warm_start) if spec]

    def results(self, setting: Setting) -> list[Bound]:
        """All that speaks of the loss, whether or not it applies."""
        found = results_for(self.spec.built_in, setting)
        found += [conjecture(self.bound, setting, self.epsilon)] if self.bound else []
        found.append(distribution_bound(self.spec.build()))
        return [*found, OF_THE_SET] if setting.set_bound else found
