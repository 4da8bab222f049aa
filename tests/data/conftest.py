import math

import numpy as np
import pandas as pd
import pytest

from hbounds.data.limits import Limits
from hbounds.data.prepare import prepare, read
from hbounds.data.spec import read_dataset


@pytest.fixture
def load(tmp_path):
    """Prepares the dataset with these config keys, whose paths start from `tmp_path`."""

    def load(norm=math.inf, limits=None, **keys):
        spec, _ = read_dataset(keys, "datasets.mine", tmp_path)
        limits = limits or Limits()
        return prepare(spec, norm, limits, read(spec, limits, tmp_path / "downloads"))

    return load


@pytest.fixture
def load_text(tmp_path, load):
    """Prepares a text file, which is also the test part unless `test` is given."""

    def load_text(text, test=None, **keys):
        for name, content in (("train.csv", text), ("test.csv", test or text)):
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name).write_bytes(data)
        usual = {"scale": "none", "duplicates": "independent"}
        return load(path="train.csv", test_path="test.csv", **usual | keys)

    return load_text


@pytest.fixture
def animals():
    """Sixty rows with a gap, a categorical column and text labels."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "length": rng.normal(5, 3, 60),
            "mass": rng.integers(500, 9000, 60),
            "site": rng.choice(["north", "south", "west"], 60),
            "species": rng.choice(["cat", "dog", "fox"], 60),
        }
    ).round(6)
    frame.loc[3, "length"] = np.nan
    return frame
