"""One-point distributions, with scores, on which a printed bound fails or no bound can exist."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Witness:
    losses: tuple[str, ...]
    p: tuple[float, ...]
    scores: tuple[float, ...]
    gamma: float = 0.0


_CONVEX = ("hinge", "sq_hinge", "exp")
_EVERY_CONVEX = tuple(f"{f}/{a}" for f in ("max", "sum", "constrained") for a in _CONVEX)
_SIXTHS = (1 / 2, 1 / 3, 1 / 6)
_TIED = (0.0, 0.0, 0.0)

WITNESSES = {
    "theorem_6": Witness(tuple(f"max/{a}" for a in _CONVEX), (1 / 2, 1 / 2, 0.0), _TIED),
    "theorem_10": Witness(("sum/hinge",), _SIXTHS, (1.0, 1.0, 0.0)),
    "theorem_14": Witness(_EVERY_CONVEX, (1 / 2, 1 / 2), (0.0, 0.0), gamma=0.1),
    "theorem_14_three": Witness(
        (*_EVERY_CONVEX, "c_loss", "coherence"), (1 / 3,) * 3, _TIED, gamma=0.1
    ),
    "theorem_22": Witness(("sum/sq_hinge",), (1 / 20, 1 / 2, 9 / 20), (-17 / 21, 0.0, 0.0)),
    "theorem_22_no_tie": Witness(("sum/sq_hinge",), (0.002, 0.509, 0.489), (-0.99, 0.0, 0.001)),
    "theorem_22_ten": Witness(
        ("sum/sq_hinge",), (*[0.002] * 8, 0.502, 0.482), (*[-0.99190] * 8, 0.0, 0.0)
    ),
    "theorem_26": Witness(("constrained/sq_hinge",), _SIXTHS, _TIED),
    "theorem_27": Witness(("constrained/exp",), _SIXTHS, _TIED),
}
