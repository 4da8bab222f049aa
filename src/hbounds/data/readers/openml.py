"""Datasets from openml.org, through scikit-learn and its cache."""

import socket
import warnings
from dataclasses import replace
from gzip import BadGzipFile
from http.client import HTTPException
from json import JSONDecodeError
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError

import pandas as pd
from scipy.sparse import issparse

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.spec import DatasetSpec

TIMEOUT = 30.0  # seconds of silence, after which a download fails
_ALIASES = {"mnist": "mnist_784", "cifar-10": "CIFAR_10", "cifar10": "CIFAR_10"}
# OpenML does not say which datasets are images. These hold bytes, in which white is 255.
_IMAGE_DATASETS = ("mnist_784", "fashion-mnist", "kuzushiji-mnist", "cifar_10", "cifar-100", "svhn")


def download(spec: DatasetSpec, limits: Limits, downloads: Path) -> Table:
    """The dataset with OpenML's target as its last column. A number is a dataset's id."""
    name = str(spec.openml)
    name = _ALIASES.get(name.lower(), name)
    which = {"data_id": int(name)} if name.isdigit() else {"name": name, "version": spec.version}
    origin = f"OpenML's {name}"
    bunch = _fetch(which, downloads, origin)
    limits.check_values(*bunch.data.shape)
    if spec.label is None and len(bunch.target_names) != 1:
        raise InputError(f"{origin} has no single target; name a column as `label`")

    frame = _dense_frame(bunch) if issparse(bunch.data) else bunch.frame
    table = from_frame(frame[[*bunch.feature_names, *bunch.target_names]], origin)
    if bunch.details["name"].lower() in _IMAGE_DATASETS:
        return replace(table, white=255.0)
    return table


def _dense_frame(bunch: Any) -> pd.DataFrame:
    """A sparse dataset's frame. Such a dataset holds each category as its index in a list."""
    frame = pd.DataFrame(bunch.data.toarray(), columns=bunch.feature_names)
    for column, categories in (bunch.get("categories") or {}).items():
        if column in frame:
            codes = frame[column].fillna(-1).astype(int)
            frame[column] = pd.Categorical.from_codes(codes, categories)
    for index, column in enumerate(bunch.target_names):
        frame[column] = bunch.target.reshape(len(frame), -1)[:, index]
    return frame


def _fetch(which: dict[str, Any], downloads: Path, origin: str) -> Any:
    """scikit-learn's result. A wrong name is an InputError, and a failed download an OSError."""
    from sklearn import datasets  # which is slow to import

    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # scikit-learn has no argument for it
    try:
        with warnings.catch_warnings(action="ignore"):
            return datasets.fetch_openml(**which, data_home=downloads, as_frame="auto", n_retries=1)
    except HTTPError as error:
        cause = f"openml.org answered {error.code} {error.reason}; try again later"
    except (URLError, TimeoutError, ConnectionError, HTTPException) as error:
        cause = f"{error}; run once on a host that reaches openml.org"
    except (JSONDecodeError, UnicodeError, EOFError, BadGzipFile, LookupError) as error:
        cause = f"the answer is not what openml.org sends ({error!r}); look for a proxy"
    except ValueError as error:
        if "checksum" not in str(error):
            cause = str(error).rstrip(".")
            raise InputError(f"{origin}: {cause}; check `openml` on openml.org") from None
        cause = "the file from openml.org fails its checksum; try again"
    finally:
        socket.setdefaulttimeout(previous_timeout)
    raise OSError(f"cannot download {origin}: {cause}")
