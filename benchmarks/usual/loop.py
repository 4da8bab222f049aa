"""One model, trained as a competent user would without hbounds."""

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn import functional

Attack = Callable[[Tensor, Tensor], Tensor]

PHI: dict[str, Callable[[Tensor], Tensor]] = {
    "hinge": lambda t: (1 - t).relu(),
    "sq_hinge": lambda t: (1 - t).relu() ** 2,
    "exp": lambda t: (-t).clamp(max=30).exp(),
    "rho": lambda t: (1 - t).clamp(0, 1),
}


def loss_of(name: str, scores: Tensor, y: Tensor) -> Tensor:
    own = functional.one_hot(y, scores.shape[1]).bool()
    if name == "c_loss":
        return functional.cross_entropy(scores + ~own, y)
    family, auxiliary = name.split("/")
    gaps = scores.gather(1, y[:, None]) - scores
    if family == "max":
        return PHI[auxiliary](gaps.masked_fill(own, torch.inf).amin(1)).mean()
    terms = gaps if family == "sum" else scores.mean(1, keepdim=True) - scores
    return PHI[auxiliary](terms).masked_fill(own, 0).sum(1).mean()


def network(features: int, hidden: int, classes: int) -> nn.Module:
    if not hidden:
        return nn.Linear(features, classes)
    return nn.Sequential(
        nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes, bias=False)
    )


class Widened(nn.Module):
    """The model on inputs squeezed from [-1, 2] into [0, 1], where libraries clip."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x.mul(3).sub_(1))


def libraries() -> list[str]:
    """Those installed; a hand-written PGD stands in where neither is."""
    return [name for name in ("torchattacks", "foolbox") if find_spec(name)] or ["plain"]


def library_pgd(library: str, model: nn.Module, gamma: float, steps: int, clip: bool) -> Attack:
    """ℓ∞ PGD on the cross-entropy, with a random start and steps of 2.5γ in all."""
    if library == "torchattacks":
        import torchattacks

        if clip:
            return torchattacks.PGD(model, gamma, 2.5 * gamma / steps, steps)
        inner = library_pgd(library, Widened(model), gamma / 3, steps, clip=True)
        return lambda x, y: 3 * inner((x + 1) / 3, y) - 1
    low, high = (0, 1) if clip else (-9, 9)
    if library == "foolbox":
        import foolbox

        device = next(model.parameters()).device
        wrapped = foolbox.PyTorchModel(model.eval(), (low, high), device)
        attack = foolbox.attacks.LinfPGD(rel_stepsize=2.5 / steps, steps=steps)
        return lambda x, y: attack.run(wrapped, x, y, epsilon=gamma).detach()

    def plain(x: Tensor, y: Tensor) -> Tensor:
        moved = x + gamma * (2 * torch.rand_like(x) - 1)
        for _ in range(steps):
            moved = moved.clamp(low, high).requires_grad_()
            (slope,) = torch.autograd.grad(functional.cross_entropy(model(moved), y), moved)
            moved = x + (moved.detach() + 2.5 * gamma / steps * slope.sign() - x).clamp(
                -gamma, gamma
            )
        return moved.clamp(low, high)

    return plain


def train(
    model: nn.Module, loss: str, x: Tensor, p: Tensor, attack: Attack | None, steps: int, lr: float
) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        rows = torch.randint(len(x), (128,), device=x.device)
        y = torch.multinomial(p[rows], 1)[:, 0]
        batch = attack(x[rows], y) if attack else x[rows]
        name = loss.replace("rho", "hinge") if step < 0.6 * steps else loss
        optimizer.zero_grad()
        loss_of(name, model(batch), y).backward()
        optimizer.step()
        schedule.step()


def error(model: nn.Module, x: Tensor, p: Tensor, attack: Attack | None) -> float:
    predicted = model(x).argmax(1)
    survives = model(attack(x, predicted)).argmax(1) == predicted if attack else 1
    return float(1 - (p.gather(1, predicted[:, None])[:, 0] * survives).mean())
