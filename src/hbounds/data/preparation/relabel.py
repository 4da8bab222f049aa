"""Changes to p(y|x): a teacher's labels, and pooling of identical points."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from hbounds.data.dataset import Points
from hbounds.data.preparation.grouping import identical

# On digits this leaves about 0.8 on the top label; nearly one-hot labels make the bounds vacuous.
TEACHER_PENALTY = 1e-3
TEACHER_ROWS = 10_000


def taught(train: Points, test: Points) -> tuple[Points, Points]:
    """Both parts, with p from a ridge-penalised multinomial logistic model of the training part.

    The model sees centred columns of equal range, with a mean squared norm of 1, so neither
    `scale` nor the norm changes it.
    """
    sample = train[:TEACHER_ROWS]
    centre, spread = sample.x.mean(axis=0), np.ptp(sample.x, axis=0)
    spread[spread == 0] = np.inf
    spread *= np.sqrt((sample.x.var(axis=0) / spread**2).sum()) or 1.0
    weights, bias = _logistic_fit((sample.x - centre) / spread, sample.p)
    weights = weights / spread[:, None]
    bias = bias - centre @ weights
    first, second = (replace(s, p=softmax(s.x @ weights + bias, axis=1)) for s in (train, test))
    return first, second


def _logistic_fit(x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights [d, c] and bias [c]. scikit-learn's solver takes no soft labels."""

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(-1, p.shape[1])
        weights = parameters[:-1]
        log_q = log_softmax(x @ weights + parameters[-1], axis=1)
        residual = (np.exp(log_q) - p) / len(x)
        value = -(p * log_q).sum() / len(x) + TEACHER_PENALTY / 2 * (weights**2).sum()
        gradient = np.vstack([x.T @ residual + TEACHER_PENALTY * weights, residual.sum(axis=0)])
        return value, gradient.ravel()

    start = np.zeros((x.shape[1] + 1) * p.shape[1])
    options = {"maxiter": 500, "ftol": 1e-13, "gtol": 1e-7}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    parameters = found.reshape(-1, p.shape[1])
    return parameters[:-1], parameters[-1]


def pooled(points: Points) -> tuple[Points, int]:
    """Give identical points their mean p, so that p is a function of x; count those changed.

    The result keeps each row's own too.
    """
    own, classes = points.outcomes, points.p.shape[1]
    mean = pd.DataFrame(own).groupby(identical(points.stored)).transform("mean").to_numpy()
    changed = int((np.abs(mean - own) > 1e-12).any(axis=1).sum())
    p, right = (np.array(part, order="C") for part in np.hsplit(mean, [classes]))
    if not changed:
        return replace(points, p=p), 0
    return replace(points, p=p, unpooled=points.p, right=right if right.size else None), changed
