import math
import re
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import hbounds as hb
from hbounds.core.usercode.capture import capture
from tests.models import normal

WEIGHTS, POWER = torch.tensor([1.0, 2.0, 0.1], dtype=torch.float64), np.float64(1.5)


def helper(h: torch.Tensor, depth: int = 2) -> torch.Tensor:
    return h if depth == 0 else helper(h.tanh(), depth - 1)


def weighted(h, y, cap=math.inf, *, shift=POWER):
    return (WEIGHTS[y] * cross_entropy(helper(h), y, reduction="none")).clamp(max=cap) + shift


def scaled(factor, inner=weighted):
    return lambda h, y: factor * inner(h, y)


class Focal(hb.Loss):
    non_negative = True

    def __init__(self, power):
        super().__init__()
        self.power = power

    def __call__(self, h, y):
        return (1 - h.softmax(-1).gather(-1, y[..., None])[..., 0]) ** (self.power * POWER)


TWO_ON_A_LINE = [lambda h, y: h[:, 0] * 2, lambda h, y: h[:, 1] * 3]


@pytest.mark.parametrize(
    "function",
    [
        weighted,
        scaled(2.0, scaled(3.0)),
        partial(weighted, cap=0.5),
        partial(cross_entropy, reduction="none", label_smoothing=0.1),
        torch.nn.CrossEntropyLoss(WEIGHTS, reduction="none"),
        Focal(2),
        Focal(3).__call__,
        hb.loss("sum/exp"),
        *TWO_ON_A_LINE,
    ],
)
def test_the_written_function_computes_what_the_live_one_does(function):
    h, y = normal(9, 3), torch.arange(9) % 3
    assert torch.equal(capture(function).load()(h, y), function(h, y))
    assert capture(function).canonical_source() == capture(function).canonical_source()


def test_an_outer_value_is_part_of_the_id():
    assert capture(scaled(2.0)).canonical_source() != capture(scaled(3.0)).canonical_source()


def test_the_written_source_stays_the_same_since_ids_hash_it():
    factor = 2.0
    written = capture(lambda h, y: factor * h[:, 0])
    assert written.source.splitlines() == [
        "import importlib",
        "def make_0():",
        "    factor = float('2.0')",
        "    return lambda h, y: factor * h[:, 0]",
        "_0 = make_0()",
        "_0.__defaults__, _0.__kwdefaults__ = tuple([None, None])",
        "captured = _0",
    ]


def test_the_modules_that_written_source_can_name_stay_where_they_are():
    """Stored source imports them by these paths, so a move would break it and change its id."""
    reachable = [hb.InputError, hb.Loss, hb.loss, hb.predict, hb.minimal_conditional_risk]
    reachable += [hb.loss("sum/exp"), hb.loss("top_k_hinge"), hb.loss(weighted)]
    source = capture(lambda: reachable).source
    assert set(re.findall(r"import_module\('hbounds\.([\w.]+)'\)", source)) == {
        "core.errors",
        "core.usercode.source",
        "losses.auxiliaries",
        "losses.base",
        "losses.families",
        "losses.spec",
        "losses.top_k",
        "losses.user",
        "theory.minimal_risk",
    }


def test_what_cannot_be_written_out_is_refused_with_a_cure():
    with pytest.raises(hb.InputError, match="put it in a file"):
        capture(scaled(iter([])))
