"""One-point distributions, with scores, on which a printed bound fails or no bound can exist.

Each is also a built-in dataset, so that a sweep can show the failure.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Witness:
    """A label distribution `p` and `scores`, a counterexample for each of `losses` at radius γ."""

    losses: tuple[str, ...]
    p: tuple[float, ...]
    scores: tuple[float, ...]
    gamma: float = 0.0


_CONVEX_AUXILIARIES = ("hinge", "sq_hinge", "exp")
_CONVEX_MAX = tuple(f"max/{auxiliary}" for auxiliary in _CONVEX_AUXILIARIES)
_CONVEX_FAMILIES = tuple(
    f"{family}/{auxiliary}"
    for family in ("max", "sum", "constrained")
    for auxiliary in _CONVEX_AUXILIARIES
)
_SIXTHS = (1 / 2, 1 / 3, 1 / 6)
_TIED = (0.0, 0.0, 0.0)  # which predicts the last label

WITNESSES = {
    # The negative results: the scores have no surrogate regret, but some target regret.
    "theorem_6": Witness(_CONVEX_MAX, p=(1 / 2, 1 / 2, 0.0), scores=_TIED),
    "theorem_10": Witness(("sum/hinge",), p=_SIXTHS, scores=(1.0, 1.0, 0.0)),
    "theorem_14": Witness(_CONVEX_FAMILIES, p=(1 / 2, 1 / 2), scores=(0.0, 0.0), gamma=0.1),
    "theorem_14_three": Witness(
        (*_CONVEX_FAMILIES, "c_loss", "coherence"), p=(1 / 3,) * 3, scores=_TIED, gamma=0.1
    ),
    # The three bounds that are false as printed, for three or more classes.
    "theorem_22": Witness(
        ("sum/sq_hinge",), p=(1 / 20, 1 / 2, 9 / 20), scores=(-17 / 21, 0.0, 0.0)
    ),
    "theorem_22_no_tie": Witness(
        ("sum/sq_hinge",), p=(0.002, 0.509, 0.489), scores=(-0.99, 0.0, 0.001)
    ),
    "theorem_22_ten": Witness(
        ("sum/sq_hinge",), p=(*[0.002] * 8, 0.502, 0.482), scores=(*[-0.99190] * 8, 0.0, 0.0)
    ),
    "theorem_26": Witness(("constrained/sq_hinge",), p=_SIXTHS, scores=_TIED),
    "theorem_27": Witness(("constrained/exp",), p=_SIXTHS, scores=_TIED),
}
