"""Formats that hold arrays, not named columns: NPZ, NPY, MAT, PyTorch's, IDX and LIBSVM."""

import io
import math
import pickle
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError
from scipy.sparse import issparse
from sklearn.datasets import load_svmlight_file, load_svmlight_files

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.parts import parts_of
from hbounds.data.raw import as_frame
from hbounds.data.readers.streams import open_bytes, open_lines
from hbounds.data.readers.table import BATCH_CELLS, Table, from_frame
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.spec import DatasetSpec
from hbounds.hypotheses.images import ImageShape

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

_FEATURE_NAMES = ("x", "data", "features", "images", "fea")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "p", "probabilities", "counts", "gnd")
_FLAT_IMAGE_SIZES = (28 * 28, 32 * 32, 32 * 32 * 3)
_LAST_INDEX = re.compile(r"\s(\d+):\S*$")


def from_array(array: np.ndarray, origin: str, limits: Limits) -> Table:
    """An array [n, ...] as a table of n rows."""
    if array.ndim == 0 or array.size == 0 or array.dtype.kind == "c":
        raise InputError(f"{origin} holds no rows of real numbers; save an array [rows, columns]")
    if array.dtype.names:
        return from_frame(pd.DataFrame(array), origin)
    limits.check_values(len(array), array[0].size)
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    table = from_frame(as_frame(array.astype("f4") if array.dtype == "f2" else array), origin)
    return replace(table, named=False, white=_white(array), image=_image(array.shape[1:]))


def _image(axes: tuple[int, ...]) -> ImageShape | None:
    if len(axes) == 3 and axes[2] <= 4 < axes[0]:
        return ImageShape(axes[2], axes[0], axes[1], interleaved=True)
    return ImageShape(math.prod(axes[:-2]), axes[-2], axes[-1]) if len(axes) in (2, 3) else None


def _white(array: np.ndarray) -> float | None:
    if array.dtype == np.uint8 and (array.ndim > 2 or array[0].size in _FLAT_IMAGE_SIZES):
        return 255.0
    if array.ndim > 2 and array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        return 1.0
    return None


def joined(features: Table, labels: Table, name: str = "label") -> Table:
    """`features`, followed by one column of labels or by one column for each class."""
    if len(features.frame) != len(labels.frame):
        raise InputError(
            f"{features.origin} has {len(features.frame):,} rows, but {labels.origin} has "
            f"{len(labels.frame):,}; give one label for each row"
        )
    names = labels.columns
    if not labels.named:
        names = (name,) if len(names) == 1 else tuple(f"{name} {k}" for k in names)
    if shared := set(names) & set(features.columns):
        raise InputError(f"{features.origin} has a column {listed(shared)} too; rename one")
    columns = labels.frame.set_axis(names, axis="columns").set_axis(features.frame.index)
    frame = pd.concat([features.frame, columns], axis=1)
    return replace(features, frame=frame, labels=names, declared=labels.declared)


