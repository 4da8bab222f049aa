"""A user's network's certificates, against grids over the ball and the mixed-integer program."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.hypotheses.recognition import as_member
from tests.models import NORMS, normal

CLIP = torch.tensor([[0.0] * 2, [1.0] * 2]).double()
FUNCTIONS = torch.tensor([[1.0, -1, 0], [0, 1, -1], [-1, 0.5, 0.5]]).double()


class Net(nn.Module):
    """Two features are spread over a 2 × 5 × 5 image, which the `middle` turns into anything."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.middle = nn.Linear(2, 50), middle
        self.conv, self.wide = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 4, 2, 2, 1, 2, groups=2)
        self.norm, self.flat_norm = nn.BatchNorm2d(2), nn.BatchNorm1d(50, affine=False)
        self.line, self.up = nn.Conv1d(2, 2, 3), nn.ConvTranspose2d(2, 1, 2)
        self.across, self.drop = (
            nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)),
            nn.Dropout(),
        )
        self.register_buffer("scale", torch.tensor([-0.5, 2.0])[:, None, None])
        self.norm.weight.data, self.norm.bias.data = torch.tensor([[-1.5, 0.7], [0.2, -0.3]])
        for layer in (self.norm, self.flat_norm):
            layer.running_mean.normal_(0, 0.3), layer.running_var.uniform_(0.2, 2)
        self.last = nn.Linear(middle(self.eval(), torch.zeros(2, 2, 5, 5))[0].numel(), 3)

    def forward(self, x):
        image = self.first(3 * x - 1.5).view(-1, 2, 5, 5)
        return self.last(self.middle(self, image).flatten(1))


def in_place(net, x):
    y = net.conv(x.relu())
    y += x
    y.view(len(y), -1).relu_()  # through another view of the same values
    return y


def assigned(net, x):
    y = x.new_zeros(len(x), 3, 5, 5)
    y[:, 0], y[:, 1:, ::2] = x[:, 1].relu(), net.conv(x)[:, :, :3]
    return y.relu()


MIDDLES = {
    "affine": lambda net, x: net.conv(x),
    "convolutions": lambda net, x: net.wide(net.conv(x.relu()).relu()).relu(),
    "other convolutions": lambda net, x: net.line(net.up(x.relu()).relu().view(-1, 2, 18)).relu(),
    "batch norm": lambda net, x: net.flat_norm(net.norm(x.relu()).relu().flatten(1)).relu(),
    "average pooling": lambda net, x: F.avg_pool2d(net.conv(x.relu()), 2, 2, 1, True, False).relu(),
    "adaptive average": lambda net, x: (
        F.adaptive_avg_pool2d(x.relu(), 2).relu() + x.mean((2, 3), True)
    ),
    "max pooling": lambda net, x: F.max_pool2d(net.conv(x.relu()), 2).relu(),
    "overlapping max": lambda net, x: F.max_pool2d(x.relu(), (3, 2), 2, (1, 0), ceil_mode=True),
    "dilated max": lambda net, x: F.max_pool1d(x.flatten(2), 3, 4, 1, 2),
    "adaptive max": lambda net, x: F.adaptive_max_pool2d(net.conv(x), (2, 3)),
    "reshaping": lambda net, x: torch.cat([x.relu().mT.flip(1), -x[:, :1]], 1)[..., 1:, ::2].relu(),
    "padding": lambda net, x: net.conv(
        F.pad(F.pad(x.relu(), (1, 0), value=-2), (1,) * 4, "reflect")
    ),
    "circular padding": lambda net, x: net.conv(F.pad(x.relu(), (1, 2, 2, 0), "circular")).relu(),
    "replicating padding": lambda net, x: F.max_pool2d(
        net.conv(F.pad(x.relu(), (2, 1, 0, 1), "replicate")).relu(), 2
    ),
    "padding in one axis": lambda net, x: net.line(
        F.pad(F.pad(x.relu().flatten(2), (2, 1), "reflect"), (0, 2), "replicate")
    ).relu(),
    "padding in three axes": lambda net, x: F.pad(
        F.pad(x.relu()[:, None], (1, 0, 0, 1, 1, 0), "reflect"), (0, 1, 0, 0, 0, 1), "replicate"
    ),
    "padding with -inf": lambda net, x: F.max_pool2d(
        F.pad(net.conv(x.relu()), (0, 1, 1, 0), value=-math.inf), 2
    ),
    "padding with the least float": lambda net, x: F.pad(
        net.conv(x.relu()), (1, 0), value=torch.finfo(torch.float32).min
    ).relu(),
    "squeeze": lambda net, x: F.linear(
        F.adaptive_avg_pool2d(x.relu(), 1).squeeze(), net.first.weight, net.first.bias
    ).view(-1, 50),
    "chunk": lambda net, x: torch.sub(*net.conv(x.relu()).chunk(2, 1)).relu(),
    "split": lambda net, x: torch.cat([*x.relu().split(2, 2), *x.split([4, 1], 2)][::-2], 2),
    "unbind": lambda net, x: torch.sub(*net.conv(x.relu()).unbind(1)).relu(),
    "assignment": assigned,
    "last axis": lambda net, x: net.across(x.relu()).relu(),
    "dropout": lambda net, x: net.drop(x.relu()),
    "residual": lambda net, x: (net.conv(y := x.relu()).relu() - y + x).relu(),
    "skip from the row": lambda net, x: torch.add(x, net.conv(x).relu(), alpha=-2),
    "normalization": lambda net, x: (1 - (x.relu() - 0.2) / net.scale * net.scale.flip(0)).relu(),
    "in place": in_place,
    "float32": lambda net, x: net.conv(x.relu().float()).relu(),
}


