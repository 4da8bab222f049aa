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
    """`start` is the file's first bytes."""
    if start.startswith(_HDF5_MARKS):
        raise InputError(
            f"{path} is HDF5, which hbounds does not read; a table from pandas can be saved with "
            f"`to_parquet`, and this converts arrays: {_command(_HDF5_TO_NPZ, path, '.npz')}"
        )
    # ONNX has no mark. It begins with its version, as field 1 of a protocol buffer.
    like_onnx = start[:1] == b"\x08" and start[2:3] == b"\x12" and start[8:9] != b"{"
    if path.lower().endswith(".onnx") or like_onnx:
        raise InputError(
            f"{path} is an ONNX model, which hbounds does not read; give the network as a "
            "`factory`, with the `weights` that this converts: "
            + _command(_ONNX_TO_SAFETENSORS, path, ".safetensors")
        )


def _command(program: str, path: str, suffix: str) -> str:
    return shlex.join(["python", "-c", program, path, str(Path(path).with_suffix(suffix))])
