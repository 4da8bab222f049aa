"""The narrowed ends of a supremum, against a fine grid in one and two dimensions."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch

import hbounds as hb
from hbounds.attacks.pgd import Worst
from hbounds.attacks.threat import Threat
from hbounds.certificates.boxes import BoxProblem
from hbounds.certificates.branch_and_bound import BranchingOptions, branch_and_bound
from hbounds.certificates.catalog import certifier_of
from hbounds.certificates.upper_ends import least_terms, narrow_supremum, upper_ends_by_chords
from hbounds.certificates.vertices import supremum_at_crossings
from hbounds.core.interval import Interval
from hbounds.hypotheses.sets import Linear, Relu
from tests.models import NORMS, normal, random_model

NAMES = [
    "sum/hinge",
    "sum/exp",
    "constrained/sq_hinge",
    "c_loss:T=0.01",
    "gce",
    "max/exp",
    "sum/rho",
    "sum/rho:rho=0.5",
    "constrained/rho:rho=0.3",
]
CLIP = torch.tensor([[-1.0] * 3, [1.0] * 3]).double()


def problem(hypothesis, threat, loss, features=3, rows=12):
    model = random_model(hypothesis, features, 4, threat.norm, loss.zero_sum)
    x = normal(rows, features, seed=5).tanh()
    one_hot_labels = torch.eye(4).double()[torch.arange(rows) % 4]
    points = SimpleNamespace(x=x, one_hot_labels=one_hot_labels, weights=x.new_ones(rows))
    return certifier_of(model).of(model, x, threat), points, model


def unattacked(certifier, loss, rows):
    """The loss at the clean points, so that an unsound upper end has no attack to hide behind."""
    z = torch.zeros_like(rows.x)
    return Worst(z, loss.on_one_hot(certifier.scores(z), rows.one_hot_labels))


def ends(certifier, loss, rows, budget):
    worst = unattacked(certifier, loss, rows)
    return narrow_supremum(certifier, loss, rows.one_hot_labels, rows.weights, worst, budget).ends


def ends_by_chords(certifier, loss, rows, budget):
    worst = unattacked(certifier, loss, rows)
    labels = rows.one_hot_labels
    least = least_terms(certifier, loss, labels)
    upper = upper_ends_by_chords(certifier, loss, labels, rows.weights, worst, least, budget)
    return Interval(worst.value, upper)


def ends_by_fine_boxes(certifier, loss, rows):
    worst = unattacked(certifier, loss, rows)
    boxes = BoxProblem(certifier, loss, rows.one_hot_labels, rows.weights, worst)
    roots = boxes.roots(ends(certifier, loss, rows, 0).hi)
    options = BranchingOptions(tolerance=1e-9, least_progress=0.0)
    return Interval(worst.value, branch_and_bound(boxes, roots, 10**5, options).upper)


def brute_force(model, threat, loss, rows, axes):
    z = threat.gamma * torch.cartesian_prod(*axes).repeat(len(rows.x), 1, 1)
    x = threat.moved(rows.x[:, None], threat.ball(rows.x[:, None]).project(z))
    scores = model.scores(x.flatten(0, 1)[None])[0].unflatten(0, x.shape[:2])
    return loss(scores, rows.one_hot_labels.argmax(-1, keepdim=True).expand(x.shape[:2])).amax(1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("hypothesis", [Linear(), Relu(6, 3, 0.5, 4)], ids=["linear", "relu"])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("radii", "clip"), [([2, 0, 0.5], None), ([1, 1, 0], CLIP), ([0, 1, 0], CLIP)]
)
def test_every_method_contains_a_grid_and_closes_in_on_it(name, hypothesis, norm, radii, clip):
    threat, loss = Threat(norm, 0.4, torch.tensor(radii).double(), clip), hb.loss(name)
    certifier, rows, model = problem(hypothesis, threat, loss)
    axes = [
        torch.linspace(-bool(radius), 1, 41 if radius else 1, dtype=torch.float64)
        for radius in radii
    ]
    best = brute_force(model, threat, loss, rows, axes)
    plain, found = ends(certifier, loss, rows, 0), ends(certifier, loss, rows, 1500)
    by_chords = ends_by_chords(certifier, loss, rows, 600)
    for lo, hi in (found, by_chords):
        assert (best <= hi + 1e-9 * (1 + hi)).all() and (hi <= plain.hi + 1e-12).all()
        assert (lo <= hi + 1e-9 * (1 + hi)).all()
    assert found.hi.mean() <= 1.02 * best.mean()
    assert "rho" in name or by_chords.hi.mean() <= 1.08 * best.mean()


@pytest.mark.parametrize("name", [*NAMES[:6], "max/rho:rho=5"])
@pytest.mark.parametrize("clip", [None, CLIP[:, :2]])
def test_crossings_give_a_networks_supremum_in_two_dimensions(name, clip):
    threat, loss = Threat(math.inf, 0.7, None, clip), hb.loss(name)
    _, rows, model = problem(Relu(12), threat, loss, features=2, rows=40)
    weight, bias = model.parameters["weight"][0], model.parameters["bias"][0]
    # A unit twice, one at a hair's angle to it, one along an axis, and a constant one.
    weight[1], weight[2], weight[3, 0], weight[4] = -weight[0], weight[0] + 1e-13, 0, 0
    bias[1], bias[2] = -bias[0], bias[0]
    certifier = certifier_of(model).of(model, rows.x, threat)
    exact = supremum_at_crossings(certifier, loss, rows.one_hot_labels, 10**4)
    assert supremum_at_crossings(certifier, loss, rows.one_hot_labels, 1) is None
    best = brute_force(model, threat, loss, rows, [torch.linspace(-1, 1, 101).double()] * 2)
    assert (best <= exact + 1e-11 * (1 + exact)).all()
    for end in ends_by_fine_boxes(certifier, loss, rows):
        torch.testing.assert_close(end, exact, rtol=1e-6, atol=1e-6 * float(exact.mean()))


def test_a_peak_inside_the_square_is_found():
    # The margin is 1 + |x₁ − 0.1| + |x₂ + 0.2|, whose least value is at no side.
    weight = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    parameters = {"weight": weight, "bias": torch.tensor([-0.1, 0.1, 0.2, -0.2, 1])}
    parameters["outer"] = torch.tensor([[1] * 5, [0] * 5])
    tensors = {name: value[None].double() for name, value in parameters.items()}
    model = Relu(5).stack_class().of(Relu(5), math.inf, tensors, [False])
    certifier = certifier_of(model).of(model, torch.zeros(1, 2).double(), Threat(math.inf, 0.5))
    found = supremum_at_crossings(certifier, hb.loss("sum/exp"), torch.eye(1, 2).double(), 100)
    assert float(found) == pytest.approx(math.exp(-1), rel=1e-14)


@pytest.mark.parametrize("name", NAMES[:5])
def test_chords_find_the_worst_of_all_vertices_in_ten_dimensions(name):
    threat, loss = Threat(math.inf, 0.2), hb.loss(name)
    certifier, rows, model = problem(Linear(), threat, loss, features=10)
    best = brute_force(model, threat, loss, rows, [torch.tensor([-1.0, 1.0]).double()] * 10)
    widths = []
    for budget in (0, 60, 5000):
        lo, hi = ends_by_chords(certifier, loss, rows, budget)
        assert (lo <= best * (1 + 1e-12) + 1e-12).all() and (best <= hi * (1 + 1e-12) + 1e-12).all()
        widths.append(float((hi - best).mean() / best.mean()))
    assert all(a >= b - 1e-9 for a, b in itertools.pairwise(widths)) and widths[-1] < 2e-3


def test_an_overflow_leaves_the_upper_end_open_and_never_wrong():
    threat, loss = Threat(2.0, 500.0), hb.loss("sum/exp")
    certifier, rows, _ = problem(Relu(6), threat, loss, features=6)
    lo, hi = ends(certifier, loss, rows, 500)
    assert (lo <= hi).all() and hi.isinf().any()


def test_the_worst_rival_is_kept_when_its_exact_bound_rounds_below_the_attack():
    torch.manual_seed(9)
    net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 5, False))
    x, y = torch.randn(400, 4), torch.randint(5, (400,))
    row = hb.evaluate(net, x, y, "max/hinge", 0.3)
    assert 1.2466 < row["surrogate_risk_lo"] <= row["surrogate_risk_hi"] < 1.247
