"""Members that can be written down, and that descent on a ρ-margin loss would not find."""

from itertools import combinations
from typing import Any

import torch

from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss

_PAIRED_CLASSES = 4  # the heaviest, of which every pair is tried
_DEPTH = 1.5  # in margins, how far below 0 the labels lie that a member never predicts


def constants(loss: Loss, rows: Distribution) -> list[Stack]:
    """Those that may be best for a ρ-margin loss, on the norm bound.

    One ranks all labels by their mass. Each of the others puts some of the heaviest above the rest;
    only in a set with a small range can more than one of them be needed.
    """
    classes = rows.outputs
    ranks = rows.mass.sum(0).argsort(stable=True).argsort().to(rows.x)  # from 0, the lightest
    leaders = range(1, 2 if rows.hypothesis.complete else classes)
    patterns = [ranks / (classes - 1), *((ranks >= classes - count).to(ranks) for count in leaders)]
    stack_class = rows.hypothesis.stack_class()
    norm = rows.threat.norm
    centre = rows.x.mean(0)
    return [
        _on_bound(stack_class.favouring(rows.hypothesis, norm, centre, pattern), loss, rows)
        for pattern in patterns
    ]


def two_class_members(loss: Loss, rows: Distribution) -> list[Stack]:
    """For a constrained loss on a complete linear set: those that split two classes' means.

    Every rival must score below 0, and linear scores that sum to 0 can seldom do that for three
    classes. So the best member often gives up all classes but two.
    """
    hypothesis = rows.hypothesis
    if not (loss.zero_sum and hypothesis.closed_form and hypothesis.complete and rows.outputs > 2):
        return []
    masses = rows.mass.sum(0)
    heaviest = masses.argsort(descending=True, stable=True)[:_PAIRED_CLASSES].tolist()
    present = [label for label in heaviest if masses[label] > 0]
    means = rows.mass.T @ rows.x / masses[:, None]

    members = []
    for first, second in combinations(present, 2):
        signs = torch.zeros_like(masses)
        signs[[first, second]] = masses.new_tensor([1.0, -1.0])
        direction = means[first] - means[second]
        threshold = direction @ (means[first] + means[second]) / 2
        tensors = {"weight": signs.outer(direction), "bias": -threshold * signs}
        member = _on_bound(tensors, loss, rows)
        lift = signs.abs() * rows.outputs / 2 - 1  # −1 at the other labels, with a sum of 0
        member.parameters["bias"] += _DEPTH * (loss.scale or 1.0) * lift
        members.append(member)
    return members


def _on_bound(tensors: Any, loss: Loss, rows: Distribution) -> Stack:
    hypothesis = rows.hypothesis
    member: Any = hypothesis.stack_class().of_one(hypothesis, rows.threat.norm, tensors)
    return member.as_members_of(hypothesis, loss.zero_sum, loss.scale or 1.0)
