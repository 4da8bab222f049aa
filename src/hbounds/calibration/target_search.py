"""The calibration curve under any target but the 0/1 loss, by a random search over p.

Under such a target the worst distributions have no known form. So for each target regret t and
each decision, the search draws distributions and moves each until the decision has the regret t.
Then it follows an evolution strategy: the distribution with the least surrogate regret gets
children by random noise, which shrinks from one generation to the next. The seed is fixed.

Here p is [n, outcomes]: the labels' probabilities, and then each expert's chance of being right.
A decision is the list of the actions that it takes: one, or k under a top-k target.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.estimates import Estimates, least_for_each_t, ranks_for_each_t
from hbounds.calibration.label_pairs import treats_labels_alike
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.score_space import MOST_UNGROUPED, ScoreSpace
from hbounds.calibration.search import THOROUGH, CurveSearch
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss
from hbounds.targets.base import Target

Decision = list[int]

_TINY = 1e-300  # added to weights that may all be 0
_ROUNDING = 1e-12  # relative, of a target regret
_BISECTIONS = 55  # a few more than float64 has bits
# The least that the largest target regret may be, since `LEAST_FLOOR` presumes that it is near 1.
_LEAST_RANGE = 0.5


@dataclass(frozen=True)
class EvolutionOptions:
    """How hard the search works. The values were found by trial."""

    # The first distributions are Dirichlet draws, from near the corners to near the centre,
    concentrations: tuple[float, ...] = (0.05, 0.3, 2, 30)
    # so many for each concentration and each t.
    draws: int = 4
    # For each t, so many of the decisions go on from there.
    kept_decisions: int = 3
    # For each generation, the standard deviation of the noise on log p.
    noise_levels: tuple[float, ...] = (1.5, 1.0, 0.5, 0.3, 0.1, 0.03)
    # Added to p first, times the noise level, so that a probability can leave 0.
    noise_floor: float = 1e-4
    # Of the best distribution, in each generation.
    children: int = 8
    # Of a risk, relative to the square of t's share of its range.
    precision: float = 1e-6
    # Of one pattern search.
    steps: int = 60


_EVOLUTION = EvolutionOptions()


class EvolutionSearch(CurveSearch):
    """The search that the module describes. Constructing it runs it."""

    def __init__(
        self,
        loss: Loss,
        classes: int,
        box: float,
        target: Target,
        weighted: bool,
        options: EvolutionOptions = _EVOLUTION,
    ) -> None:
        outputs = classes + len(target.actions)
        if outputs > MOST_UNGROUPED:
            raise InputError(
                f"a target is searched at up to {MOST_UNGROUPED} classes and actions together, "
                f"and this has {outputs}; use fewer classes"
            )
        super().__init__(RegretOracle.of(loss, outputs, box, target, weighted))
        self._classes = classes
        self._target = target
        self._options = options
        self._rng = np.random.default_rng(0)
        self._corners = target.corners(classes)
        self._centre = np.concatenate([np.full(classes, 1 / classes), np.ones(target.experts)])
        self._decisions = _decisions(loss, outputs, target)

        # A target regret is convex in p, and so is largest at a corner.
        largest = max(
            self._target_regret(self._corners, decision).max() for decision in self._decisions
        )
        if largest < _LEAST_RANGE:
            raise InputError("the costs are too small to tell a floor from 0; scale them up to 1")
        self.add([round(largest * share, 12) for share in THOROUGH.target_regrets])
        self._narrow_floor(THOROUGH.floor_rounds)

    def add(self, target_regrets: Sequence[float]) -> None:
        t = np.array(target_regrets)
        p = self._random_distributions(len(t))
        t_of_rows = t.repeat(len(p) // len(t))
        populations = [self._estimate(decision, t_of_rows, p) for decision in self._decisions]

        least_regrets = [_least_regrets(population, t) for population in populations]
        ranks = ranks_for_each_t(np.array(least_regrets))
        for decision, population, rank in zip(self._decisions, populations, ranks, strict=True):
            kept_t = t[rank < self._options.kept_decisions]
            kept = population[np.isin(population.t, kept_t)]
            if len(kept) > 0:
                best = self._evolve(decision, kept)
                self.points += best.polished(self.oracle).points(self.oracle)

    def description(self) -> str:
        drawn = "p and experts' chances of being right" if self._target.experts else "p"
        method = f"for each decision, random {drawn}, and then those near the best"
        return f"{super().description()}; {method}"

    def _evolve(self, decision: Decision, population: Estimates) -> Estimates:
        """For each t of the population, the best row after all the generations."""
        children = self._options.children
        best = _best_for_each_t(population)
        for noise in self._options.noise_levels:
            parents = best[np.arange(len(best)).repeat(children)]
            factors = self._rng.lognormal(0, noise, size=parents.p.shape)
            p = (parents.p + self._options.noise_floor * noise) * factors
            # One child of each is pushed towards the simplex's faces, where the worst cases lie.
            p[::children] **= 2
            offspring = self._estimate(decision, parents.t, self._normalized(p), parents)
            best = _best_for_each_t(best + offspring)
        return best

    def _random_distributions(self, batches: int) -> Array:
        """So many batches, each with its draws for every concentration."""
        batch = np.repeat(self._options.concentrations, self._options.draws)
        concentrations = np.tile(batch, batches)
        rows = len(concentrations)
        # The arcsine law favours experts that are nearly sure to be right, or to be wrong.
        expert_chances = self._rng.beta(0.5, 0.5, size=(rows, self._target.experts))
        # Gamma variables, once normalized, have a Dirichlet distribution.
        label_weights = self._rng.gamma(concentrations[:, None], size=(rows, self._classes))
        return self._normalized(np.hstack([label_weights, expert_chances]))

    def _normalized(self, p: Array) -> Array:
        """With the labels' part scaled to a sum of 1, and each expert's chance at most 1."""
        label_weights = p[:, : self._classes] + _TINY
        probabilities = label_weights / label_weights.sum(axis=-1, keepdims=True)
        return np.hstack([probabilities, p[:, self._classes :].clip(0, 1)])

    def _target_regret(self, p: Array, decision: Decision) -> Array:
        """What the best actions gain, less what those of the decision gain, [n]."""
        gain = self._target.gain(p)
        best_gain = np.sort(gain)[:, -len(decision) :].sum(axis=-1)
        return best_gain - gain[:, decision].sum(axis=-1)

    def _moved_to_regret(self, decision: Decision, t: Array, p: Array) -> Array:
        """Each p, moved along a line until the decision has the target regret t, where it can.

        The line leads to the nearest corner whose regret is on the other side of t, or to the
        centre if there is none.
        """
        is_below = (self._target_regret(p, decision) < t)[:, None]
        corner_is_above = self._target_regret(self._corners, decision) >= t[:, None]
        is_across = corner_is_above == is_below  # [n, corners]
        distances = np.square(p[:, None] - self._corners).sum(axis=-1)
        nearest = self._corners[np.where(is_across, distances, np.inf).argmin(axis=-1)]
        end = np.where(is_across.any(axis=-1, keepdims=True), nearest, self._centre)

        below = np.where(is_below, p, end)
        above = np.where(is_below, end, p)
        for _ in range(_BISECTIONS):
            middle = (below + above) / 2
            reaches_t = (self._target_regret(middle, decision) >= t)[:, None]
            below = np.where(reaches_t, below, middle)
            above = np.where(reaches_t, middle, above)
        return above

    def _estimate(
        self, decision: Decision, t: Array, p: Array, warm_start: Estimates | None = None
    ) -> Estimates:
        """Estimates for the rows of p that can be moved to their target regrets t."""
        p = self._moved_to_regret(decision, t, p)
        space = self._space(decision)
        weights = self.oracle.mass(p)[:, space.labels]
        zeros = np.zeros_like(weights)
        estimates = Estimates.starting_at(
            space,
            t,
            weights,
            wrong_scores=zeros if warm_start is None else warm_start.wrong_scores,
            best_scores=zeros if warm_start is None else warm_start.best_scores,
            p=p,
        )
        estimates = estimates[self._target_regret(p, decision) >= t * (1 - _ROUNDING)]
        if len(estimates) == 0:
            return estimates
        if warm_start is None:
            estimates = estimates.restarted()
        share_of_range = estimates.t / t.max()
        precision = self._options.precision * self.oracle.loss_scale * share_of_range**2
        return estimates.descended(precision, self._options.steps)

    def _space(self, decision: Decision) -> ScoreSpace:
        """The ungrouped space whose wrong prediction is this decision."""
        outputs = self.oracle.classes
        others = [action for action in range(outputs) if action not in decision]
        return ScoreSpace(
            self.oracle.loss,
            self.oracle.box,
            labels=(others[0], *decision, *others[1:]),
            sizes=(1,) * outputs,
            symmetric=False,
            picks=len(decision),
        )


def _decisions(loss: Loss, outputs: int, target: Target) -> list[Decision]:
    """The decisions that are searched: each cyclic run of as many actions as the target picks."""
    runs = [
        [(first + offset) % outputs for offset in range(target.picks)] for first in range(outputs)
    ]
    if not target.weighs_labels and treats_labels_alike(loss, outputs):
        # One stands for all. The last actions win their ties, so they are the cheapest to take.
        return [runs[outputs - target.picks]]
    return runs


def _least_regrets(estimates: Estimates, t: Array) -> list[float]:
    """For each t, the least regret of the rows that have it, or ∞."""
    return [estimates.regret[estimates.t == value].min(initial=np.inf) for value in t]


def _best_for_each_t(estimates: Estimates) -> Estimates:
    return estimates[least_for_each_t(estimates.t, estimates.regret)]
