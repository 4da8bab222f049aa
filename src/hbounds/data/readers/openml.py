"""Datasets from openml.org, through scikit-learn and its cache."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy.sparse import issparse
from sklearn import datasets

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table, from_frame
from hbounds.errors import InputError

_ALIASES = {"mnist": "mnist_784", "cifar-10": "CIFAR_10", "cifar10": "CIFAR_10"}
_IMAGES = ("mnist_784", "fashion-mnist", "kuzushiji-mnist", "cifar_10", "cifar-100", "svhn")


def download(spec: DatasetSpec, limits: Limits, downloads: Path) -> Table:
    """The dataset with OpenML's target as its last column. A number is a dataset's id."""
    name = str(spec.openml)
    name = _ALIASES.get(name.lower(), name)
    which = {"data_id": int(name)} if name.isdigit() else {"name": name, "version": spec.version}
    origin = f"OpenML's {name}"
    try:
        bunch = datasets.fetch_openml(**which, data_home=downloads, as_frame="auto")
    except ValueError as error:
        raise InputError(f"{origin}: {error}; check `openml` and `version` on openml.org") from None
    except OSError as error:
        raise OSError(
            f"cannot download {origin}: {error}; run once on a host that reaches openml.org"
        ) from None
    limits.check_values(*bunch.data.shape)
    frame = bunch.frame
    if issparse(bunch.data):
        frame = pd.DataFrame(bunch.data.toarray(), columns=bunch.feature_names)
        frame[bunch.target_names[0]] = bunch.target
    if spec.label is None and len(bunch.target_names) != 1:
        raise InputError(f"{origin} has no single target; name a column as `label`")
    table = from_frame(frame[[*bunch.feature_names, *bunch.target_names]], origin)
    return replace(table, white=255.0 if bunch.details["name"].lower() in _IMAGES else None)
