"""What is measured of one model at one γ. It holds NumPy values alone.

A job stores a `Measurement`, and everything in the tables is worked out from that. So a change to
what is measured must raise `REVISIONS["evaluation"]`, or finished sweeps keep their old values.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hbounds.core.interval import ROUNDING, Interval
from hbounds.evaluation.sampling import Sample
from hbounds.theory.envelope import Envelope
from hbounds.theory.setting import Setting

# What a number rests on.
CERTIFIED = "certified"
ATTACK_ONLY = "attack only"
ESTIMATE = "estimate"

# An error's interval that is wider than this share of the mean gain says too little to report.
_WIDEST_USEFUL = 0.1
_SUM_ROUNDING = 1e-12  # of a sum of probabilities


@dataclass(frozen=True)
class Risk:
    """One loss's `risk` R(h) = E C(h, x), and its `minimum` E C*(x).

    `conditional_regret` [n] is C(h, x) − C*(x) at each point. A surrogate also has `by_row` [n]:
    its loss under each row's own labels, where C takes the mean label of identical rows.
    """

    risk: Interval
    minimum: Interval
    conditional_regret: Interval
    by_row: Interval | None = None

    @classmethod
    def of(cls, conditional: Interval, minimum: Interval, rounding: float = ROUNDING) -> "Risk":
        """From NumPy arrays of C(h, x) and C*(x), [n]."""
        # The model is a member of the set, so C* is at most its conditional risk. That checks the
        # lower end, and can sharpen an upper end that was found by search.
        Interval(minimum.lo, conditional.hi).checked("C*, with this model as a member,", rounding)
        attained = np.maximum(conditional.hi, minimum.lo)
        sharpened = Interval(minimum.lo, np.minimum(minimum.hi, attained))
        return cls(conditional.mean(), sharpened.mean(), conditional - sharpened)

    @property
    def regret(self) -> Interval:
        """R(h) − E C*."""
        return (self.risk - self.minimum).non_negative()

    @property
    def undefined_points(self) -> np.ndarray:
        """The indices at which the loss gave NaN."""
        return np.flatnonzero(np.isneginf(self.conditional_regret.lo))

    def with_minimum_as_found(self) -> "Risk":
        """An estimate, which takes the least conditional risks that were found for C* itself."""
        conditional_regret = self.conditional_regret
        if self.risk.lo == self.risk.hi:
            conditional_regret = Interval.exact(conditional_regret.lo)
        return Risk(self.risk, Interval.exact(self.minimum.hi), conditional_regret)

    def as_attacked(self) -> "Risk":
        """An estimate, which takes what the attacks found for the risk itself."""
        return replace(self, risk=Interval.exact(self.risk.lo))


@dataclass(frozen=True)
class Decisions:
    """What a model has `predicted` at each point, [n], and whether that survives the adversary.

    `robust.lo` is true where that is certified, and `robust.hi` where no attack succeeded.
    """

    predicted: np.ndarray
    robust: Interval

    @classmethod
    def joined(cls, folds: Sequence["Decisions"]) -> "Decisions":
        predicted = np.concatenate([fold.predicted for fold in folds])
        certified = np.concatenate([fold.robust.lo for fold in folds])
        unbroken = np.concatenate([fold.robust.hi for fold in folds])
        return cls(predicted, Interval(certified, unbroken))

    def as_attacked(self) -> "Decisions":
        """An estimate, which takes what no attack broke to be robust."""
        return Decisions(self.predicted, Interval.exact(self.robust.hi))

    def arrays(self) -> dict[str, np.ndarray]:
        """For the store."""
        robust = np.stack([self.robust.lo, self.robust.hi])
        return {"predicted": self.predicted.astype(np.int32), "robust": robust}


@dataclass(frozen=True)
class Summary:
    """The plain numbers of a measurement. The store keeps them under these names."""

    clean_error: float  # of the top class, with no adversary
    balanced_error: Sequence[float]  # under the attack, and certified
    predicted_classes: int  # how many different decisions the model makes
    separates: bool  # every label is certain and has a positive margin
    least_range: float  # the least score range s(x) over the points
    least_positive_range: float  # the least that is above 0
    minimum_attained: bool | None = None  # by a constructed member, as Lemmas 3 and 11 say
    worst_regret: float = 1.0  # that any model can have in the target
    masked_gradients: bool = False  # a search without gradients beat PGD
    constant_risks: Sequence[float] = ()  # in the target, of always taking each action
    weighted: bool = False  # the surrogate takes the target's gains
    uncovered: str = ""  # why a network has no certificate
    rows_left_out: int = 0  # by the budget of the error's certificate
    loss_rows_left_out: int = 0  # by that of the loss's
    abstention_rate: float | None = None  # the share of the rows that get a further action
    kept_error: float | None = None  # on the other rows


@dataclass(frozen=True)
class Measurement:
    """One model at one γ. Away from the γ that it was trained at, only the target is measured.

    `envelope` is the sharpest Γ for these points. `gains` [n] is Z, the sum of the target's gains
    at each point. For the 0/1 target that is 1, and it is left out. `shifted_mass` [n] is the sum
    of the surrogate's weights at each point, if they give the labels the training part's shares.
    """

    summary: Summary
    decisions: Decisions
    target: Risk
    surrogate: Risk | None
    envelope: Envelope | None = None
    gains: np.ndarray | None = None
    shifted_mass: np.ndarray | None = None

    @property
    def surrogate_mass(self) -> np.ndarray | None:
        """The sum of the surrogate's weights at each point, [n], or None where that is 1."""
        return self.gains if self.summary.weighted else self.shifted_mass

    @property
    def mean_gain(self) -> float:
        """Z̄: the scale of the target's risk, and of a weighted surrogate's."""
        return 1.0 if self.gains is None else float(self.gains.mean())

    @property
    def attack_only(self) -> bool:
        """Whether certificates say so little that the error which attacks found stands for it."""
        attacked, certified = self.target.risk
        too_wide = certified - attacked > _WIDEST_USEFUL * self.mean_gain
        nothing_certified = certified >= self.mean_gain - _SUM_ROUNDING
        return bool(too_wide or (nothing_certified and attacked < certified))

    @property
    def is_constant(self) -> bool:
        """Whether the model makes one decision at every point."""
        return self.summary.predicted_classes == 1

    @property
    def lemma_holds(self) -> bool:
        """Lemma 3 or 11: no point's target risk is below C*, and no member built for C* missed."""
        never_below = self.target.conditional_regret.hi.min() >= -_SUM_ROUNDING
        return bool(never_below) and self.summary.minimum_attained is not False

    def target_by_row(self, sample: Sample) -> Interval:
        """Each row's target loss under its own labels, [n]."""
        predicted = self.decisions.predicted
        attacked = sample.losses(predicted, self.decisions.robust.hi)
        certified = sample.losses(predicted, self.decisions.robust.lo)
        return Interval(attacked, certified)

    def setting(self, classes: int, parameters: Any, hypothesis: Any, gamma: float) -> Setting:
        """What the bounds' conditions ask about, as far as this one model shows it."""
        return Setting(
            classes=classes,
            parameters=parameters,
            adversarial=gamma > 0,
            origin_range=hypothesis.origin_range,
            least_range=self.summary.least_range,
            least_positive_range=self.summary.least_positive_range,
            realizable=self.summary.separates,
            envelope=self.envelope,
            zero_one=self.gains is None,
            balanced_by_priors=self.shifted_mass is not None,
            weighted=self.summary.weighted,
        )

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """For the store: what JSON can hold, and the arrays."""
        values: dict[str, Any] = {"summary": asdict(self.summary)}
        arrays = self.decisions.arrays()
        values["target"] = _pack_means(self.target)
        arrays["target"] = stacked(self.target.conditional_regret)
        if self.surrogate:
            values["surrogate"] = _pack_means(self.surrogate)
            arrays["surrogate"] = stacked(self.surrogate.conditional_regret)
            if self.surrogate.by_row:
                arrays["by_row"] = stacked(self.surrogate.by_row)
        if self.envelope:
            arrays["envelope"] = np.stack([self.envelope.slopes, self.envelope.heights])
        if self.gains is not None:
            arrays["gains"] = self.gains
        if self.shifted_mass is not None:
            arrays["shifted_mass"] = self.shifted_mass
        return values, arrays

    @classmethod
    def unpack(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Measurement":
        surrogate = None
        if "surrogate" in arrays:
            surrogate = _unpack_risk(values["surrogate"], arrays["surrogate"])
            if "by_row" in arrays:
                surrogate = replace(surrogate, by_row=unstacked(arrays["by_row"]))
        return cls(
            summary=Summary(**values["summary"]),
            decisions=Decisions(arrays["predicted"], unstacked(arrays["robust"])),
            target=_unpack_risk(values["target"], arrays["target"]),
            surrogate=surrogate,
            envelope=Envelope(*arrays["envelope"]) if "envelope" in arrays else None,
            gains=arrays.get("gains"),
            shifted_mass=arrays.get("shifted_mass"),
        )


def _pack_means(risk: Risk) -> list[list[float]]:
    return [list(risk.risk), list(risk.minimum)]


def _unpack_risk(means: list[list[float]], conditional_regret: np.ndarray) -> Risk:
    risk, minimum = means
    return Risk(Interval(*risk), Interval(*minimum), unstacked(conditional_regret))


def stacked(ends: Interval) -> np.ndarray:
    """An interval of arrays for the store: [2, n], or [1, n] where the ends agree."""
    if np.array_equal(ends.lo, ends.hi):
        return np.stack([ends.lo])
    return np.stack([ends.lo, ends.hi])


def unstacked(rows: np.ndarray) -> Interval:
    return Interval(rows[0], rows[-1])
