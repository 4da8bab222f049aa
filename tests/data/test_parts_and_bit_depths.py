"""Files whose held-out part, bit depth or class names are easily lost."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.io import savemat

from hbounds.core.errors import InputError


def write_images(folder, names, dtype=np.uint8, top=255, suffix="png"):
    rng = np.random.default_rng(0)
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(4):
            pixels = (top * rng.random((4, 4))).astype(dtype)
            Image.fromarray(pixels).save(folder / name / f"{index}.{suffix}")


@pytest.mark.parametrize(("dtype", "top"), [(np.float32, 1), (np.uint16, 200), (np.uint16, 60_000)])
def test_float_and_16_bit_images_keep_their_values(tmp_path, load, dtype, top):
    write_images(tmp_path / "d", "ab", dtype, top, "tiff")
    files = [np.asarray(Image.open(file)).ravel() for file in tmp_path.glob("d/*/*")]
    data = load(path="d", scale="none")
    assert sorted(map(list, [*data.train.x, *data.test.x])) == sorted(map(list, files))
    assert 0.5 < load(path="d").train.x.max() <= 1


def test_folders_named_for_training_and_testing_are_parts_and_not_classes(tmp_path, load):
    write_images(tmp_path / "d", [f"{part}/{k}" for part in ("training", "testing") for k in "abc"])
    found = load(path="d").description
    assert (found.classes, found.train_rows, found.test_rows) == (("a", "b", "c"), 12, 12)


def test_two_levels_of_folders_need_a_key(tmp_path, load):
    write_images(tmp_path / "d", [f"{domain}/{k}" for domain in ("art", "photo") for k in "abc"])
    with pytest.raises(InputError, match="label: inner"):
        load(path="d")
    assert load(path="d", label="inner").description.classes == ("a", "b", "c")


@pytest.mark.parametrize(("file", "mark"), [("d.npz", "_test"), ("d.mat", "_val")])
def test_held_out_arrays_are_the_test_part(tmp_path, load, file, mark):
    x, y = np.random.default_rng(0).random((24, 3)), np.arange(24) % 2
    arrays = {"x": x[:16], "y": y[:16], f"x{mark}": x[16:], f"y{mark}": y[16:]}
    np.savez(tmp_path / "d.npz", **arrays)
    savemat(tmp_path / "d.mat", arrays)
    assert np.array_equal(load(path=file, scale="none").test.x, x[16:])


def test_a_hugging_face_file_gives_its_class_names_and_drops_unlabelled_rows(tmp_path, load):
    def encoded(value):
        Image.new("L", (3, 3), value).save(content := io.BytesIO(), "png")
        return {"bytes": content.getvalue(), "path": None}

    table = pa.table({"label": np.arange(24) % 4 - 1, "image": [*map(encoded, range(24))]})
    label = {"_type": "ClassLabel", "names": ["oak", "elm", "ash"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "d.parquet")
    for keys in ({}, {"label": 0}):
        found = load(path="d.parquet", **keys).description
        assert (found.classes, found.counts) == (("oak", "elm", "ash"), (6, 6, 6))


def test_a_stata_file_is_read_as_its_csv(tmp_path, load, animals):
    animals.to_stata(tmp_path / "d.dta", write_index=False)
    animals.to_csv(tmp_path / "d.csv", index=False)
    assert np.allclose(load(path="d.dta").test.x, load(path="d.csv").test.x)


def test_rows_without_votes_are_dropped_with_a_warning(load_text):
    votes = pd.DataFrame({"u": [0.5, 0.1, 0.7, 0.2], "a": [1, 0, 2, 0], "b": [1, 0, 0, 3]})
    data = load_text(votes.to_csv(index=False), counts=["a", "b"])
    assert data.test.p.tolist() == [[0.5, 0.5], [1, 0], [0, 1]]
    assert "without a label" in data.description.warnings[0]


def test_a_no_break_space_matches_a_space_in_a_category(load_text):
    train, test = (f"site,kind\nold{space}town,a\nport,b\n" for space in " \u00a0")
    data = load_text(train, test)
    assert data.test.x.sum(1).tolist() == [1, 1]
