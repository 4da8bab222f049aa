"""What is measured of one model at one γ. It holds NumPy values alone."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hbounds.interval import ROUNDING, Interval
from hbounds.theory.envelope import Envelope
from hbounds.theory.setting import Setting


@dataclass(frozen=True)
class Risk:
    """One loss's R(h) and E C*, and its conditional regret at each point."""

    risk: Interval
    minimum: Interval
    conditional_regret: Interval

    @classmethod
    def of(cls, conditional: Interval, minimum: Interval, rounding: float = ROUNDING) -> "Risk":
        """From NumPy arrays of the conditional risk and of C*."""
        # The model is a member too, which matters where C* was found by search.
        Interval(minimum.lo, conditional.hi).checked("C*, with this model as a member,", rounding)
        least = Interval(minimum.lo, np.minimum(minimum.hi, np.maximum(conditional.hi, minimum.lo)))
        return cls(conditional.mean(), least.mean(), conditional - least)

    def with_minimum_as_found(self) -> "Risk":
        """An estimate: the least conditional risks that were found, taken for C* itself."""
        lo, hi = self.conditional_regret
        at_points = Interval(lo, lo if self.risk.lo == self.risk.hi else hi)
        return Risk(self.risk, Interval.exact(self.minimum.hi), at_points)

    @property
    def undefined_points(self) -> np.ndarray:
        """The indices at which the loss gave NaN."""
        return np.flatnonzero(np.isneginf(self.conditional_regret.lo))

    @property
    def regret(self) -> Interval:
        return (self.risk - self.minimum).non_negative()


@dataclass(frozen=True)
class Summary:
    clean_error: float
    balanced_error: float  # of the target's upper end, with every class weighed equally
    standard_error: float  # of the target risk, read as an estimate of the population's
    predicted_classes: int
    separates: bool  # every label is certain and has a positive margin
    least_range: float
    least_positive_range: float
    minimum_attained: bool | None = None  # by a constructed member, as Lemmas 3 and 11 say
    worst_regret: float = 1.0  # that any model can have in the target
    masked_gradients: bool = False
    constant_risks: Sequence[float] = ()  # in the target, of always predicting each label
    weighted: bool = False


@dataclass(frozen=True)
class Measurement:
    """Away from the γ that a model was trained at, only the target is measured.

    `gains` is Z at each point: the sum of the target's gains. For the 0/1 target it is left out.
    """

    summary: Summary
    target: Risk
    surrogate: Risk | None
    envelope: Envelope | None = None
    gains: np.ndarray | None = None

    @property
    def mean_gain(self) -> float:
        return 1.0 if self.gains is None else float(self.gains.mean())

    def setting(self, classes: int, parameters: Any, hypothesis: Any, gamma: float) -> Setting:
        """What the bounds' conditions ask about, as far as this one model shows it."""
        found = self.summary
        ranges = hypothesis.origin_range, found.least_range, found.least_positive_range
        setting = Setting.of(classes, parameters, gamma > 0, *ranges)
        setting = replace(setting, zero_one=self.gains is None, weighted=found.weighted)
        return replace(setting, realizable=found.separates, envelope=self.envelope)

    def cautions(self, gamma: float) -> Iterator[str]:
        if self.summary.predicted_classes == 1 and len(self.target.conditional_regret.lo) > 1:
            yield "predicts one class"
        if self.summary.masked_gradients:
            yield (
                "masked gradients: a search without them broke points that PGD could not, so the "
                "true error may be higher still; raise evaluation.queries"
            )
        if self.surrogate is None:
            return
        if len(self.surrogate.undefined_points):
            yield "its loss gives NaN on some evaluation points, so the surrogate risk is unknown"
        elif gamma and self.surrogate.risk.hi == np.inf:
            yield "no certificate covers its loss, so upper ends are trivial"
        if self.surrogate.minimum.lo == -np.inf:
            yield "C* is numerical, so the surrogate regret has no upper end"

    def columns(self) -> dict[str, Any]:
        """Those of `cells.csv` that need no R*."""
        row = {
            n: getattr(self.summary, n) for n in ("clean_error", "balanced_error", "standard_error")
        }
        for side, part in (("target", self.target), ("surrogate", self.surrogate)):
            if part:
                row |= part.risk.columns(f"{side}_risk") | part.regret.columns(f"{side}_regret")
        attained = self.summary.minimum_attained
        above = bool(self.target.conditional_regret.hi.min() >= -1e-12)
        return row | {
            "constant": self.summary.predicted_classes == 1,
            "lemma_holds": above and attained is not False,
            "lemma_attained": attained,
            "masked_gradients": self.summary.masked_gradients,
            "worst_regret": self.summary.worst_regret,
        }

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values: dict[str, Any] = {"summary": asdict(self.summary)}
        arrays = {}
        for name, part in (("target", self.target), ("surrogate", self.surrogate)):
            if part:
                values[name] = [list(part.risk), list(part.minimum)]
                lo, hi = part.conditional_regret
                arrays[name] = np.stack([lo] if np.array_equal(lo, hi) else [lo, hi])
        if self.envelope:
            arrays["envelope"] = np.stack([self.envelope.slopes, self.envelope.heights])
        return values, arrays | ({} if self.gains is None else {"gains": self.gains})

    @classmethod
    def unpack(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Measurement":
        parts = {
            name: Risk(
                Interval(*values[name][0]), Interval(*values[name][1]), Interval(rows[0], rows[-1])
            )
            for name, rows in arrays.items()
            if name in ("target", "surrogate")
        }
        envelope = Envelope(*arrays["envelope"]) if "envelope" in arrays else None
        risks = parts["target"], parts.get("surrogate")
        return cls(Summary(**values["summary"]), *risks, envelope, arrays.get("gains"))