def built(middle, seed=0):
    torch.manual_seed(seed)
    return Net(middle).eval()


def grid_of(threat, x):
    """z [points, n, 2] over each ball, with its edge."""
    side = torch.linspace(-1, 1, 31).double() * threat.gamma
    z = torch.cartesian_prod(side, side)[:, None].expand(-1, len(x), -1)
    return threat.ball(x).project(z.clone())


BOX = Threat(math.inf, 0.08, clip=CLIP)
BALLS = [
    Threat(2.0, 0.12),
    Threat(1.0, 0.15, torch.tensor([1.0, 0.4]).double(), CLIP),
    Threat(2.0, 0.2, torch.tensor([0.0, 1.0]).double()),
]


@pytest.mark.parametrize(
    ("name", "threat"),
    [(name, threat) for i, name in enumerate(MIDDLES) for threat in (BOX, BALLS[i % 3])],
)
@torch.no_grad()
def test_each_method_stays_below_a_grid_and_improves_on_the_last(name, threat):
    x = (2 * normal(6, 2)).sigmoid()
    model = as_member(built(MIDDLES[name]), x, threat.norm, False)
    assert NetworkCertifier.obstacle(model, x, threat) == ""
    certifier, z = NetworkCertifier.of(model, x, threat), grid_of(threat, x)
    values = model.scores(threat.moved(x, z).reshape(1, -1, 2)).view(len(z), 6, 3) @ FUNCTIONS.T
    least, functions = values.amin(0), FUNCTIONS.expand(6, -1, -1)

    height, slope = certifier.planes(functions)
    assert (height + torch.einsum("njd,pnd->pnj", slope, z) <= values).all()
    intervals = certifier.lower_bounds(FUNCTIONS)
    relaxed, joint = (certifier.tighten(functions, least, 10**6, j).lower for j in (False, True))
    assert (
        (intervals <= relaxed + 1e-9).all() and (relaxed <= joint).all() and (joint <= least).all()
    )

    # On a small ball few units change their sign, so relaxation gives next to nothing away.
    tiny = replace(threat, gamma=threat.gamma / 50)
    values = model.scores(tiny.moved(x, grid_of(tiny, x)).reshape(1, -1, 2)).view(len(z), 6, 3)
    least, most = (values @ FUNCTIONS.T).aminmax(dim=0)
    found = NetworkCertifier.of(model, x, tiny).tighten(functions, least, 10**6).lower
    assert (least - found).mean() < 0.15 * (most - least).mean()


