"""Whether this machine has GPUs, asked without importing PyTorch."""

import os
import shutil
import subprocess
import sys


def local_gpus() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(bool(name) and not name.startswith("-") for name in visible.split(","))
    if not shutil.which("nvidia-smi"):
        return 0
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return sum(line.startswith("GPU ") for line in listed.stdout.splitlines())


def pytorch_can_use_them() -> bool:
    """A process of its own is asked, which takes some seconds."""
    program = (
        "from hbounds.pipeline.jobs.device import usable_gpus; raise SystemExit(not usable_gpus())"
    )
    answer = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    return answer.returncode == 0
