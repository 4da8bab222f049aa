"""A script that certifies Wong and Kolter's (2018) network with whichever hbounds it finds.

Its arguments are the weights, the folder of Fashion-MNIST, and a JSON file for the result.
"""

import gzip
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

import hbounds as hb

ROWS = 1000
SHOWN = ["target_risk_lo", "target_risk_hi", "surrogate_risk_lo", "surrogate_risk_hi", "reason"]


def idx_bytes(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(weights: Path, fashion: Path, output: Path) -> None:
    torch.set_num_threads(1)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    network.load_state_dict(load_file(weights))
    images = idx_bytes(fashion / "t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = idx_bytes(fashion / "t10k-labels-idx1-ubyte.gz", 8).astype(int)

    evaluate = hb.evaluate  # which imports it
    start = time.process_time()
    found = evaluate(network, images[:ROWS] / 255, labels[:ROWS], gamma=0.1, clip=(0, 1))
    seconds = {"CPU seconds": round(time.process_time() - start)}
    output.write_text(json.dumps(seconds | {name: found[name] for name in SHOWN}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
