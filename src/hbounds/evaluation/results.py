"""What is measured of one model at one γ. It holds NumPy values alone."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hbounds.core.interval import ROUNDING, Interval
from hbounds.evaluation.sampling import Sample
from hbounds.theory.envelope import Envelope
from hbounds.theory.setting import Setting

BASES = {False: "certified", True: "attack only"}


@dataclass(frozen=True)
class Risk:
    """One loss's R(h) and E C*, and its conditional regret at each point.

    For a surrogate, `by_row` is its risk under each row's own labels.
    """

    risk: Interval
    minimum: Interval
    conditional_regret: Interval
    by_row: Interval | None = None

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

    def as_attacked(self) -> "Risk":
        """An estimate: what the attacks found, taken for the risk itself."""
        return replace(self, risk=Interval.exact(self.risk.lo))

    @property
    def undefined_points(self) -> np.ndarray:
        """The indices at which the loss gave NaN."""
        return np.flatnonzero(np.isneginf(self.conditional_regret.lo))

    @property
    def regret(self) -> Interval:
        return (self.risk - self.minimum).non_negative()


@dataclass(frozen=True)
class Decisions:
    """What a model decides at each point, and whether that survives the adversary."""

    predicted: np.ndarray
    robust: Interval

    @classmethod
    def joined(cls, folds: Sequence["Decisions"]) -> "Decisions":
        predicted = np.concatenate([fold.predicted for fold in folds])
        return cls(predicted, Interval(*np.hstack([list(fold.robust) for fold in folds])))

    def as_attacked(self) -> "Decisions":
        """An estimate: what no attack broke is taken to be robust."""
        return Decisions(self.predicted, Interval.exact(self.robust.hi))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"predicted": self.predicted.astype(np.int32), "robust": np.stack([*self.robust])}


@dataclass(frozen=True)
class Summary:
    clean_error: float
    balanced_error: Sequence[float]  # both ends, with every class weighed equally
    predicted_classes: int
    separates: bool  # every label is certain and has a positive margin
    least_range: float
    least_positive_range: float
    minimum_attained: bool | None = None  # by a constructed member, as Lemmas 3 and 11 say
    worst_regret: float = 1.0  # that any model can have in the target
    masked_gradients: bool = False
    constant_risks: Sequence[float] = ()  # in the target, of always predicting each label
    weighted: bool = False
    uncovered: str = ""  # why a network has no certificate
    abstention_rate: float | None = None  # the share of the rows that get a further action
    kept_error: float | None = None  # on the others


@dataclass(frozen=True)
class Measurement:
    """Away from the γ that a model was trained at, only the target is measured.

    `gains` is Z at each point: the sum of the target's gains. For the 0/1 target it is left out.
    """

    summary: Summary
    decisions: Decisions
    target: Risk
    surrogate: Risk | None
    envelope: Envelope | None = None
    gains: np.ndarray | None = None

    @property
    def mean_gain(self) -> float:
        return 1.0 if self.gains is None else float(self.gains.mean())

    @property
    def attack_only(self) -> bool:
        """Whether certificates say so little that the error which attacks found stands for it."""
        lo, hi = self.target.risk
        return bool(hi - lo > 0.1 * self.mean_gain or lo < hi >= self.mean_gain - 1e-12)

    def by_row(self, sample: Sample) -> dict[str, Interval]:
        """Each row's loss under its own labels, for the sides on which that is known."""
        predicted, (surely, possibly) = self.decisions.predicted, self.decisions.robust
        found = {"target": Interval(*(sample.losses(predicted, e) for e in (possibly, surely)))}
        if self.surrogate and self.surrogate.by_row:
            found["surrogate"] = self.surrogate.by_row
        return found

    def setting(self, classes: int, parameters: Any, hypothesis: Any, gamma: float) -> Setting:
        """What the bounds' conditions ask about, as far as this one model shows it."""
        found = self.summary
        ranges = hypothesis.origin_range, found.least_range, found.least_positive_range
        setting = Setting(classes, parameters, gamma > 0, *ranges)
        setting = replace(setting, zero_one=self.gains is None, weighted=found.weighted)
        return replace(setting, realizable=found.separates, envelope=self.envelope)

    def cautions(self, gamma: float) -> Iterator[str]:
        if self.summary.predicted_classes == 1 and len(self.target.conditional_regret.lo) > 1:
            yield "hands every row over" if self.summary.abstention_rate else "predicts one class"
        if self.summary.masked_gradients:
            yield (
                "masked gradients: a search without them broke points that PGD could not, so the "
                "true error may be higher still; raise evaluation.queries"
            )
        if self.summary.uncovered:
            yield f"attacks alone, with no certificate: {self.summary.uncovered}"
        if self.surrogate is None:
            return
        if len(self.surrogate.undefined_points):
            yield "its loss gives NaN on some evaluation points, so the surrogate risk is unknown"
        elif gamma and self.surrogate.risk.hi == np.inf and not self.summary.uncovered:
            yield "no certificate covers its loss, so upper ends are trivial"
        if self.surrogate.minimum.lo == -np.inf:
            yield "C* is numerical, so the surrogate regret has no upper end"

    def columns(self, sample: Sample) -> dict[str, Any]:
        """Those of `cells.csv` that need no R*."""
        decided = self.decisions.as_attacked() if self.attack_only else self.decisions
        row = {
            "clean_error": self.summary.clean_error,
            "abstention_rate": self.summary.abstention_rate,
            "kept_error": self.summary.kept_error,
            "error_basis": BASES[self.attack_only],
            "standard_error": sample.standard_error(decided.predicted, decided.robust.lo),
            "balanced_error": self.summary.balanced_error[not self.attack_only],
            **sample.balanced_interval(decided.predicted, decided.robust).columns("balanced_error"),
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
        arrays = self.decisions.arrays()
        for name, part in (("target", self.target), ("surrogate", self.surrogate)):
            if part:
                values[name] = [list(part.risk), list(part.minimum)]
                arrays[name] = stacked(part.conditional_regret)
        if self.surrogate and self.surrogate.by_row:
            arrays["by_row"] = stacked(self.surrogate.by_row)
        if self.envelope:
            arrays["envelope"] = np.stack([self.envelope.slopes, self.envelope.heights])
        return values, arrays | ({} if self.gains is None else {"gains": self.gains})

    @classmethod
    def unpack(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Measurement":
        parts = {
            name: Risk(Interval(*values[name][0]), Interval(*values[name][1]), unstacked(rows))
            for name, rows in arrays.items()
            if name in ("target", "surrogate")
        }
        if "by_row" in arrays:
            parts["surrogate"] = replace(parts["surrogate"], by_row=unstacked(arrays["by_row"]))
        envelope = Envelope(*arrays["envelope"]) if "envelope" in arrays else None
        risks = parts["target"], parts.get("surrogate")
        decisions = Decisions(arrays["predicted"], Interval(*arrays["robust"]))
        return cls(Summary(**values["summary"]), decisions, *risks, envelope, arrays.get("gains"))


def stacked(ends: Interval) -> np.ndarray:
    """For the store: [2, n], or [1, n] where the ends agree."""
    return np.stack([ends.lo] if np.array_equal(*ends) else [*ends])


def unstacked(rows: np.ndarray) -> Interval:
    return Interval(rows[0], rows[-1])
