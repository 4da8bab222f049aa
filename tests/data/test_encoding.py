import json

import numpy as np
import pandas as pd
import pytest

from hbounds.data.preparation.encoding import encode
from hbounds.errors import InputError


@pytest.fixture
def prepared(tmp_path, load, animals):
    animals.insert(0, "id", range(60))
    animals.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    data = load(path="a.csv", test_path="a.csv", drop="id", norm=2.0)
    return json.loads(json.dumps(data.encoding, allow_nan=False)), data.test.x


SHAPES = {
    "frame": lambda frame: frame,
    "reordered": lambda frame: frame[["site", "mass", "length"]],
    "dicts": lambda frame: frame.to_dict("records"),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "whole rows": lambda frame: frame.to_numpy(),
    "without the label": lambda frame: frame.iloc[:, :-1].to_numpy().tolist(),
    "features alone": lambda frame: frame.iloc[:, 1:-1].to_numpy().tolist(),
    "unnamed frame": lambda frame: pd.DataFrame(frame.to_numpy()),
    "text": lambda frame: frame.map(lambda cell: str(cell).replace(".", ",")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_raw_rows_give_the_features_that_were_evaluated(prepared, animals, shape):
    encoding, x = prepared
    assert np.array_equal(encode(encoding, SHAPES[shape](animals)), x)


def test_one_row_and_no_row(prepared, animals):
    encoding, x = prepared
    for row in (animals.iloc[7], animals.iloc[7].to_dict(), animals.iloc[7].tolist()):
        assert np.array_equal(encode(encoding, row), x[7:8])
    assert encode(encoding, []).shape == (0, 5)


def test_gaps_and_new_categories(load_text):
    encoding = load_text("a,site,y\n1,n,cat\n2,s,dog\n9,,cat\n").encoding
    rows = pd.DataFrame({"a": [None, "?", 4.5], "site": ["east", None, " s "]})
    before = rows.copy()
    assert encode(encoding, rows).tolist() == [[2, 0, 0, 0], [2, 1, 0, 0], [4.5, 0, 0, 1]]
    assert rows.equals(before)


def test_images_are_flattened(load):
    encoding = load(source="digits").encoding
    assert encode(encoding, np.full((2, 8, 8), 4)).tolist() == [[0.25] * 64] * 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"length": 1, "site": "west"}], "lack the column 'mass'"),
        ([[1, 2]], "a row has 2 values; give 3"),
        ([[1, 2, "west"], [1]], "differ in length"),
        ([[1, "heavy", "west"]], "'mass' is numeric, but row 0 holds 'heavy'"),
        ([[np.inf, 2, "west"]], "'length' holds an infinite value"),
    ],
)
def test_wrong_rows_are_refused(prepared, rows, message):
    with pytest.raises(InputError, match=message):
        encode(prepared[0], rows)
