"""Lower bounds over a ball on linear functions of one model's scores."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss


class Decided(NamedTuple):
    """Which functions are proved positive, the most damaging z that was met, and the cost."""

    certified: Any
    z: Any
    nodes: int = 0


class Refined(NamedTuple):
    """Lower ends [n, j], a z [n, j, d] that is bad for each function, and the cost."""

    lower: Tensor
    z: Tensor
    nodes: int


class Least(NamedTuple):
    """A lower end [n]. The rest only steers a search, and may have been worked in float32."""

    lower: Tensor
    z: Tensor  # where the function is low
    scores: Tensor  # there
    y: Tensor  # the units' multipliers, less their share of the function at z
    by_unit: Tensor  # what each costs the lower end


@dataclass(frozen=True)
class Certifier:
    """Around n points, each with its `ball` of z. A margin up to `rounding` [n] may be a tie.

    A certifier gives `of`, `scores`, `planes` and `influence`. The rest refines, and is optional.
    """

    members: ClassVar[type[Stack]]  # the one class whose function it has been proved for
    exact: ClassVar[bool] = False  # the planes are the functions, so nothing needs an attack

    ball: Ball
    rounding: Tensor

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """Of a stack of one."""
        raise NotImplementedError

    @classmethod
    def obstacle(cls, model: Any, x: Tensor, threat: Threat) -> str:
        """Why it does not cover this member around these points, or nothing."""
        return ""

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, ball=self.ball.take(rows), rounding=self.rounding[rows])

    def scores(self, z: Tensor) -> Tensor:
        """At one z for each point, [n, d] -> [n, c]."""
        raise NotImplementedError

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """Below each of the `functions` [n or 1, j, c]: its height at 0, and its slope in z."""
        raise NotImplementedError

    @property
    def influence(self) -> Tensor:
        """About how far each coordinate of z moves the scores, [d]; 0 only if it cannot."""
        raise NotImplementedError

    @property
    def moving(self) -> Tensor:
        return self.influence.nonzero()[:, 0]

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """For each of j functions, [j, c] -> [n, j]."""
        height, slope = self.planes(functions[None])
        return height - self.ball.support(-slope)

    def upper_bounds(self, functions: Tensor, lower: Tensor) -> Tensor:
        """Given their `lower` ones."""
        return -self.lower_bounds(-functions)

    def lowest(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """For a function at each point, [n, c]: a lower bound, and the z where its plane is."""
        height, slope = (part[:, 0] for part in self.planes(functions[:, None]))
        z = self.ball.steepest(-slope)
        return height + (slope * z).sum(-1), z

    @classmethod
    def has_closed_form(cls, loss: Loss) -> bool:
        """Whether the loss's worst point is known without a search."""
        return cls.exact and loss.termwise and loss.margin_based

    @property
    def cost(self) -> float:
        """Of `planes` for one row, in nodes of a budget."""
        return 1.0

    def refined(self, functions: Tensor, enough: Tensor, nodes: int) -> Refined | None:
        """Where `lower_bounds` is only a first look: better ones, for functions [n, j, c].

        It may stop at those that are above `enough` [n, j].
        """
        return None

    @property
    def refines(self) -> bool:
        return type(self).refined is not Certifier.refined

    @property
    def units(self) -> int:
        """How many of the model's units can be split into an on and an off side."""
        return 0

    @property
    def creases(self) -> tuple[Tensor, Tensor] | None:
        """Offsets [n, k] and weights [k, d], if the scores are affine in z between their zeros."""
        return None

    def least(
        self, rows: Tensor, functions: Tensor, side: Tensor, y: Tensor, z: Tensor, steps: int
    ) -> Least:
        """As `lowest`, with each unit held to its `side`, and from the multipliers y and a z."""
        lower, z = (near := self[rows]).lowest(functions)
        return Least(lower, z, near.scores(z), y, y)

    def branch(self, rows: Tensor, functions: Tensor, nodes: int) -> Decided | None:
        """Whether each function stays positive around its row, within so many nodes in all."""
        return None

    def settle(self, function: Tensor, nodes: int) -> Decided | None:
        """The same at the only point, by a method that is slow but complete."""
        return None
