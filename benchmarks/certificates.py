"""Certificates of deep networks: Wong and Kolter's, two of ERAN's, and certified training."""

import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from tabulate import tabulate
from torch import nn

import hbounds as hb
from benchmarks.clock import ROOT, python
from benchmarks.release import both_sources
from tests.public_files import MissingFile, public_file

FASHION = Path("/usr/share/datasets/fashion-mnist")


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
        network.load_state_dict(load_file(public_file(f"{name}.safetensors")))
    return {"6x100": (dense, 0.026), "conv_small": (nn.Sequential(Normalized(), small), 0.12)}


def wong_kolter() -> str:
    """Beside the last release, each in a process of its own."""
    weights = public_file("wong_kolter_fashion.safetensors")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for side, source in both_sources(folder).items():
            script = [ROOT / "benchmarks/wong_kolter.py", weights, FASHION, "found.json"]
            python(["-P", *script], folder, PYTHONPATH=str(source / "src"))
            rows.append({"source": side} | json.loads((folder / "found.json").read_text()))
    return tabulate(rows, "keys")


def eran() -> str:
    """An image that is both broken and certified would raise an error."""
    with np.load(public_file("mnist_1000.npz")) as images:
        x, y = torch.tensor(images["x"])[:, None].double() / 255, torch.tensor(images["y"]).long()
    rows = []
    for name, (network, gamma) in eran_networks().items():
        start = time.process_time()
        found = hb.evaluate(network, x, y, "max/rho", gamma, clip=(0, 1), loss_branches=0)
        row = {"network": name, "CPU seconds": round(time.process_time() - start)}
        row |= {"unbroken": round(1000 * (1 - found["target_risk_lo"]))}
        row |= {"certified": round(1000 * (1 - found["target_risk_hi"]))}
        rows.append(row)
    return tabulate(rows, "keys")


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
    for part in (wong_kolter, eran, certified_training):
        try:
            if part is not eran and not FASHION.is_dir():
                raise MissingFile("apt install dataset-fashion-mnist")
            print(part(), flush=True)
        except MissingFile as missing:
            print(f"skipped: {missing}")