@pytest.mark.parametrize("norm", NORMS)
@torch.no_grad()
def test_the_first_layers_ranges_are_those_of_the_ball_and_not_of_its_box(norm):
    torch.manual_seed(0)
    network, x = (
        nn.Sequential(nn.Linear(30, 5), nn.ReLU(), nn.Linear(5, 5), nn.Linear(5, 3)),
        normal(4, 30),
    )
    certifier = NetworkCertifier.of(as_member(network, x, norm, False), x, Threat(norm, 0.1))
    ranges = certifier.graph.ranges(x, certifier.ball)[max(certifier.graph.leading)]
    dual = torch.linalg.vector_norm(
        network[0].weight.double(), {math.inf: 1, 2: 2, 1: math.inf}[norm], 1
    )
    torch.testing.assert_close((ranges.hi - ranges.lo).flatten(1), 0.2 * dual.expand(4, -1))


@torch.no_grad()
def test_each_method_gives_the_bound_that_is_worked_by_hand():
    """With z in [−1, 1] and p = z + 0.5, the function is relu(p) − relu(z + 2)/2 + 1.

    That is relu(p) − z/2, whose minimum is 0.25, at z = −0.5. Intervals give 0 − 1.5 + 1. A line
    α·p below relu(p) gives α/2 − |α − 0.5|: that is 0 at CROWN's α = 1, and 0.25 at α = 0.5.
    """
    network = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 2), nn.Flatten())
    network[0].weight[:] = 1
    network[0].bias[:] = torch.tensor([0.5, 2])
    network[2].weight[:] = torch.tensor([[1, -0.5], [0, 0]])
    network[2].bias[:] = torch.tensor([1, 0])
    x = torch.zeros(1, 1).double()
    certifier = NetworkCertifier.of(as_member(network, x, math.inf, False), x, Threat(math.inf, 1))
    function = torch.tensor([[1.0, -1]]).double()

    assert float(certifier.lower_bounds(function)) == pytest.approx(-0.5, abs=1e-4)
    assert float(certifier.minimize_planes(function)[0]) == pytest.approx(0, abs=1e-4)
    optimized = certifier.tighten(function[None], torch.ones(1, 1).double(), 100).lower
    assert 0.23 < float(optimized) <= 0.25


@pytest.mark.parametrize(("norm", "gamma"), [(math.inf, 0.04), (1.0, 0.2)])
def test_on_one_hidden_layer_it_encloses_the_exact_answer_closely(norm, gamma):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 3))
    x = normal(150, 8).sigmoid()
    plain[2].bias.data -= plain(x.float()).mean(0).detach()
    labels, hidden = plain(x.float()).argmax(1), nn.Sequential(plain, nn.Flatten())
    given = x, labels, "max/hinge", gamma, norm, (0, 1)
    exact = hb.evaluate(plain, *given, branches=0, milp_programs=500)
    found = hb.evaluate(hidden, *given)
    assert (exact["kind"], found["kind"]) == ("relu", "module")
    assert 0.1 < exact["target_risk_lo"] == exact["target_risk_hi"] < 0.9
    for name, width in (("target_risk", 0.04), ("surrogate_risk", 0.003)):
        assert found[f"{name}_lo"] <= exact[f"{name}_hi"] + 1e-7
        assert exact[f"{name}_lo"] - 1e-7 <= found[f"{name}_hi"] <= exact[f"{name}_hi"] + width
    only_intervals = hb.evaluate(hidden, *given, branches=0, loss_branches=0)
    assert found["target_risk_hi"] < only_intervals["target_risk_hi"]


