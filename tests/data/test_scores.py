import numpy as np
import pandas as pd
import pytest
import torch

from hbounds.core.errors import InputError
from hbounds.data.scores import read_scores_and_labels

SCORES = [[0.5, -1.0, 2.0], [1.5, 0.25, 0.0]]
NAMED = pd.DataFrame(SCORES, columns=["cat", "dog", "fox"])
HARD = [[0, 0, 1], [1, 0, 0]]
SOFT = [[0.25, 0.25, 0.5], [1, 0, 0]]


def read(scores, labels):
    matrix, points, _ = read_scores_and_labels(scores, labels)
    return matrix, points.p


@pytest.mark.parametrize(
    ("scores", "labels", "p"),
    [
        (SCORES, [2, 0], HARD),
        (SCORES, np.array([[2.0], [0.0]]), HARD),
        (SCORES, np.array(HARD, dtype=bool), HARD),
        (torch.tensor(SCORES, requires_grad=True).bfloat16(), torch.tensor([2, 0]), HARD),
        (NAMED, ["fox", "cat"], HARD),
        (NAMED, pd.Series([2, 0], name="y"), HARD),
        (NAMED.set_axis([1, 2, 3], axis=1), [3, 1], HARD),
        (np.float32(SCORES), SOFT, SOFT),
        (SCORES, [[1, 1, 2], [7, 0, 0]], SOFT),
        (NAMED, pd.DataFrame({"fox": [2, 0], "cat": [1, 7], "dog": [1, 0]}), SOFT),
    ],
)
def test_scores_and_labels_are_read_from_lists_arrays_tensors_and_frames(scores, labels, p):
    found = read(scores, labels)
    assert [array.tolist() for array in found] == [SCORES, p]
    assert [array.dtype for array in found] == [np.float64] * 2


@pytest.mark.parametrize(
    ("text", "p"),
    [
        ("2\n0\n", HARD),
        ("label\n2\n0\n", HARD),
        ("fox\ncat\n", HARD),
        ("truth\nfox\ncat\n", HARD),
        (",y\n0,fox\n1,cat\n", HARD),
        ("0,1,2\n1,1,2\n7,0,0\n", SOFT),
        ("0,25;0,25;0,5\n1;0;0\n", SOFT),
    ],
)
def test_labels_are_read_from_a_text_file_with_or_without_a_header(tmp_path, text, p):
    NAMED.to_csv(tmp_path / "scores.csv")
    (tmp_path / "labels.csv").write_text(text)
    found = read(tmp_path / "scores.csv", str(tmp_path / "labels.csv"))
    assert [array.tolist() for array in found] == [SCORES, p]


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (SCORES, [0, 1, 2], "scores has 2 rows, but labels has 3"),
        (SCORES, [1, 3], "labels, row 2: '3' is not a class; use indices from 0 to 2"),
        (SCORES, ["cat", "dog"], "head the score columns with the class names"),
        (NAMED, ["cat", "wolf"], "row 2: 'wolf' is not a class"),
        (SCORES, [[0.5, 0.5], [1, 0]], "3 columns, but labels has 2"),
        (SCORES, [[0.5, 0.1, 0.1], [1, 0, 0]], "row 1: the probabilities sum to 0.7"),
        (NAMED, NAMED.rename(columns={"fox": "wolf"}), "name them alike"),
        ([[0, np.nan], [0, 1]], [0, 1], "scores, row 1: a score is missing"),
        ([0.3, 0.4], [0, 1], "scores has one column"),
        ([[0, 1], [2]], [0, 1], "differ in length"),
        ("absent.npy", [0, 1], "absent.npy is not a file"),
    ],
)
def test_scores_and_labels_that_do_not_match_are_refused_with_the_cause(scores, labels, message):
    with pytest.raises(InputError, match=message):
        read_scores_and_labels(scores, labels)


def test_cifar10h_gives_its_known_regret(public):
    paths = public("cifar10_test_set_pyx.npy"), public("cifar10h-counts.npy")
    scores, p = read(*paths)
    regret = p.max(axis=1) - p[np.arange(len(p)), scores.argmax(axis=1)]
    assert regret.mean() == pytest.approx(0.05777, abs=1e-5)
