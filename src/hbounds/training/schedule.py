"""The learning-rate schedule: a linear warm-up, times a cosine decay (Loshchilov and Hutter, 2017).

At step t = 0, …, T − 1 the rate is the peak rate times

    min(1, (t + 1) / (warmup_share·T)) · cos²(π·t / 2T).
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Iteration:
    """Where one step lies in the schedule."""

    done: int  # the steps before this one
    progress: float  # the same, as a share of all steps
    rate_share: float  # its learning rate over the peak rate
    warm_start: bool  # whether it trains on the warm-start loss


@dataclass(frozen=True)
class TrainingSchedule:
    steps: int
    # Adam's first estimates rest on few gradients, so the rate starts low. The share is by trial.
    warmup_share: float = 0.03
    # A ρ-margin loss is flat on a point that is badly wrong, so this share of the steps trains on
    # a convex loss first. By trial.
    warm_start_share: float = 0.6

    def at(self, done: int) -> Iteration:
        """The step that follows `done` steps."""
        progress = done / self.steps
        warmup = min(1.0, (done + 1) / (self.warmup_share * self.steps))
        decay = math.cos(math.pi / 2 * progress) ** 2
        return Iteration(
            done=done,
            progress=progress,
            rate_share=warmup * decay,
            warm_start=progress < self.warm_start_share,
        )
