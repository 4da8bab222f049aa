"""Formats that hold several named arrays: NumPy's NPZ, MATLAB's MAT and PyTorch's.

A file holds features and labels such as `x` and `y`, or an array for each column. Held-out rows are
named like `x_test` or `x_val`. Labels of shape [n, c] are probabilities or counts. A PyTorch file
is read with `weights_only=True`, so nothing in it is run.
"""

import math
import pickle

import numpy as np
import pandas as pd
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError
from scipy.sparse import issparse

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.parts import train_and_test_names
from hbounds.data.readers.arrays import check_npy_size, from_array, with_labels
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

Arrays = dict[str, np.ndarray]

_FEATURE_NAMES = ("x", "data", "features", "images")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "p", "probabilities", "counts")


def read_archive(
    path: str, file_format: str, spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """One table, or two where the arrays are named like x_train and x_test."""
    load = {"npz": _load_npz, "mat": _load_mat, "pt": _load_pt}[file_format]
    arrays = load(path, limits)
    parts = [
        {stem: arrays[name] for stem, name in names.items()}
        for names in train_and_test_names(arrays, remarks)
    ]
    # Parts have arrays in common. Otherwise the name was only a column's, such as test_score.
    if not parts or parts[0].keys().isdisjoint(parts[1]):
        parts = [arrays]
    return [_as_table(part, path, spec, limits) for part in parts]


def _as_table(arrays: Arrays, path: str, spec: DatasetSpec, limits: Limits) -> Table:
    """The table of a single array, of an array for each column, or of features and labels."""
    if len(arrays) == 1:
        (array,) = arrays.values()
        return from_array(array, path, limits)
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) == 1 and all(array.ndim == 1 for array in arrays.values()):
        return from_frame(pd.DataFrame(arrays), path)

    feature_name, label_name = _features_and_labels(arrays, path, spec)
    x = arrays[feature_name]
    y = arrays[label_name]
    if len(x) != len(y) and x.shape[-1] == len(y):  # in MATLAB the examples often come last
        x = np.moveaxis(x, -1, 0)
    features = from_array(x, f"{path}[{feature_name}]", limits)
    labels = from_array(y, f"{path}[{label_name}]", limits)
    if spec.group in arrays:
        features.frame[spec.group] = arrays[str(spec.group)].ravel()
    return with_labels(features, labels, label_name)


def _features_and_labels(arrays: Arrays, path: str, spec: DatasetSpec) -> tuple[str, str]:
    """The names of those two arrays, told from their names or else from their shapes."""
    if spec.label in arrays:
        labels = [str(spec.label)]
    else:
        labels = [name for name in arrays if name.lower() in _LABEL_NAMES]
    if not labels and len(arrays) == 2:
        labels = [name for name, array in arrays.items() if array.ndim == 1]
    matrices = [name for name, array in arrays.items() if name not in labels and array.ndim > 1]
    features = [name for name in matrices if name.lower() in _FEATURE_NAMES] or matrices

    if len(labels) == 1 and len(features) == 1:
        # Another number of rows of the same shape would be a held-out part, and must not be lost.
        row_shape = arrays[features[0]].shape[1:]
        lengths = {len(arrays[name]) for name in matrices if arrays[name].shape[1:] == row_shape}
        if len(lengths) == 1:
            return features[0], labels[0]
    raise InputError(
        f"{path} holds the arrays {listed(arrays)}; name the features x, the labels y and any "
        "held-out ones x_test and y_test, or give the labels' array as `label`"
    )


def _load_npz(path: str, limits: Limits) -> Arrays:
    with open_bytes(path) as stream, np.load(stream, allow_pickle=False) as archive:
        for name in archive.zip.namelist():
            if not name.endswith(".npy"):
                raise InputError(
                    f"{path} is a zip archive of several files; unpack it, or zip one table"
                )
            with archive.zip.open(name) as member:
                check_npy_size(member, limits)
        return {name: archive[name] for name in archive.files}


def _load_mat(path: str, limits: Limits) -> Arrays:
    with open_bytes(path) as stream:
        try:
            for _, shape, _ in whosmat(stream):
                limits.check_values(shape[0], math.prod(shape[1:]))
            stream.seek(0)
            variables = loadmat(stream, squeeze_me=True)
        except (MatReadError, TypeError, IndexError) as error:  # SciPy's, for a damaged file
            raise ValueError(error) from None
    arrays = {}
    for name, value in variables.items():
        array = value.toarray() if issparse(value) else value
        if name.startswith("_") or np.ndim(array) == 0:  # SciPy's own entries, and scalars
            continue
        is_cell_array = array.dtype == object
        arrays[name] = array.astype(str) if is_cell_array else array
    return arrays


def _load_pt(path: str, limits: Limits) -> Arrays:
    """PyTorch's restricted loader builds tensors and plain containers, and runs nothing."""
    import torch  # imported late, so that planning needs it only for such a file

    cure = 'save a dictionary of tensors, as in torch.save({"x": x, "y": y}, path)'
    try:
        with open_bytes(path) as stream:
            loaded = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not loaded; {cure}") from None
    except RuntimeError as error:  # PyTorch's, for a damaged file
        raise ValueError(error) from None

    values = loaded if isinstance(loaded, dict) else {"x": loaded}
    arrays = {}
    for name, tensor in values.items():
        if not torch.is_tensor(tensor) or tensor.ndim == 0:
            continue
        limits.check_values(len(tensor), math.prod(tensor.shape[1:]))
        if tensor.dtype == torch.bfloat16:  # which NumPy lacks
            tensor = tensor.float()
        arrays[str(name)] = tensor.detach().to_dense().numpy()
    if not arrays:
        raise InputError(f"{path} holds no tensor of rows; {cure}")
    return arrays