@pytest.mark.parametrize("loss", ["logistic", "sum/rho", "constrained/hinge", "gce"])
def test_every_termwise_loss_is_enclosed_and_narrow_in_two_dimensions(loss):
    network, x = built(MIDDLES["residual"]), normal(8, 2).sigmoid()
    p, threat = normal(8, 3, seed=1).softmax(-1), Threat(2.0, 0.1)
    found = hb.evaluate(network, x, p, loss, 0.1, 2, loss_branches=5000)
    with torch.no_grad():
        scores = network.double()((x + grid_of(threat, x)).flatten(0, 1)).view(-1, 8, 3)
    worst = float((hb.loss(loss).for_each_label(scores).amax(0) * p).sum(-1).mean())
    assert worst <= found["surrogate_risk_hi"] < 1.005 * worst


def hooked():
    network = built(MIDDLES["dropout"])
    network.first.register_forward_hook(lambda layer, x, y: y + (y > 1.9))
    return network


def guarded(net, x):
    try:
        return x + 5 * torch.tensor(x.detach().numpy() > 1.0)
    except RuntimeError:
        return x


def behind_autograd(net, x):
    x.data.clamp_(max=50)
    return x


def replaced(net, x):
    x.data = x.data.clamp(max=50)
    return x


def detached(net, x):
    x.detach().clamp_(max=50)
    return x


class NotAReLU(nn.ReLU):
    def forward(self, x):
        return x.sin()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: built(lambda net, x: x.tanh()), "uses `tanh`"),
        (lambda: built(lambda net, x: NotAReLU()(x)), "uses `sin`"),
        (hooked, "uses `gt`"),
        (lambda: built(lambda net, x: x * x.relu()), "mul of two values"),
        (lambda: built(lambda net, x: 1 / (9 + x)), "uses `reciprocal`"),
        (lambda: built(lambda net, x: x.div(0.1, rounding_mode="floor")), "uses `div`"),
        (lambda: built(lambda net, x: F.layer_norm(x, [5])), "layer_norm"),
        (lambda: built(lambda net, x: F.instance_norm(x)), "the batch's own statistics"),
        (lambda: built(lambda net, x: x.half().to(x.dtype)), "torch.float16"),
        (lambda: built(lambda net, x: -x if x.max() > 99 else x), "branch on its data"),
        (lambda: built(lambda net, x: -x if max(x.flatten().tolist()) > 99 else x), "its data"),
        (lambda: built(guarded), "other scores than its trace"),
        (lambda: built(behind_autograd), "uses `clamp`"),
        (lambda: built(replaced), "uses `clamp`"),
        (lambda: built(detached), "uses `clamp`"),
        (lambda: built(lambda net, x: x + (len(x) == 1) * 1e-6), "other scores than its trace"),
    ],
)
def test_anything_else_gets_attacks_alone_with_the_reason_and_an_estimated_verdict(make, reason):
    network, x = make(), normal(20, 2).sigmoid()
    found = hb.evaluate(
        network, x, network(x.float()).argmax(1), "max/rho:rho=0.02", 0.01, queries=5
    )
    assert reason in found["reason"] and found["target_risk_hi"] == 1
    (row,) = (row for row in found["bounds"] if row["theorem"] == "Theorem 15")
    assert (row["verdict"], row["basis"], row["bound_hi"]) == ("holds", "estimate", math.inf)
    assert (
        row["tightness"]
        == pytest.approx(found["target_risk_lo"] / max(1e-9, found["surrogate_risk_lo"]))
        or not found["surrogate_risk_lo"]
    )


def test_a_hook_that_is_affine_is_certified_as_part_of_the_function():
    network, x = built(MIDDLES["dropout"]), normal(40, 2).sigmoid()
    labels = network(x.float()).argmax(1)
    assert hb.evaluate(network, x, labels, gamma=0.001)["target_risk_hi"] < 0.1
    network.last.register_forward_hook(lambda layer, x, y: -y)
    found = hb.evaluate(network, x, labels, gamma=0.001)
    assert (
        found["target_risk_lo"] == 1
        and found["surrogate_risk_hi"] < 1.001 * found["surrogate_risk_lo"]
    )
