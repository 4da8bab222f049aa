"""Choosing a job's device."""

import ctypes
import getpass
import os
import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import torch

from hbounds.core.errors import InputError
from hbounds.store.locks import locked


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and each new tensor then faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        library.mallopt(-1, 2**28)  # M_TRIM_THRESHOLD


def usable_gpus() -> list[int]:
    """The cards that PyTorch sees, and has kernels for."""
    seen = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [index for index in seen if _has_kernels(*torch.cuda.get_device_capability(index))]


def _has_kernels(major: int, minor: int) -> bool:
    """`sm_86` runs on capabilities from 8.6 to 8.9, and `compute_86` on 8.6 and all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, its_major, its_minor in built:
        early_enough = (int(its_major), int(its_minor)) <= (major, minor)
        if early_enough and (kind == "compute" or int(its_major) == major):
            return True
    return not built  # a build for another maker's cards names them otherwise


@contextmanager
def claimed_device(wanted: str) -> Iterator[torch.device]:
    """The config's `device`. Jobs on one machine each take the GPU with the fewest on it."""
    usable = [] if wanted == "cpu" else usable_gpus()
    if wanted == "cuda" and not usable:
        raise InputError(
            f"a GPU is asked for, but PyTorch {torch.__version__} sees no GPU here; "
            "use `device: cpu`, or install a CUDA build that suits the card and its driver"
        )
    if not usable:
        yield torch.device("cpu")
        return
    # cuBLAS reads this when it starts. An operation with no deterministic form only warns.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.benchmark = False
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    cards = [str(torch.cuda.get_device_properties(index).uuid) for index in usable]
    with seat(cards, Path(tempfile.gettempdir()) / f"hbounds-gpus-{getpass.getuser()}") as place:
        torch.cuda.set_device(usable[place])
        yield torch.device("cuda", usable[place])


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
