"""Planes below a ReLU network with one hidden layer, by replacing each unit with a line.

The k units have the inputs p = centre + W·z, and the scores are outer·relu(p). So a function f of
the scores is Σ_h a_h·relu(p_h), with the coefficients a = outerᵀf.

Each p_h is affine in z, so its range [l_h, u_h] over the ball is known exactly. Where l_h ≥ 0 or
u_h ≤ 0 the unit is *stable*: it is p_h or 0 throughout. An unstable unit lies between two parallel
lines, of which the upper is its chord:

    s_h·p ≤ relu(p) ≤ s_h·p + b_h,    s_h = u_h/(u_h − l_h),    b_h = −s_h·l_h.

With s_h = 1 or 0, and b_h = 0, that holds of a stable unit too. Take the lower line where a_h > 0,
and the upper one where a_h < 0. Then, for every z in the ball,

    Σ a_h·relu(p_h) ≥ Σ (a_h·s_h·centre_h + min(a_h, 0)·b_h) + (Σ a_h·s_h·W_h)·z,

which is the plane's height plus its slope times z. This is Fast-Lin (Weng and others, 2018), and
equally the bound of Wong and Kolter (2018). relu_dual.py searches for better lower lines.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.operations import Line, relu_chord
from hbounds.certificates.interface import Certifier
from hbounds.certificates.linear import LinearCertifier, largest_row_sum
from hbounds.core.interval import Interval


@dataclass(frozen=True)
class ReluRelaxation(Certifier):
    centre: Tensor  # the units' inputs at z = 0, [n, k]
    weight: Tensor  # W: their gradients in z, [k, d]
    outer: Tensor  # the second layer, [c, k]

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        first = LinearCertifier.of(model, x, threat)
        outer = model.second_layer()[0]
        rounding = first.rounding * largest_row_sum(outer)
        return cls(first.ball, rounding, first.centre, first.weight, outer)

    def __getitem__(self, rows: Any) -> Self:
        return replace(super().__getitem__(rows), centre=self.centre[rows])

    @property
    def first_layer(self) -> LinearCertifier:
        """The linear model whose scores are the units' inputs."""
        return LinearCertifier(self.ball, self.rounding, self.centre, self.weight)

    @property
    def influence(self) -> Tensor:
        return self.first_layer.influence

    def scores(self, z: Tensor) -> Tensor:
        return self.first_layer.scores(z).relu() @ self.outer.T

    def unit_ranges(self) -> Interval:
        """[l, u]: the exact range of each unit's input over each ball, [n, k]."""
        fall = self.ball.support(-self.weight[None])
        rise = self.ball.support(self.weight[None])
        return Interval(self.centre - fall, self.centre + rise)

    def chords(self) -> Line:
        """s·p + b: the upper line of each unit, [n, k]."""
        return relu_chord(self.unit_ranges())

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        chords = self.chords()
        coefficients = functions @ self.outer  # [n or 1, j, k]
        on_inputs = coefficients * chords.slope[:, None]  # [n, j, k]
        from_centres = on_inputs @ self.centre[..., None]
        from_intercepts = coefficients.clamp(max=0) @ chords.intercept[..., None]
        height = (from_centres + from_intercepts)[..., 0]
        return height, on_inputs @ self.weight
