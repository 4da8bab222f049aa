import json
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from hbounds.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_loss.py"
MINE = """
import torch

def others(h, y):
    return torch.arange(h.shape[1]) != y[:, None]

def gaps(h, y):
    return h.gather(1, y[:, None]) - h

def margin(h, y):
    return gaps(h, y).where(others(h, y), torch.inf).amin(1)

def max_hinge(h, y):
    return (1 - margin(h, y)).relu()

def max_rho(h, y):
    return (1 - margin(h, y)).clamp(0, 1)

def sum_hinge(h, y, u=1.0):
    return ((u - gaps(h, y)).relu() * others(h, y)).sum(1)

def sum_sq_hinge(h, y):
    return ((1 - gaps(h, y)).relu() ** 2 * others(h, y)).sum(1)

def sum_exp(h, y):
    return (-gaps(h, y)).exp().sum(1) - 1

def sum_rho(h, y):
    return ((1 - gaps(h, y)).clamp(0, 1) * others(h, y)).sum(1)

def constrained_hinge(h, y):
    return ((1 + h).relu() * others(h, y)).sum(1)

def constrained_sq_hinge(h, y):
    return ((1 + h).relu() ** 2 * others(h, y)).sum(1)

def constrained_exp(h, y):
    return h.exp().where(others(h, y), 0).sum(1)

def constrained_rho(h, y):
    return ((1 + h).clamp(0, 1) * others(h, y)).sum(1)

def logistic(h, y, T=1.0):
    return T * torch.nn.functional.cross_entropy(h / T, y, reduction="none")

def too_high(p):
    return torch.special.entr(p).sum(1) + 0.1

def single(h, y):
    return logistic(h.float(), y)

def endless(h, y):
    return -h.gather(1, y[:, None])[:, 0]

def averaged(h, y):
    return logistic(h, y).mean()

def square(t):
    return (1 - t).relu() ** 2
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "my_loss.py").write_text(EXAMPLE.read_text())
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    def run(line):
        status = main(["check", *line.split(), "--json"])
        result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert status == {"not_refuted": 0, "refuted": 1}[result["verdict"]]
        assert (result["witness"] is not None) == bool(status)
        return result

    return run


@pytest.mark.parametrize(
    ("loss", "classes", "bound", "verdict"),
    [
        ("sum_sq_hinge", 2, "sqrt(r)", "not_refuted"),
        ("sum_sq_hinge", 3, "sqrt(r)", "refuted"),
        ("sum_sq_hinge", 10, "sqrt(r)", "refuted"),
        ("sum_sq_hinge", 3, "sqrt((c+2)*r)/2", "not_refuted"),
        ("constrained_sq_hinge", 2, "sqrt(r)", "not_refuted"),
        ("constrained_sq_hinge", 3, "sqrt(r)", "refuted"),
        ("constrained_sq_hinge", 3, "sqrt(2*r)", "not_refuted"),
        ("constrained_exp", 2, "sqrt(2*r)", "not_refuted"),
        ("constrained_exp", 3, "sqrt(2*r)", "refuted"),
        ("constrained_exp", 3, "2*sqrt(r)", "not_refuted"),
        ("constrained_hinge", 3, "r", "not_refuted"),
        ("constrained_rho", 3, "r", "not_refuted"),
        ("sum_rho", 10, "r", "not_refuted"),
        ("sum_exp", 3, "sqrt(2*r)", "not_refuted"),
        ("sum_exp", 3, "0.95*sqrt(2*r)", "refuted"),
        ("max_rho", 3, "r", "not_refuted"),
        ("max_rho", 3, "0.95*r", "refuted"),
        ("logistic:T=0.5", 3, "sqrt(2*r/T)", "not_refuted"),
        ("logistic", 3, "0.95*sqrt(2*r/T)", "refuted"),
    ],
)
def test_a_loss_in_a_users_file_gets_the_verdict_of_its_built_in_twin(
    check, loss, classes, bound, verdict
):
    centring = "--zero-sum" if loss.startswith("constrained") else ""
    result = check(f"mine.py:{loss} --classes {classes} --bound {bound} {centring}")
    assert (result["verdict"], result["minimal_risk"]) == (verdict, "numerical")
    assert result["floor"] == 0


@pytest.mark.parametrize(("loss", "floor"), [("max_hinge", 1 / 2), ("sum_hinge:u=0.3", 1 / 6)])
def test_a_loss_in_a_users_file_has_the_floor_of_its_built_in_twin(check, loss, floor):
    result = check(f"mine.py:{loss} --classes 3")
    assert result["floor"] == pytest.approx(floor, abs=0.01)
    assert result["witness"]["target_regret"] == pytest.approx(floor, abs=0.01)
    assert result["witness"]["surrogate_regret"] == 0


def test_the_example_has_the_curve_worked_by_hand(check):
    # Its regret is the squared distance from p, which a tie of the two leaders makes t²/2.
    line = "my_loss.py:brier:tau=0.5 --classes 3 --bound sqrt(2*r)"
    for option, standing in [("", "numerical"), ("--minimal-risk brier_minimum", "supplied")]:
        result = check(f"{line} {option}")
        assert (result["verdict"], result["minimal_risk"]) == ("not_refuted", standing)
        for point in result["curve"]:
            expected = point["target_regret"] ** 2 / 2
            assert point["surrogate_regret"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "line",
    [
        "constrained/exp --classes 3 --bound sqrt(2*r)",
        "c_loss:T=0.5,u=0 --classes 3 --box 0.3",
        "sum/mine.py:square --classes 3 --psi t**2",
        "mine.py:constrained_sq_hinge --zero-sum --classes 3 --box 2 --bound sqrt(r)",
        "my_loss.py:brier --minimal-risk brier_minimum --classes 3 --bound sqrt(r)",
    ],
)
def test_the_snippet_reproduces_the_witness(check, capsys, line):
    result = check(line)
    Path("snippet.py").write_text(result["reproduce"])
    runpy.run_path("snippet.py")
    witness = result["witness"]
    printed = [float(word) for word in capsys.readouterr().out.split()]
    expected = [witness["target_regret"], witness["surrogate_regret"]]
    assert printed == pytest.approx(expected, abs=1e-9)
    assert sum(witness["p"]) == pytest.approx(1, abs=1e-12)
    assert max(map(abs, witness["scores"])) <= (result["box"] or math.inf)


def test_the_text_shows_how_the_known_results_fare(capsys):
    assert main(["check", "sum/sq_hinge", "--classes", "3"]) == 0
    text = capsys.readouterr().out
    rows = [line.split() for line in text.splitlines() if line.startswith("Theorem 22")]
    assert [(row[2], row[-2]) for row in rows] == [
        ("printed", "refuted"),
        ("repaired", "not_refuted"),
    ]
    assert float(rows[0][-1]) == pytest.approx(math.sqrt(5 / 4), abs=0.005)
    assert "not a proof" in text and "proved" not in text


def test_the_text_of_a_refutation_gives_the_witness_and_its_standing(capsys):
    assert main(["check", "max/hinge", "--classes", "3"]) == 1
    text = capsys.readouterr().out
    for part in (
        "verdict: refuted",
        "C* is certified",
        "0.5, 0.5, 0",
        "import torch",
        "reproduced",
    ):
        assert part in text


def test_a_result_outside_its_conditions_is_not_judged(check):
    result, _ = check("sum/exp --classes 2 --box 1")["results"]
    assert result["verdict"] == "not_applicable" and "complete" in result["reason"]


def test_a_bound_that_holds_at_each_point_but_not_on_mixtures_is_flagged(check):
    # The curve is t, then 3t − 1, then 3t/2: a chord passes under its corner at t = 2/3.
    line = "constrained/hinge --classes 3 --psi"
    result = check(f"{line} max(t,min(3*t-1,1.5*t))")
    assert result["verdict"] == "not_refuted" and result["fails_on_mixtures"]
    assert not check(f"{line} t")["fails_on_mixtures"]


def test_two_processes_print_the_same():
    command = [sys.executable, "-m", "hbounds.cli", "check", "mine.py:sum_hinge", "--classes", "3"]
    first, second = (subprocess.run([*command, "--json"], capture_output=True) for _ in range(2))
    assert first.returncode == 1 and first.stdout == second.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sum/epx --classes 3", "did you mean 'sum/exp'"),
        ("logistic --classes 1", "--classes: 1 is out of range"),
        ("logistic --classes 2.5", "whole number from 2 to 100"),
        ("logistic --classes 101", "whole number from 2 to 100"),
        ("logistic --classes 3 --box 0", "--box: 0 leaves no scores"),
        ("logistic --classes 3 --bound sqrt(t)", "--bound: unknown name 't'"),
        ("logistic --classes 3 --bound=", "--bound: cannot read"),
        ("logistic --classes 3 --psi open('made','w')", "is not arithmetic"),
        ("logistic --classes 3 --zero-sum", "a whole loss of your own"),
        ("mine.py:averaged --classes 3", "mine.py:averaged returns shape []"),
        ("mine.py:single --classes 3", "mine.py:single: the loss turns float64"),
        ("mine.py:endless --classes 3", "mine.py:endless: the loss falls without end"),
        ("mine.py:logistic --classes 3 --minimal-risk too_high", "correct minimal_risk"),
    ],
)
def test_bad_input_names_its_cause(capsys, line, message):
    assert main(["check", *line.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out
    assert not Path("made").exists()
