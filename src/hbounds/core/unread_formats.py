"""Formats that hbounds does not read, refused with the command that converts them."""

import shlex
from pathlib import Path

from hbounds.core.errors import InputError

_HDF5_MARKS = (b"\x89HDF\r\n\x1a\n", b"MATLAB 7.3")
_HDF5_TO_NPZ = (
    "import sys, h5py, numpy; f = h5py.File(sys.argv[1]); names = []; f.visit(names.append); "
    'arrays = {n.replace("/", "_"): f[n] for n in names if isinstance(f[n], h5py.Dataset)}; '
    "numpy.savez(sys.argv[2], **arrays)"
)
_ONNX_TO_SAFETENSORS = (
    "import sys, onnx, safetensors.numpy as out; out.save_file({t.name: "
    "onnx.numpy_helper.to_array(t) for t in onnx.load(sys.argv[1]).graph.initializer}, sys.argv[2])"
)


def refuse_hdf5_or_onnx(path: str, start: bytes) -> None:
    """Raise an InputError if the file, whose first bytes are `start`, is HDF5 or ONNX."""
    if start.startswith(_HDF5_MARKS):
        raise InputError(
            f"{path} is HDF5, which hbounds does not read; a table from pandas can be saved with "
            f"`to_parquet`, and this converts arrays: {_command(_HDF5_TO_NPZ, path, '.npz')}"
        )
    if path.lower().endswith(".onnx") or _starts_like_onnx(start):
        raise InputError(
            f"{path} is an ONNX model, which hbounds does not read; give the network as a "
            "`factory`, with the `weights` that this converts: "
            + _command(_ONNX_TO_SAFETENSORS, path, ".safetensors")
        )


def _starts_like_onnx(start: bytes) -> bool:
    """ONNX has no mark, but begins with fields 1 and 2 of a protocol buffer."""
    has_both_fields = start[:1] == b"\x08" and start[2:3] == b"\x12"
    is_safetensors = start[8:9] == b"{"  # whose first 8 bytes, a length, may be anything
    return has_both_fields and not is_safetensors


def _command(program: str, path: str, suffix: str) -> str:
    """The shell command that runs `program` from `path` to its namesake with another suffix."""
    converted = Path(path).with_suffix(suffix)
    return shlex.join(["python", "-c", program, path, str(converted)])
