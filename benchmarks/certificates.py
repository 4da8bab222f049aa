"""Certificates of deep networks: two of ERAN's on MNIST, and certified training."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tabulate import tabulate
from torch import nn

import hbounds as hb
from benchmarks.clock import ROOT, python
from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.hypotheses.recognition import as_member

DATA = ROOT.parent / "shared" / "data"


class Normalized(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - 0.1307) / 0.3081


def eran_networks() -> dict[str, tuple[nn.Module, float]]:
    widths = [784, *[100] * 5, 10]
    layers = [one for pair in pairwise(widths) for one in (nn.Linear(*pair), nn.ReLU())]
    dense = nn.Sequential(nn.Flatten(), *layers[:-1])
    convolutions = nn.Conv2d(1, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
    small = nn.Sequential(
        *convolutions, nn.Flatten(), nn.Linear(800, 100), nn.ReLU(), nn.Linear(100, 10)
    )
    for network, name in ((dense, "eran_6x100"), (small, "eran_conv_small")):
        network.load_state_dict(load_file(DATA / f"{name}.safetensors"))
    return {"6x100": (dense, 0.026), "conv_small": (nn.Sequential(Normalized(), small), 0.12)}


@torch.no_grad()
def by_relaxation_alone(network: nn.Module, x: torch.Tensor, y: torch.Tensor, gamma: float) -> int:
    rows, eye = x.flatten(1), torch.eye(10).double()
    threat = Threat(np.inf, gamma, clip=torch.stack([0 * rows[0], 0 * rows[0] + 1]))
    around = NetworkCertifier.of(as_member(network, x, np.inf, False), rows, threat)
    height, slope = around.planes(eye[y, None] - eye)
    return int((height - around.ball.support(-slope) + eye[y] > 0).all(1).sum())


def eran() -> list[dict[str, Any]]:
    """An image that is both broken and certified would raise an error."""
    with np.load(DATA / "mnist_1000.npz") as images:
        x, y = torch.tensor(images["x"])[:, None].double() / 255, torch.tensor(images["y"]).long()
    rows = []
    for name, (network, gamma) in eran_networks().items():
        start = time.process_time()
        found = hb.evaluate(network, x, y, "max/rho", gamma, clip=(0, 1), loss_branches=0)
        row = {"network": name, "CPU seconds": round(time.process_time() - start)}
        row |= {"unbroken": round(1000 * (1 - found["target_risk_lo"]))}
        row |= {"certified": round(1000 * (1 - found["target_risk_hi"]))}
        if name == "6x100":
            row["by relaxation alone"] = by_relaxation_alone(network, x, y, gamma)
        rows.append(row)
    return rows


def certified_training() -> str:
    with tempfile.TemporaryDirectory() as scratch:
        workflow = ["-s", ROOT / "Snakefile", "--configfile", ROOT / "config/certified.yaml"]
        python(
            ["-m", "snakemake", *workflow, "--until", "tabulate", "--config", "objective=ibp"],
            Path(scratch),
        )
        tables = hb.load_results(Path(scratch) / "results/certified")
    theorem = tables.bounds.query("theorem == 'Theorem 15'")[
        ["cell_id", "verdict", "basis", "regret_bound_hi"]
    ]
    ends = [f"{side}_risk_{end}" for side in ("target", "surrogate") for end in ("lo", "hi")]
    cells = tables.cells[["cell_id", "loss", "clean_error", *ends]].merge(theorem, "left")
    return cells.drop(columns="cell_id").round(4).to_string(index=False)


def main() -> None:
    torch.set_num_threads(1)
    absent = "skipped: there is no folder of sample data beside the checkout"
    print(tabulate(eran(), "keys") if DATA.is_dir() else absent, flush=True)
    fashion = Path("/usr/share/datasets/fashion-mnist").is_dir()
    print(certified_training() if fashion else "skipped: apt install dataset-fashion-mnist")
