"""Hessian assembly: from a risk's Hessian at each point to its Hessian in a linear model's θ.

θ has a row for each of c labels, so its Hessian has a block [d + 1, d + 1] for each two labels.
Adding one vector to every row of θ changes no difference of scores. So for a loss of those
differences each row of blocks sums to 0, and the blocks for two different labels give all the rest.
`linear_problem.py` has the notation.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.best_in_class.linear_problem import SmoothRisk


def risk_hessian(risk: SmoothRisk) -> Tensor:
    """The smooth risk's Hessian, [c, d + 1, c, d + 1], for a loss of the scores' differences.

    Without an adversary it is Σ_i H_i ⊗ x_i x_iᵀ, where H_i is the Hessian in the scores at x_i.
    """
    classes, columns = risk.theta.shape
    first, second = torch.triu_indices(classes, classes, offset=1, device=risk.theta.device)
    weights = risk.smooth_loss.score_hessian()[:, first, second]
    blocks = risk.problem.gram_matrices(weights.T)
    if risk.problem.radii is not None:
        blocks += _norm_blocks(risk, first, second)

    diagonal_blocks = blocks.new_zeros(classes, columns, columns)
    diagonal_blocks.index_add_(0, first, blocks, alpha=-1)
    diagonal_blocks.index_add_(0, second, blocks, alpha=-1)
    labels = torch.arange(classes, device=first.device)
    hessian = blocks.new_empty(classes, columns, classes, columns)
    hessian[first, :, second, :] = blocks
    hessian[second, :, first, :] = blocks
    hessian[labels, :, labels, :] = diagonal_blocks
    if risk.problem.radii is not None:
        hessian += _attack_hessian(risk)
    return hessian


def zero_sum_hessian_blocks(risk: SmoothRisk) -> Tensor:
    """A zero-sum loss's Hessian is block diagonal. These are its blocks, [c, d + 1, d + 1]."""
    return risk.problem.gram_matrices(risk.smooth_loss.score_hessian_diagonal().T)


def _norm_blocks(risk: SmoothRisk, first: Tensor, second: Tensor) -> Tensor:
    """The blocks that the terms' own curvature gives, for the labels `first` and `second`, [k].

    The terms of y against j, and of j against y, both subtract ‖r ⊙ (w_y − w_j)‖. So its Hessian
    enters with the sum of their multipliers. Returns [k, d + 1, d + 1].
    """
    radii = risk.problem.radii
    assert radii is not None
    differences = risk.problem.weight_differences(risk.theta)[first, second]
    norm_hessians = radii.outer(radii) * risk.smooth_norm.hessian(differences)
    multipliers = risk.label_multipliers()
    both_ways = multipliers[first, second] + multipliers[second, first]
    return pad(-both_ways[:, None, None] * norm_hessians, (0, 1, 0, 1))


def _attack_hessian(risk: SmoothRisk) -> Tensor:
    """What the attacks add by moving the points, [c, d + 1, c, d + 1].

    A pair's terms have the Jacobian X − U in θ. X comes from its point, and U from the attacks,
    which are the same for all pairs of a label. With H its Hessian in the terms, the pair adds
    (X − U)ᵀH(X − U). The Gram matrices hold XᵀHX, and this is the rest, UᵀHU − XᵀHU − UᵀHX.
    """
    pairs = risk.problem.pairs
    classes, columns = risk.theta.shape
    identity = torch.eye(classes, dtype=risk.theta.dtype, device=risk.theta.device)
    signs = identity[:, None] - identity  # [y, j, k]: of θ_k in the term of y against j
    attack_jacobians = (signs[..., None] * risk.attacks()[:, :, None]).flatten(2)  # U, [y, j, θ]
    term_hessians = pairs.mass[..., None] * risk.smooth_loss.term_hessian()

    # The sum is S + Sᵀ, where S = Σ_y (½·Uᵀ·ΣH − ΣXᵀH)·U. Each label gives one such left factor.
    left_factors = []
    for label in range(classes):
        rows = pairs.label == label
        x = risk.problem.x[pairs.point[rows]]
        hessians = term_hessians[rows]
        moments = torch.einsum("ia,ijl->ajl", x, hessians)
        point_part = torch.einsum("jk,ajl->kal", signs[label], moments).flatten(0, 1)
        attack_part = attack_jacobians[label].T @ hessians.sum(0)
        left_factors.append(attack_part / 2 - point_part)
    half = torch.cat(left_factors, dim=1) @ attack_jacobians.flatten(0, 1)
    return (half + half.T).view(classes, columns, classes, columns)
