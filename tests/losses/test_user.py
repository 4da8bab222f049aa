import math
from textwrap import dedent

import pytest
import torch

import hbounds as hb
from hbounds.losses.base import PlainLoss, margin
from hbounds.losses.spec import LossSpec
from hbounds.losses.user import false_declarations, try_out

SCORES = torch.tensor([[2.0, 0.5, -1.0], [0.0, 1.0, 5.0]], dtype=torch.float64)
LABELS = torch.tensor([1, 2])
P = [[0.5, 0.5, 0.0], [0.2, 0.3, 0.5]]
LOGISTIC = """
    def f(h, y, T=1.0):
        return T * torch.nn.functional.cross_entropy(h / T, y, reduction="none")

    def least(p, T=1.0):
        return T * torch.special.entr(p).sum(-1)

    def boxed(p, box):
        return box

    def undefined(p):
        return -(p * p.log()).sum(-1)

    def total(p):
        return p.sum()
"""


@pytest.fixture
def write(tmp_path):
    def written(source):
        path = tmp_path / "mine.py"
        path.write_text("import torch\n" + dedent(source))
        return path

    return written


def test_parameters_and_leading_axes_reach_the_function(write):
    loss = hb.loss(f"{write(LOGISTIC)}:f:T=0.5")
    values = loss(SCORES.expand(4, 2, 3), LABELS.expand(4, 2))
    assert values.shape == (4, 2)
    assert float(values[3, 0]) == pytest.approx(math.log(1 + math.exp(3) + math.exp(-3)) / 2)


def test_zero_sum_centres_the_scores(write):
    path = write("def f(h, y):\n    return h.gather(1, y[:, None])[:, 0]")
    assert hb.loss(f"{path}:f")(SCORES, LABELS).tolist() == [0.5, 5]
    assert hb.loss(f"{path}:f", zero_sum=True)(SCORES, LABELS).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("family", "expected"), [("max", 3.5**3), ("sum", 3.5**3 + 0.5**3), ("constrained", 43)]
)
def test_an_auxiliary_works_in_each_family(write, family, expected):
    path = write("def phi(t, u=1):\n    return (u - t).relu() ** 3")
    assert float(hb.loss(f"{family}/{path}:phi", u=2)(SCORES, LABELS)[0]) == expected


def test_a_supplied_minimum_is_exact_on_a_complete_set_and_a_lower_end_in_a_box(write):
    loss = hb.loss(f"{write(LOGISTIC)}:f", T=2, minimal_risk="least")
    lo, hi = hb.minimal_conditional_risk(loss, P)
    assert torch.equal(lo, hi) and float(lo[0]) == pytest.approx(2 * math.log(2))
    lo, hi = hb.minimal_conditional_risk(loss, P, box=1)
    assert float(lo[0]) == pytest.approx(2 * math.log(2))
    assert float(hi[0]) == pytest.approx(2 * math.log(2 + math.exp(-1)), abs=1e-6)


def test_a_minimum_that_takes_the_box_is_exact_in_it(write):
    loss = hb.loss(f"{write(LOGISTIC)}:f", minimal_risk="boxed")
    for end in hb.minimal_conditional_risk(loss, P, box=[0.25, 3]):
        assert end.tolist() == [0.25, 3]


@pytest.mark.parametrize(
    ("name", "message"), [("undefined", "handle zeros"), ("total", "one value for each row of p")]
)
def test_a_faulty_minimum_is_named(write, name, message):
    loss = hb.loss(f"{write(LOGISTIC)}:f", minimal_risk=name)
    with pytest.raises(hb.InputError, match=rf"mine\.py:{name} .*{message}"):
        hb.minimal_conditional_risk(loss, P)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(h, y):\n    return h.sum()", r"returns shape \[\] .*no mean or sum"),
        ("def f(h, y):\n    return h", r"returns shape \[25, 3\] where \[25\]"),
        ("def f(h, y):\n    return 1.0", "returns a float"),
        ("def f(h, y):\n    return h[:, 0].log()", "gives NaN for label"),
        ("def f(h, y):\n    return (h.argmax(1) != y).float()", "has no gradient"),
        ("def f(h, y):\n    return h[:, 7]", "IndexError"),
        ("def f(h, y, tau):\n    return h[:, 0]", "missing 1 required .* 'tau'"),
        ("import not_installed_anywhere", "fails to import: ModuleNotFoundError"),
        ("raise SystemExit(0)", "fails to import: SystemExit"),
        ("def f(h, y)", "is not valid Python"),
        ("def ff(h, y): ...", "did you mean 'ff'"),
    ],
)
def test_a_faulty_loss_is_refused_with_its_file_and_the_cause(write, source, message):
    with pytest.raises(hb.InputError, match=rf"mine\.py.*{message}"):
        spec = LossSpec.parse(f"{write(source)}:f")
        try_out(spec.build(), spec.code, 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t.exp()", "increases"),
        ("-t", "is negative"),
        ("(-t).sqrt()", "gives NaN"),
        ("t.sum()", "one value for each margin"),
    ],
)
def test_a_faulty_auxiliary_is_refused(write, body, message):
    path = write(f"def phi(t):\n    return {body}")
    with pytest.raises(hb.InputError, match=rf"mine\.py:phi .*{message}"):
        hb.loss(f"sum/{path}:phi")


@pytest.mark.parametrize(
    ("function", "false_claims"),
    [
        (lambda h, y: (-margin(h, y)).exp(), []),
        (lambda h, y: (-margin(h, y)).sigmoid(), ["convex"]),
        (lambda h, y: -margin(h, y), ["non_negative"]),
        (lambda h, y: (1 + y) * (1 - margin(h, y)).relu(), ["order_preserving"]),
        (lambda h, y: h.gather(1, y[:, None])[:, 0].exp(), ["order_preserving"]),
    ],
)
def test_the_trial_finds_exactly_the_false_declarations(function, false_claims):
    loss = PlainLoss(function, declares=("convex", "non_negative", "order_preserving"))
    assert false_declarations(loss, classes=3) == false_claims


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(hb.InputError, match=r"absent\.py: No such file"):
        hb.loss(f"{tmp_path}/absent.py:f")


def test_the_source_is_frozen_and_only_reachable_code_identifies_it(write):
    spec = LossSpec.parse(f"{write(LOGISTIC)}:f")
    commented = LossSpec.parse(f"{write(LOGISTIC.replace('p.sum()', '0  # unrelated'))}:f")
    doubled = LossSpec.parse(f"{write(LOGISTIC.replace('return T *', 'return 2 * T *'))}:f")
    assert spec.identity() == commented.identity() != doubled.identity()
    torch.testing.assert_close(2 * spec.build()(SCORES, LABELS), doubled.build()(SCORES, LABELS))
