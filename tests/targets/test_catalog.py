"""Each target as a config names it, against costs that are worked by hand."""

import importlib.util
import sys

import numpy as np
import pytest
import torch

from hbounds.config.frozen import freeze, thaw
from hbounds.core.errors import InputError
from hbounds.data.cost_file import table_reader
from hbounds.targets.catalog import TARGETS, read_target, read_targets
from hbounds.targets.spec import TargetSpec

CLASSES = ["a", "b", "c"]
P = np.array([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])  # the classes' shares are 0.3, 0.25 and 0.45

# The config's value, and each action's conditional risk at the first point.
BY_HAND = [
    ("zero_one", [0.5, 0.7, 0.8]),
    ("balanced", [0.3 / 0.75 + 0.2 / 1.35, 0.5 / 0.9 + 0.2 / 1.35, 0.5 / 0.9 + 0.3 / 0.75]),
    ({"weights": {"c": 5}}, [1.3, 1.5, 0.8]),
    ({"costs": [[0, 1, 4], [2, 0, 1], [1, 3, 0]]}, [0.8, 1.1, 2.3]),
    ({"abstain": 0.25}, [0.5, 0.7, 0.8, 0.25]),
    # The expert is right 90% of the time, and is then paid 0.2.
    ({"defer": {"expert": "doctor", "cost": 0.2}}, [0.5, 0.7, 0.8, 0.1 + 0.9 * 0.2]),
]


def read(given):
    return read_target(given, table_reader())


@pytest.mark.parametrize(("given", "risks"), BY_HAND, ids=str)
def test_each_action_costs_what_is_worked_by_hand(given, risks):
    target = read(given).on(CLASSES, P)
    outcomes = torch.tensor([[*P[0], *[0.9] * target.experts]])
    found = [target.conditional_risk(outcomes, torch.tensor([k])) for k in range(len(risks))]
    assert torch.cat(found).tolist() == pytest.approx(risks)


def test_the_top_two_miss_only_the_third_label():
    target = read({"top_k": 2}).on(CLASSES, P)
    decisions = target.decide(torch.tensor([[3.0, 1.0, 2.0], [0.0, 0.0, 0.0]]))
    assert target.conditional_risk(torch.tensor(P), decisions).tolist() == pytest.approx([0.3, 0.1])


@pytest.mark.parametrize("given", [*(given for given, _ in BY_HAND), {"top_k": 2}], ids=str)
def test_a_stored_target_comes_back_equal(given):
    assert thaw(freeze(read(given))) == read(given)


def test_a_list_gives_a_target_for_each_value():
    found = read_targets({"top_k": [1, 2]}, table_reader())
    assert {suffix: one.name for suffix, one in found.items()} == {
        ":k=1": "zero_one",
        ":k=2": "top_k",
    }


@pytest.mark.parametrize("given", ["abstain", {"balanced": 1}, 3, {"top_k": 2, "abstain": 0.1}])
def test_a_target_in_the_wrong_form_is_answered_with_every_form(given):
    with pytest.raises(InputError) as refusal:
        read(given)
    assert all(name in str(refusal.value) for name in TARGETS)


def test_a_target_cannot_keep_a_choice_outside_its_id():
    with pytest.raises(TypeError, match="power"):

        class Ordinal(TargetSpec):
            name = "ordinal"
            power: int = 1


ORDINAL = """
import numpy as np
from hbounds.targets.base import Target
from hbounds.targets.spec import TargetSpec

class Ordinal(TargetSpec):
    name = "ordinal"
    allows_adversary = {allows_adversary}

    def build(self, labels):  # {comment}
        places = np.arange(len(labels.classes))
        return Target.of_costs(self.name, np.abs(places[:, None] - places) ** {power})
"""


@pytest.fixture
def ordinal(tmp_path, monkeypatch):
    """A new target, from a file of its own."""

    def define(power=1, comment="", allows_adversary=False):
        path = tmp_path / f"ordinal_{len(list(tmp_path.iterdir()))}.py"
        path.write_text(ORDINAL.format_map(locals()))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module.Ordinal()

    return define


def test_an_edit_to_a_new_targets_costs_changes_its_id_and_a_comment_does_not(ordinal):
    assert ordinal().identity() == ordinal(comment="costs").identity() != ordinal(2).identity()


def test_a_new_target_runs_under_an_adversary_only_if_all_its_errors_cost_alike(ordinal):
    assert "γ = 0" in ordinal().obstacle(0.1)
    with pytest.raises(TypeError, match="differ in cost"):
        ordinal(allows_adversary=True).on(CLASSES, P)
