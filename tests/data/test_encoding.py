import io
import json

import numpy as np
import pandas as pd
import pytest

from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.new_rows.batches import encode
from hbounds.data.new_rows.given import as_table
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec


def encoded(encoder, rows, remarks=None):
    batches = encode(encoder, [as_table(rows, DatasetSpec(), encoder.source)], remarks or Remarks())
    return np.vstack([np.empty((0, len(encoder.offset))), *batches])


def stored(encoder):
    return Encoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))


@pytest.fixture
def prepared(tmp_path, load, animals):
    animals.insert(0, "id", range(60))
    animals.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    data = load(path="a.csv", test_path="a.csv", drop="id", norm=2.0)
    return stored(data.encoder), data.test.x


SHAPES = {
    "frame": lambda frame: frame,
    "reordered": lambda frame: frame[["site", "mass", "length"]],
    "an index": lambda frame: frame.set_index("mass"),
    "records": lambda frame: frame.to_records(index=False),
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
    encoder, x = prepared
    assert np.array_equal(encoded(encoder, SHAPES[shape](animals)), x)


def test_a_single_row_and_an_empty_input_are_encoded(prepared, animals):
    encoder, x = prepared
    for row in (animals.iloc[7], animals.iloc[7].to_dict(), animals.iloc[7].tolist()):
        assert np.array_equal(encoded(encoder, row), x[7:8])
    assert encoded(encoder, []).shape == (0, 5)


def test_missing_numbers_take_the_median_and_unseen_categories_are_zeros(load_text):
    encoder = load_text("a,site,y\n1,n,cat\n2,s,dog\n9,,cat\n").encoder
    rows = pd.DataFrame({"a": [None, "?", 4.5], "site": ["east", None, " s "]})
    before = rows.copy()
    assert encoded(encoder, rows).tolist() == [[2, 0, 0, 0], [2, 1, 0, 0], [4.5, 0, 0, 1]]
    assert rows.equals(before)


def test_images_are_flattened(load):
    encoder = load(source="digits").encoder
    assert encoded(encoder, np.full((2, 8, 8), 4)).tolist() == [[0.25] * 64] * 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"length": 1, "site": "west"}], "lack the column 'mass'"),
        ("rows.csv", "is a path"),
        ([[1, 2]], "a row has 2 values; give 3"),
        ([[1, 2, "west"], [1]], "differ in length"),
        ([[1, "heavy", "west"]], "row 0: column 'mass' is mostly numbers, but 'heavy'"),
        ([[np.inf, 2, "west"]], "column 'length' is mostly numbers, but 'inf' is not"),
        ([[1, 2, "WEST", 7, 8]], "column 4 would be the label, but it holds 8"),
        ([[1, 2, "east"], [1, 2, "up"]], "'site' holds 'east', 'up', and none of the training"),
    ],
)
def test_wrong_rows_are_refused(prepared, rows, message):
    with pytest.raises(InputError, match=message):
        encoded(prepared[0], rows)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (
            ["1.0", "2.0", "3.0"],
            [["1", "2", "3"], [1, 2, 3], [1.0, 2.0, 3.0], ["1.00", "2e0", "+3"]],
        ),
        (["007", "012", "045"], [[7, 12, 45], ["7", "12.0", " 045"]]),
        (["False", "True"], [[False, True], [0, 1], ["0", "1.0"], ["FALSE", "true"]]),
        (["0", "1"], [[False, True], ["false", "TRUE"]]),
        (["None", "mild", "severe"], [[None, "Mild", "SEVERE"], [np.nan, "mild", "severe"]]),
        (["1", "2", "more"], [[1, 2.0, "More"], ["01", "2.0", "more"]]),
        (["9007199254740992", "9007199254740993"], [[2**53, 2**53 + 1]]),
        (["250.1", "250.10", "7"], [["250.1", "250.10", 7]]),
        (["Oslo", "oslo", "rome"], [["Oslo", "oslo", "ROME"]]),
    ],
)
def test_a_category_is_the_same_however_it_is_spelt(load_text, trained, given):
    text = "code,y\n" + "".join(f"{code},{'ab'[k % 2]}\n" for k, code in enumerate(trained))
    data = load_text(text, categorical="code")
    assert data.test.x.tolist() == np.eye(len(trained)).tolist()
    frames = [pd.DataFrame({"code": codes}) for codes in given]
    for rows in (*frames, pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)):
        assert encoded(stored(data.encoder), rows).tolist() == data.test.x.tolist()