def _check_header(stream: IO[bytes], limits: Limits) -> None:
    """Of an array in NumPy's format, before it is read."""
    npy = np.lib.format
    short = npy.read_magic(stream) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(stream)
    each = max(len(kind.names or [kind]), kind.itemsize // 8)  # a record or a text counts for more
    limits.check_values(math.prod(shape[:1]), math.prod(shape[1:]) * each)


def read_npy(path: str, limits: Limits) -> Table:
    with open_bytes(path) as stream:
        _check_header(stream, limits)
        stream.seek(0)
        return from_array(np.lib.format.read_array(stream, allow_pickle=False), path, limits)


def read_idx(path: str, limits: Limits) -> Table:
    with open_bytes(path) as stream:
        zero, code, rank = struct.unpack(">HBB", stream.read(4))
        if zero or code not in IDX_TYPES or not rank:
            raise ValueError("it does not start as an IDX file does")
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
        limits.check_values(shape[0], math.prod(shape[1:]))
        size = math.prod(shape) * np.dtype(IDX_TYPES[code]).itemsize
        array = np.frombuffer(stream.read(size + 1), IDX_TYPES[code]).reshape(shape)
    return from_array(array, path, limits)


def load_npz(path: str, limits: Limits) -> dict[str, np.ndarray]:
    with open_bytes(path) as stream, np.load(stream, allow_pickle=False) as archive:
        for member in archive.zip.namelist():
            if not member.endswith(".npy"):
                raise ValueError(
                    "it is a zip archive of several files; unpack it, or zip one table"
                )
            with archive.zip.open(member) as inner:
                _check_header(inner, limits)
        return {name: archive[name] for name in archive.files}


def load_pt(path: str, limits: Limits) -> dict[str, np.ndarray]:
    """PyTorch's restricted loader builds tensors and plain containers, and runs nothing."""
    import torch

    cure = 'save a dictionary of tensors, as in torch.save({"x": x, "y": y}, path)'
    try:
        with open_bytes(path) as stream:
            loaded = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not loaded; {cure}") from None
    except RuntimeError as error:
        raise ValueError(error) from None
    named = loaded if isinstance(loaded, dict) else {"x": loaded}
    tensors = {str(name): value for name, value in named.items() if torch.is_tensor(value)}
    arrays = {}
    for name, tensor in tensors.items():
        if tensor.ndim:
            limits.check_values(len(tensor), math.prod(tensor.shape[1:]))
            tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            arrays[name] = tensor.detach().to_dense().numpy()
    if not arrays:
        raise InputError(f"{path} holds no tensor of rows; {cure}")
    return arrays


def load_mat(path: str, limits: Limits) -> dict[str, np.ndarray]:
    with open_bytes(path) as stream:
        try:
            for _, shape, _ in whosmat(stream):
                limits.check_values(shape[0], math.prod(shape[1:]))
            stream.seek(0)
            loaded = loadmat(stream, squeeze_me=True)
        except (MatReadError, TypeError, IndexError) as error:
            raise ValueError(error) from None
    dense = {n: a.toarray() if issparse(a) else a for n, a in loaded.items() if n[0] != "_"}
    # A cell array holds text.
    return {n: a.astype(str) if a.dtype == object else a for n, a in dense.items() if np.ndim(a)}


def from_arrays(
    arrays: dict[str, np.ndarray], path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """One table, or two where the arrays are named like x_train and x_test."""
    parts = [{stem: arrays[n] for stem, n in part.items()} for part in parts_of(arrays, remarks)]
    if not (parts and parts[0].keys() & parts[1].keys()):  # a column may be called test_score
        parts = [arrays]
    return [_npz_table(part, path, spec, limits) for part in parts]


def _npz_table(
    arrays: dict[str, np.ndarray], path: str, spec: DatasetSpec, limits: Limits
) -> Table:
    if len(arrays) == 1:
        return from_array(next(iter(arrays.values())), path, limits)
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) == 1 and len(shapes.pop()) == 1:
        return from_frame(pd.DataFrame(arrays), path)
    usual = [name for name in arrays if name.lower() in _LABEL_NAMES]
    labels = [str(spec.label)] if spec.label in arrays else usual
    if not labels and len(arrays) == 2:
        labels = [name for name, array in arrays.items() if array.ndim == 1]
    others = [name for name, array in arrays.items() if name not in labels and array.ndim > 1]
    features = [name for name in others if name.lower() in _FEATURE_NAMES] or others
    alike = {len(arrays[n]) for n in others if arrays[n].shape[1:] == arrays[features[0]].shape[1:]}
    if len(labels) != 1 or len(features) != 1 or len(alike) > 1:
        raise InputError(
            f"{path} holds the arrays {listed(arrays)}; name the features x, the labels y and any "
            "held-out ones x_test and y_test, or give the labels' array as `label`"
        )
    values, count = arrays[features[0]], len(arrays[labels[0]])
    if len(values) != count == values.shape[-1]:  # in MATLAB the examples often come last
        arrays = arrays | {features[0]: np.moveaxis(values, -1, 0)}
    x, y = (from_array(arrays[name], f"{path}[{name}]", limits) for name in features + labels)
    if spec.group in arrays:
        x.frame[spec.group] = arrays[str(spec.group)].ravel()
    return joined(x, y, labels[0])


def read_libsvm(paths: list[str], spec: DatasetSpec, limits: Limits) -> list[Table]:
    """The files are read together, so they agree on the first index and on the last."""
    streams, rows, width = [io.BytesIO() for _ in paths], 0, 0
    cure = "use less data, or look for a stray feature index"
    for path, stream in zip(paths, streams, strict=True):
        with open_lines(path, spec.encoding) as lines:
            for row in filter(None, (line.partition("#")[0].strip() for line in lines)):
                last = _LAST_INDEX.search(row[-100:])
                rows, width = rows + 1, max(width, int(last[1]) if last else 1)
                limits.check_values(rows, width, cure)
                stream.write(row.encode() + b"\n")
        stream.seek(0)
    loaded = load_svmlight_files(streams, zero_based=True)
    first_index = 0 if any((x.indices == 0).any() for x in loaded[::2]) else 1
    limits.check_values(rows, loaded[0].shape[1] - first_index, cure)  # an index may be spelt +7
    tables = []
    for path, x, y in zip(paths, loaded[::2], loaded[1::2], strict=True):
        features = from_frame(as_frame(x[:, first_index:].toarray()), path)
        labelled = joined(features, from_array(y, path, limits))
        tables.append(replace(labelled, first_index=first_index))
    return tables


def libsvm_batches(
    path: str, spec: DatasetSpec, first_index: int, width: int, remarks: Remarks
) -> Iterator[Table]:
    """The `width` features that a training file had. Any later one was 0 in all its rows."""
    beyond = 0
    with open_lines(path, spec.encoding) as lines:
        while batch := "".join(islice(lines, max(1, BATCH_CELLS // width))):
            x, _ = load_svmlight_file(io.BytesIO(batch.encode()), zero_based=True)
            if x[:, :first_index].nnz:
                raise InputError(
                    f"{path} has the feature 0, but the training file counts from 1; "
                    "count them alike"
                )
            end = first_index + width
            beyond += int(np.count_nonzero(x[:, end:].getnnz(axis=1)))
            x.resize(x.shape[0], end)
            yield from_frame(as_frame(x[:, first_index:].toarray()), path)
    if beyond:
        remarks.warnings.append(
            f"features past {end - 1}, which training never had, are ignored in "
            + counted(beyond, "row")
        )
