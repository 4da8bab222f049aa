"""Interval bound propagation (Gowal and others, 2018): a loss at the worst scores of a ball.

A loss with terms falls as any of its terms t_j rises, where t_j = h_y − h_j, or for a zero-sum loss
t_j = mean(h) − h_j. Intervals pushed through the model give each term a lower end over the ball.
The *worst scores* are a score vector that has just those terms, so the loss there is an upper end
of the adversarial loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.graph import Graph
from hbounds.certificates.crown.tracing import Trace, traced
from hbounds.hypotheses.stack import Stack


def interval_gradients(
    stack: Stack,
    x: Tensor,
    one_hot_labels: Tensor,
    threat: Threat,
    score_gradient: Callable[[Tensor], Tensor],
) -> dict[str, Tensor]:
    """The parameters' gradients of a loss at the worst scores, summed over the points.

    x is [cells, n, d], and `score_gradient` gives the loss's gradient in scores [cells, n, c].
    """
    trace = traced(stack, x.shape[-1])
    zero_sum = x.new_tensor(stack.zero_sum)[:, None, None]
    term_functions = _term_functions(one_hot_labels, zero_sum)
    with torch.enable_grad(), torch.autocast(x.device.type, enabled=False):
        leaves = {name: one.detach().requires_grad_() for name, one in stack.parameters.items()}
        terms = _least_terms(trace, stack.tensors() | leaves, x, term_functions, threat)
        scores = _scores_with_terms(terms, one_hot_labels, zero_sum)
        in_scores = score_gradient(scores.detach())
    found = torch.autograd.grad(scores, list(leaves.values()), in_scores, materialize_grads=True)
    return dict(zip(leaves, found, strict=True))


def _term_functions(one_hot_labels: Tensor, zero_sum: Tensor) -> Tensor:
    """Each term as a linear function of the scores, [cells, n, c, c]."""
    classes = one_hot_labels.shape[-1]
    identity = torch.eye(classes, dtype=one_hot_labels.dtype, device=one_hot_labels.device)
    label_or_mean = torch.where(zero_sum > 0, 1 / classes, one_hot_labels)
    return label_or_mean[:, :, None] - identity


def _least_terms(
    trace: Trace, tensors: dict[str, Tensor], x: Tensor, term_functions: Tensor, threat: Threat
) -> Tensor:
    """Lower ends of the terms over each ball, [cells, n, c]. Batch norm takes x's statistics."""

    def of_one_cell(cell_tensors: dict[str, Tensor], rows: Tensor, functions: Tensor) -> Tensor:
        steps = trace.steps(cell_tensors, x[0], rows if trace.normalizes else None)
        return Graph.of(steps, threat, x).by_intervals(rows, threat.ball(rows), functions)

    if len(x) > 1:
        return vmap(of_one_cell)(tensors, x, term_functions)
    # A user's network is always alone, and may hold operations that vmap does not cover.
    only_cell = {name: tensor[0] for name, tensor in tensors.items()}
    return of_one_cell(only_cell, x[0], term_functions[0])[None]


def _scores_with_terms(terms: Tensor, one_hot_labels: Tensor, zero_sum: Tensor) -> Tensor:
    """h_j = −t_j for each rival j. The label's score is 0, or what makes a zero sum."""
    rival_terms = terms * (1 - one_hot_labels)
    label_score = zero_sum * rival_terms.sum(-1, keepdim=True)
    return one_hot_labels * label_score - rival_terms
