"""Whether this machine has GPUs, asked without importing PyTorch."""

import os
import shutil
import subprocess


def local_gpus() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(bool(name) and not name.startswith("-") for name in visible.split(","))
    if not shutil.which("nvidia-smi"):
        return 0
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return sum(line.startswith("GPU ") for line in listed.stdout.splitlines())
