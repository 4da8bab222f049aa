"""The gradients of a loss at the worst scores that intervals allow (Gowal and others, 2018)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import vmap

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.graph import Graph
from hbounds.certificates.crown.tracing import traced
from hbounds.hypotheses.stack import Stack


def interval_gradients(
    stack: Stack, x: Tensor, own: Tensor, threat: Threat, slope: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    """For x [cells, n, d] and one-hot labels. Batch norm takes the statistics of x."""
    trace, eye = traced(stack, x.shape[-1]), own.new_ones(own.shape[-1]).diag()
    # Each term of a loss: h_y − h_j, or for a zero-sum one the mean score less h_j.
    zero_sum = x.new_tensor(stack.zero_sum)[:, None, None]
    functions = own.lerp(own.new_full((), 1 / len(eye)), zero_sum)[:, :, None] - eye

    def least_terms(tensors: dict[str, Tensor], rows: Tensor, functions: Tensor) -> Tensor:
        steps = trace.steps(tensors, x[0], rows if trace.normalizes else None)
        return Graph.of(steps, threat, x).by_intervals(rows, threat.ball(rows), functions)

    with torch.enable_grad(), torch.autocast(x.device.type, enabled=False):
        leaves = {name: p.detach().requires_grad_() for name, p in stack.parameters.items()}
        tensors = stack.tensors() | leaves
        if len(stack) == 1:
            terms = least_terms({n: t[0] for n, t in tensors.items()}, x[0], functions[0])[None]
        else:
            terms = vmap(least_terms)(tensors, x, functions)
        rivals = terms * (1 - own)
        scores = own * zero_sum * rivals.sum(-1, keepdim=True) - rivals
        score_gradients = slope(scores.detach())
    found = torch.autograd.grad(scores, [*leaves.values()], score_gradients, materialize_grads=True)
    return dict(zip(leaves, found, strict=True))
