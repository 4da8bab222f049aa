"""The best bound of the form √(κr) or κr that a curve allows, and how κ grows with c."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import lcm

import numpy as np

from hbounds.calibration.curve import Curve


@dataclass(frozen=True)
class BestBound:
    """`kappa` is an estimate from below: the largest t²/r or t/r that the search found."""

    form: str
    kappa: float

    @classmethod
    def of(cls, curve: Curve) -> "BestBound | None":
        """Nothing where r stays at 0, or grows more slowly than t²."""
        if curve.exponent is None or curve.exponent > 2.2:
            return None
        power = 1 if curve.exponent < 1.1 else 2
        found = [x for x in curve.points if x.surrogate_regret > 0]
        kappa = max(x.target_regret**power / x.surrogate_regret for x in found)
        return cls("kappa*r" if power == 1 else "sqrt(kappa*r)", kappa)


def growth(bounds: Mapping[int, BestBound | None]) -> str | None:
    """κ as a line in c with small whole coefficients, if one fits three or more within 1%."""
    found = {classes: bound for classes, bound in bounds.items() if bound}
    if len(found) < max(3, len(bounds)) or len({bound.form for bound in found.values()}) > 1:
        return None
    c, kappa = np.array([(classes, bound.kappa) for classes, bound in found.items()]).T
    fitted = np.polyfit(c, kappa, 1, w=1 / kappa)
    for most in (1, 2, 4, 8):
        slope, height = (Fraction(value).limit_denominator(most) for value in fitted)
        if np.allclose(float(slope) * c + float(height), kappa, 0.01, 0):
            divisor = lcm(slope.denominator, height.denominator)
            terms = {
                f"{slope * divisor}*c".removeprefix("1*"): slope,
                str(height * divisor): height,
            }
            text = "+".join(filter(terms.get, terms)).replace("+-", "-")
            grouped = f"({text})" if slope and height else text
            return text if divisor == 1 else f"{grouped}/{divisor}"
    return None
