"""What is known of one cell."""

from dataclasses import dataclass, field
from typing import Any

from hbounds.analysis.assessment import Assessment, Member
from hbounds.config.grid import Cell
from hbounds.config.methods import Method
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.theory.finite_sample import Covering


@dataclass
class Outcome:
    """`model`, `fit` and `data` are those records' values."""

    cell: Cell
    status: str
    reason: str
    data: dict[str, Any]
    method: Method
    validation_risk: float | None = None
    selected: bool = True
    chosen: str = ""  # what its method selected, over all folds
    sample: Sample | None = None
    model: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    by_gamma: dict[float, Measurement] = field(default_factory=dict)
    assessment: Assessment = field(default_factory=lambda: Assessment([]))

    @property
    def member(self) -> Member:
        cell = self.cell
        where = cell.hypothesis.set, cell.loss, cell.weighted, cell.gamma, cell.gapless
        covering = Covering(**self.model["covering"]) if "covering" in self.model else None
        return Member(*where, self.by_gamma, self.fit, cell.dataset.spec.knows_p, covering)

    @property
    def measured(self) -> Measurement | None:
        return self.by_gamma.get(self.cell.gamma)

    def robustness(self) -> dict[float, Interval]:
        """A break at one γ is one at every larger γ, and a certificate holds at every smaller."""
        risks = {gamma: measured.target.risk for gamma, measured in self.by_gamma.items()}
        return {
            gamma: Interval(
                max(risk.lo for other, risk in risks.items() if other <= gamma),
                min(risk.hi for other, risk in risks.items() if other >= gamma),
            ).checked(f"the error at γ = {gamma:g}, given those at the other γ,")
            for gamma in sorted(risks)
        }

    def fail(self, reason: str) -> None:
        """None of its numbers is reported."""
        self.status, self.reason, self.by_gamma, self.fit = "failed", reason, {}, {}

    @property
    def constant_risk(self) -> float | None:
        if self.cell.target.name == "zero_one":
            return self.data.get("majority_error")
        if not (self.measured and self.sample):
            return None
        return self.sample.target.best_constant(self.measured.summary.constant_risks)
