"""Changes to p(y|x): a teacher's soft labels, and the pooling of identical points."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from hbounds.data.dataset import Points
from hbounds.data.preparation.grouping import row_codes

_ROUNDING = 1e-12  # by which the mean of equal labels may differ from them


@dataclass(frozen=True)
class TeacherOptions:
    """The teacher's fit. These values define the labels, so a change alters stored datasets."""

    # λ. On digits it leaves about 0.8 on the top label; nearly one-hot labels make bounds vacuous.
    penalty: float = 1e-3
    # The training rows are shuffled, so their first ones are a random sample. It bounds the time.
    rows: int = 10_000
    # For L-BFGS. They are tighter than SciPy's, so that the labels hardly depend on where it stops.
    max_iterations: int = 500
    value_tolerance: float = 1e-13
    gradient_tolerance: float = 1e-7


TEACHER = TeacherOptions()


def with_teacher_labels(train: Points, test: Points) -> tuple[Points, Points]:
    """Both parts with p(y|x) = softmax(xW + b), a ridge logistic model of the training part.

    The model is fitted to centred columns of equal range whose rows have a mean squared norm of 1,
    so neither `scale` nor the adversary's norm changes it.
    """
    sample = train[: TEACHER.rows]
    x = sample.x
    centre = x.mean(axis=0)
    column_range = np.ptp(x, axis=0)
    column_range[column_range == 0] = np.inf  # which turns a constant column into zeros
    root_mean_square = np.sqrt((x.var(axis=0) / column_range**2).sum())
    divisor = column_range * (root_mean_square or 1.0)
    weights, bias = _fit_logistic((x - centre) / divisor, sample.p)

    # The same model, in terms of x itself.
    weights = weights / divisor[:, None]
    bias = bias - centre @ weights

    def relabel(points: Points) -> Points:
        return replace(points, p=softmax(points.x @ weights + bias, axis=1))

    return relabel(train), relabel(test)


def _fit_logistic(x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The W [d, c] and b [c] that minimize −mean_i Σ_y p_iy log softmax(x_i W + b)_y + λ‖W‖²/2.

    scikit-learn's LogisticRegression has this objective, but takes no soft labels.
    """
    rows, features = x.shape
    classes = p.shape[1]

    def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matrix = parameters.reshape(features + 1, classes)
        return matrix[:-1], matrix[-1]

    def value_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(parameters)
        log_predicted = log_softmax(x @ weights + bias, axis=1)
        cross_entropy = -(p * log_predicted).sum() / rows
        value = cross_entropy + TEACHER.penalty / 2 * (weights**2).sum()

        score_gradient = (np.exp(log_predicted) - p) / rows
        weight_gradient = x.T @ score_gradient + TEACHER.penalty * weights
        bias_gradient = score_gradient.sum(axis=0)
        return value, np.vstack([weight_gradient, bias_gradient]).ravel()

    result = minimize(
        value_and_gradient,
        x0=np.zeros((features + 1) * classes),
        jac=True,
        method="L-BFGS-B",
        options={
            "maxiter": TEACHER.max_iterations,
            "ftol": TEACHER.value_tolerance,
            "gtol": TEACHER.gradient_tolerance,
        },
    )
    return unpack(result.x)


def pooled(points: Points) -> tuple[Points, int]:
    """Give identical points their mean outcomes, and count the rows that this changes.

    The bounds are about p(y|x) as a function of x, so two rows at one x must have one p. If any
    row changes, the result keeps the original labels as `unpooled`.
    """
    outcomes = points.outcomes
    by_point = pd.DataFrame(outcomes).groupby(row_codes(points.stored))
    means = by_point.transform("mean").to_numpy()
    is_changed = (np.abs(means - outcomes) > _ROUNDING).any(axis=1)

    classes = points.p.shape[1]
    p = np.array(means[:, :classes], order="C")
    if not is_changed.any():
        return replace(points, p=p), 0
    right = None if points.answers is None else np.array(means[:, classes:], order="C")
    return replace(points, p=p, unpooled=points.p, right=right), int(is_changed.sum())
