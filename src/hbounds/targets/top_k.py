"""The top-k error: a model errs where the label is not among its k highest scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hbounds.core.errors import InputError
from hbounds.core.validation import Count, Several
from hbounds.targets.base import LARGEST_LEAD, Target
from hbounds.targets.spec import Labels, TableReader, TargetSpec
from hbounds.targets.zero_one import ZeroOneSpec

if TYPE_CHECKING:
    from torch import Tensor

    from hbounds.targets.options.interface import OptionRegrets, PointSummary, Surrogate


class TopKSpec(TargetSpec):
    """`values` is k."""

    name = "top_k"
    form = "K"
    value_type = Several[Count]
    quantity = "top-k error"
    is_rate = True
    weighs = False

    @classmethod
    def read(cls, value: tuple[int, ...], read_table: TableReader) -> dict[str, TargetSpec]:
        return {f"k={k}": cls(values=(k,)) if k > 1 else ZeroOneSpec() for k in value}

    @property
    def picks(self) -> int:
        return int(self.values[0])

    def build(self, labels: Labels) -> Target:
        classes = len(labels.classes)
        if self.picks >= classes:
            raise InputError(f"the top {self.picks} of {classes} classes never err; lower it")
        return TopK(self.name, picks=self.picks)


class TopK(Target):
    """A decision is k = `picks` labels, [..., k], and gains the sum of their probabilities."""

    takes_top_score = False

    def decide(self, scores: Any) -> Tensor:
        """[..., classes] -> [..., k], from the highest down. Ties go to the highest index."""
        import torch

        reversed_scores = torch.as_tensor(scores).flip(-1)
        reversed_labels = reversed_scores.argsort(dim=-1, descending=True, stable=True)
        last_label = reversed_scores.shape[-1] - 1
        return last_label - reversed_labels[..., : self.picks]

    def margin(self, scores: Tensor, decision: Tensor) -> Tensor:
        lowest_chosen = scores.gather(-1, decision).amin(-1)
        highest_other = scores.scatter(-1, decision, -math.inf).amax(-1)
        return lowest_chosen - highest_other

    def taken(self, values: Any, decision: Any) -> Any:
        return sum(Target.taken(self, values, label) for label in self._each_label(decision))

    def of_taken(self, values: Any, decision: Any) -> Any:
        return sum(Target.of_taken(self, values, label) for label in self._each_label(decision))

    def _each_label(self, decision: Any) -> list[Any]:
        return [decision[..., place] for place in range(self.picks)]

    def sensitivity(self, scores: Tensor) -> Tensor:
        """σ'(2·(score − cut)), where the cut is midway between the k-th score and the next."""
        around_cut = scores.topk(self.picks + 1).values[..., -2:]
        distance = (scores - around_cut.mean(-1, keepdim=True)).abs()
        tail = (-2 * distance).clamp(min=-LARGEST_LEAD).sigmoid()
        return tail * (1 - tail)

    def regret_as_code(self, gain: str) -> list[str]:
        return [
            f"top = scores.argsort(stable=True)[-{self.picks}:]",
            f"t = {gain}.topk({self.picks}).values.sum() - {gain}[top].sum()",
        ]

    def best_constant(self, risks: Sequence[float]) -> float:
        """Of always naming the k commonest labels."""
        covered = sum(1 - risk for risk in sorted(risks)[: self.picks])
        return max(0.0, float(1 - covered))

    def option_regrets(self, points: PointSummary, surrogate: Surrogate) -> OptionRegrets:
        from hbounds.targets.options.top_k import top_k_options

        return top_k_options(self.picks, points, surrogate)

    def option_risks(self, p: Tensor, adversarial: bool) -> Tensor:
        """Each label of each point is a choice by itself: among the top k, or not, [n·c, 2].

        That drops the limit of k chosen labels, which can only loosen the bound.
        """
        import torch

        return torch.stack([torch.zeros_like(p), p], -1).flatten(0, 1)

    def option_losses(self, if_taken: Tensor, if_not: Tensor, adversarial: bool) -> Tensor:
        import torch

        return torch.stack([if_taken, if_not], -1).flatten(0, 1)
