"""Choosing among candidates by their risk on the validation part.

A list of `lr` and `select` choose by this one rule, and differ in what they give it. A list of `lr`
chooses for each cell while it trains, from quick estimates of both risks. `select` chooses for each
method when tabulating, from the target's risk under the full attack, summed over the seeds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name")


@dataclass(frozen=True)
class ValidationScore:
    """How one candidate did. Candidates are compared by these fields, in this order."""

    finished_runs: int  # those of its runs that neither diverged nor failed; more is better
    target_risk: float
    surrogate_risk: float = 0.0  # it breaks ties, where it was measured


def best_candidate(scores: Mapping[Name, ValidationScore]) -> Name:
    """The candidate with the best score. Of equals, the one that is listed first."""

    def rank(name: Name) -> tuple[int, float, float]:
        score = scores[name]
        return -score.finished_runs, score.target_risk, score.surrogate_risk

    return min(scores, key=rank)