def test_spellings_of_one_whole_number_and_of_no_value_are_one_category(load_text):
    text = "code,y\n1,a\n1.0,b\nNone,a\nNA,b\n2,a\n"
    assert load_text(text, categorical="code").encoder.features[0].categories == ("", 1, 2)
    kept = load_text(text, categorical="code", keep="None").encoder.features[0].categories
    assert kept == ("", "1", "2", "None")


def test_a_number_that_two_codes_equal_is_refused(load_text):
    encoder = load_text("code,y\n250.1,a\n250.10,b\n", categorical="code").encoder
    with pytest.raises(InputError, match="several of its codes equal; give the column as text"):
        encoded(encoder, pd.DataFrame({"code": [250.1]}))


def test_categories_with_a_decimal_comma_match_pythons_numbers(load_text):
    encoder = load_text("dose;x;y\n1,125;0,5;a\n2,5;1,5;b\n", categorical="dose").encoder
    assert encoded(encoder, [[1.125, 1.125], ["2,5", "1.125"]]).tolist() == [
        [1, 0, 1.125],
        [0, 1, 1125],
    ]


def test_unseen_categories_are_counted(prepared):
    encoded(prepared[0], [[1, 2, site] for site in ("east", "west", "east")], remarks := Remarks())
    assert "'site' has an unseen category in 2 rows, such as 'east'" in remarks.notes[0]


def test_a_test_file_that_spells_every_category_otherwise_is_refused(load_text):
    train = "sex,x,y\n" + "".join(f"{'fm'[k % 2]},{k / 7},{'ab'[k % 2]}\n" for k in range(20))
    assert load_text(train, train.replace("m,", "M,").replace("f,", "F,")).test.x[:, :2].sum() == 20
    with pytest.raises(InputError, match="column 'sex' holds female, male"):
        load_text(train, train.replace("m,", "male,").replace("f,", "female,"))


def test_unnamed_columns_that_fit_two_layouts_are_refused(load_text):
    encoder = load_text("id,a,b,y\n1,5,0,0\n2,6,3,1\n", drop="id").encoder
    assert encoded(encoder, [[9, 5, 3], [8, 6, 4]]).tolist() == [[5, 3], [6, 4]]
    with pytest.raises(InputError, match=r"may be \(a, b, y\) or \(id, a, b\)"):
        encoded(encoder, [[5, 3, 1], [6, 4, 0]])


@pytest.mark.parametrize(
    ("trained", "given", "accepted"),
    [
        (lambda x: x, lambda x: x.astype(float), True),
        (lambda x: x, lambda x: x // 40, True),
        (lambda x: x, lambda x: x - 8.5, True),
        (lambda x: x, lambda x: x / 255, False),
        (lambda x: x, lambda x: x > 128, False),
        (lambda x: x, lambda x: (x / 255 - 0.13) / 0.31, False),
        (lambda x: x / 255, lambda x: x / 255 + 0.03, True),
        (lambda x: x / 255, lambda x: x, False),
        (lambda x: x / 255, lambda x: x / 127.5 - 1, False),
        (lambda x: x / 127.5 - 1, lambda x: x, False),
    ],
)
def test_pixels_on_another_scale_are_refused(tmp_path, load, trained, given, accepted):
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 5), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x=trained(images), y=np.arange(20) % 2)
    encoder = stored(load(path="a.npz").encoder)
    if accepted:
        assert len(encoded(encoder, given(images))) == 20
    else:
        with pytest.raises(InputError, match="the pixels run from"):
            encoded(encoder, given(images))


def test_a_null_matches_the_category_na_but_an_empty_text_does_not(load_text):
    encoder = load_text("from,y\nNA,a\nSA,b\n", keep="NA").encoder
    rows = pd.DataFrame({"from": [np.nan, "NA", "", "?"]})
    assert encoded(encoder, rows).tolist() == [[1, 0], [1, 0], [0, 0], [0, 0]]
    encoded(load_text("from,y\nNA,a\n,b\nSA,a\n", keep="NA").encoder, rows, remarks := Remarks())
    assert "keep_default_na=False" in remarks.warnings[0]


def test_a_category_matches_in_the_other_decimal_mark(load_text):
    encoder = load_text("dose;x;y\n1,5;0,5;a\n2,5;1,5;b\n", categorical="dose").encoder
    assert encoded(encoder, [["2.5", 1], ["1.5", 1]]).tolist() == [[0, 1, 1], [1, 0, 1]]
