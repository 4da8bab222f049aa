"""Choosing a job's device."""

import ctypes
import getpass
import os
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import torch

from hbounds.errors import InputError
from hbounds.experiment.store.locks import locked


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and each new tensor then faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        library.mallopt(-1, 2**28)  # M_TRIM_THRESHOLD


@contextmanager
def claimed_device(wanted: str) -> Iterator[torch.device]:
    """The config's `device`. Jobs on one machine each take the GPU with the fewest on it."""
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"a GPU is asked for, but PyTorch {torch.__version__} sees no GPU here; "
            "use `device: cpu`, or install a CUDA build on a machine that has one"
        )
    if wanted == "cpu" or not torch.cuda.is_available():
        yield torch.device("cpu")
        return
    # cuBLAS reads this when it starts. An operation with no deterministic form only warns.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.benchmark = False
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    cards = [
        str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())
    ]
    with seat(cards, Path(tempfile.gettempdir()) / f"hbounds-gpus-{getpass.getuser()}") as index:
        torch.cuda.set_device(index)
        yield torch.device("cuda", index)


@contextmanager
def seat(cards: Sequence[str], folder: Path) -> Iterator[int]:
    """The index of the first card with a free first seat, else a free second one, and so on."""
    folder.mkdir(mode=0o700, exist_ok=True)
    for place in count():
        for index, card in enumerate(cards):
            with ExitStack() as held:
                try:
                    held.enter_context(locked(folder / f"{card}.{place}"))
                except BlockingIOError:
                    continue
                yield index
                return
