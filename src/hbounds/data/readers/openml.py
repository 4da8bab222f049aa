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
from sklearn import datasets

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.spec import DatasetSpec

_ALIASES = {"mnist": "mnist_784", "cifar-10": "CIFAR_10", "cifar10": "CIFAR_10"}
TIMEOUT = 30.0  # seconds of silence
_IMAGES = ("mnist_784", "fashion-mnist", "kuzushiji-mnist", "cifar_10", "cifar-100", "svhn")


def download(spec: DatasetSpec, limits: Limits, downloads: Path) -> Table:
    """The dataset with OpenML's target as its last column. A number is a dataset's id."""
    name = str(spec.openml)
    name = _ALIASES.get(name.lower(), name)
    which = {"data_id": int(name)} if name.isdigit() else {"name": name, "version": spec.version}
    origin = f"OpenML's {name}"
    bunch = _fetched(which, downloads, origin)
    limits.check_values(*bunch.data.shape)
    if spec.label is None and len(bunch.target_names) != 1:
        raise InputError(f"{origin} has no single target; name a column as `label`")
    frame = bunch.frame
    if issparse(bunch.data):
        frame = pd.DataFrame(bunch.data.toarray(), columns=bunch.feature_names)
        for column, values in (bunch.get("categories") or {}).items():
            if column in frame:  # a sparse file holds each category's place in this list
                codes = frame[column].fillna(-1).astype(int)
                frame[column] = pd.Categorical.from_codes(codes, values)
        for place, column in enumerate(bunch.target_names):
            frame[column] = bunch.target.reshape(len(frame), -1)[:, place]
    table = from_frame(frame[[*bunch.feature_names, *bunch.target_names]], origin)
    return replace(table, white=255.0 if bunch.details["name"].lower() in _IMAGES else None)


def _fetched(which: dict[str, Any], downloads: Path, origin: str) -> Any:
    before = socket.getdefaulttimeout()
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
        socket.setdefaulttimeout(before)
    raise OSError(f"cannot download {origin}: {cause}")
