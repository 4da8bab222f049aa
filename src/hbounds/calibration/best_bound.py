"""The best bound of the form √(κr) or κr that a curve allows, and how its κ grows with c."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import lcm

import numpy as np

from hbounds.calibration.curve import Curve

# A measured exponent within a tenth of 1 or 2 counts as that number.
_MOST_LINEAR_EXPONENT = 1.1
_MOST_QUADRATIC_EXPONENT = 2.2

_LEAST_CLASS_COUNTS = 3  # since a line fits any two
_DENOMINATORS = (1, 2, 4, 8)  # the largest that a formula for κ may have, tried in this order
_FIT_TOLERANCE = 0.01


@dataclass(frozen=True)
class BestBound:
    """`kappa` is an estimate from below: the largest t²/r, or t/r, that the search found."""

    form: str
    kappa: float

    @classmethod
    def of(cls, curve: Curve) -> "BestBound | None":
        """None where neither form can hold: r stays at 0, or is far below t² near 0."""
        if curve.exponent is None or curve.exponent > _MOST_QUADRATIC_EXPONENT:
            return None
        is_linear = curve.exponent < _MOST_LINEAR_EXPONENT
        power = 1 if is_linear else 2
        kappa = max(
            point.target_regret**power / point.surrogate_regret
            for point in curve.points
            if point.surrogate_regret > 0
        )
        return cls("kappa*r" if is_linear else "sqrt(kappa*r)", kappa)


def kappa_formula(by_classes: Mapping[int, BestBound | None]) -> str | None:
    """κ as a line in c with simple fractions, such as `(c+2)/4`, if one fits all within 1%."""
    bounds = [bound for bound in by_classes.values() if bound]
    if len(bounds) < len(by_classes) or len(bounds) < _LEAST_CLASS_COUNTS:
        return None
    if len({bound.form for bound in bounds}) > 1:
        return None
    classes = np.array(list(by_classes), dtype=float)
    kappas = np.array([bound.kappa for bound in bounds])
    # The weights make the errors relative ones.
    fitted_slope, fitted_intercept = np.polyfit(classes, kappas, deg=1, w=1 / kappas)
    for denominator in _DENOMINATORS:
        slope = Fraction(fitted_slope).limit_denominator(denominator)
        intercept = Fraction(fitted_intercept).limit_denominator(denominator)
        line = float(slope) * classes + float(intercept)
        if np.allclose(line, kappas, rtol=_FIT_TOLERANCE, atol=0):
            return _line_as_text(slope, intercept)
    return None


def _line_as_text(slope: Fraction, intercept: Fraction) -> str:
    """slope·c + intercept, over a common denominator."""
    denominator = lcm(slope.denominator, intercept.denominator)
    terms = []
    if slope:
        terms.append(f"{slope * denominator}*c".removeprefix("1*"))
    if intercept:
        terms.append(str(intercept * denominator))
    numerator = "+".join(terms).replace("+-", "-")
    if denominator == 1:
        return numerator
    if len(terms) > 1:
        numerator = f"({numerator})"
    return f"{numerator}/{denominator}"
