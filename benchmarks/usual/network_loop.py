"""Adversarial training of one network as it is usually written, with PGD or with TRADES."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def train(
    network: nn.Module, x: Tensor, y: Tensor, gamma: float, trades: bool, steps: int, attack: int
) -> None:
    """SGD at 0.05 with momentum and weight decay, a short warm-up and a cosine decay."""
    optimizer = torch.optim.SGD(network.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda t: min(1, (t + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * t / steps)) / 2,
    )
    order = torch.cat([torch.randperm(len(x)) for _ in range(math.ceil(128 * steps / len(x)))])
    for rows in order.split(128)[:steps]:
        images, labels = x[rows] / 255, y[rows]
        moved = _attacked(network.eval(), images, labels, gamma, trades, attack)
        network.train()
        if trades:
            clean = network(images)
            loss = F.cross_entropy(clean, labels) + 6 * _divergence(clean, network(moved))
        else:
            loss = F.cross_entropy(network(moved), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    network.eval()


def _divergence(clean: Tensor, moved: Tensor) -> Tensor:
    logs = moved.log_softmax(1), clean.log_softmax(1)
    return F.kl_div(*logs, reduction="batchmean", log_target=True)


def _attacked(
    network: nn.Module, x: Tensor, y: Tensor, gamma: float, trades: bool, steps: int
) -> Tensor:
    fixed = network(x).detach() if trades else x
    moved = (x + gamma * (2 * torch.rand_like(x) - 1)).clamp(0, 1)
    for _ in range(steps):
        scores = network(moved.requires_grad_())
        loss = _divergence(fixed, scores) if trades else F.cross_entropy(scores, y)
        (slope,) = torch.autograd.grad(loss, moved)
        moved = moved.detach() + 2.5 * gamma / steps * slope.sign()
        moved = moved.clamp(x - gamma, x + gamma).clamp(0, 1)
    return moved
