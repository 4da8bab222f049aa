"""Two losses for long-tailed classes, of Cortes, Mohri and Zhong (NeurIPS 2025).

Each has the argument `priors`, so a sweep gives it the training part's class shares π, as a tensor
[classes]. config/long_tail.yaml uses both.
"""

from torch.nn.functional import cross_entropy


def generalized_cross_entropy(scores, labels, q):
    """(1 − s_y^q)/q for the softmax s. Its limit at q = 0 is −log s_y."""
    negative_log = cross_entropy(scores, labels, reduction="none")
    if q == 0:
        return negative_log
    return -(-q * negative_log).expm1() / q


def gla(scores, labels, priors, q=0.3):
    """The generalized logit-adjusted loss. At q = 0 it is `logit_adjusted`."""
    adjusted = scores + priors.log() / (1 - q)
    return generalized_cross_entropy(adjusted, labels, q)


def gca(scores, labels, priors, q=0.0):
    """The generalized class-aware loss: class y has the weight 1/(c·π_y), and a margin ρ_y."""
    margins = priors ** (1 / 3)
    margins = margins / margins.mean()
    weights = 1 / (len(priors) * priors)
    scaled = scores / margins[labels, None]
    return weights[labels] * generalized_cross_entropy(scaled, labels, q)
