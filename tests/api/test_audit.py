import json
import math

import numpy as np
import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.core.errors import InputError


def test_an_audit_gives_the_regrets_worked_by_hand():
    q, counts = np.array([[0.2, 0.8], [0.9, 0.1]]), np.array([[3, 1], [9, 1]])
    found = hb.audit(q, counts, "logistic", from_probabilities=True)
    divergence = 0.75 * math.log(0.75 / 0.2) + 0.25 * math.log(0.25 / 0.8)
    assert found["target_regret_lo"] == found["target_regret_hi"] == pytest.approx(0.25)
    assert found["surrogate_regret_lo"] == pytest.approx(divergence / 2)
    assert [(row["row"], row["predicted"], row["likeliest"]) for row in found["worst_rows"]] == [
        (0, 1, 0)
    ]
    (bound,) = (row for row in found["bounds"] if row["theorem"] == "C-loss bound")
    assert bound["bound_lo"] == pytest.approx(math.sqrt(divergence))


def test_the_command_reads_files_and_prints_strict_json(tmp_path, capsys):
    np.save(tmp_path / "s.npy", [[0, 0, 2000.0], [2, 1, 0]])
    (tmp_path / "y.csv").write_text("label\n0\n0\n")
    words = ["audit", "--scores", str(tmp_path / "s.npy"), "--labels", str(tmp_path / "y.csv")]
    assert main([*words, "--loss", "sum/exp", "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert found["target_regret_lo"] == 0.5 and found["surrogate_regret_hi"] is None
    assert main([*words, "--loss", "max/hinge"]) == 0
    assert "Theorem 9" in capsys.readouterr().out
    assert main([*words, "--loss", "logistic", "--from-probabilities"]) == 2


def test_a_users_faults_are_refused_and_never_become_a_violation(tmp_path):
    (tmp_path / "m.py").write_text(
        "def f(h, y):\n"
        "    return -(h.exp() / h.exp().sum(1, keepdim=True))[range(len(y)), y].log()\n"
        "def high(p):\n"
        "    return p.sum(-1)\n"
    )
    loss = f"{tmp_path}/m.py:f"
    with pytest.raises(InputError, match="NaN on the scores of row 1"):
        hb.audit([[0, 1], [900, 901]], [0, 0], loss, bound="sqrt(2*r)")
    with pytest.raises(InputError, match="but some scores reach"):
        hb.audit([[0, 1], [1, 0]], [0, 0], loss, minimal_risk="high")


def test_cifar10h(public):
    files = public("cifar10_test_set_pyx.npy"), public("cifar10h-counts.npy")
    found = hb.audit(*files, "logistic", from_probabilities=True)
    assert found["target_regret_lo"] == pytest.approx(0.05777, abs=5e-6)
    assert found["surrogate_regret_hi"] == pytest.approx(0.35907, abs=5e-6)
