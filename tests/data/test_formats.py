import gzip
import pickle
import struct
import zipfile
from pathlib import Path
from urllib.error import URLError

import arff
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import dump_svmlight_file
from sklearn.utils import Bunch

from hbounds.core.errors import InputError

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_arff(frame, path):
    kinds = [
        (name, "REAL" if column.dtype.kind in "if" else sorted(column.unique()))
        for name, column in frame.items()
    ]
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    path.write_text(arff.dumps({"relation": "r", "attributes": kinds, "data": rows}))


def write_zipped_folder(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.mkdir("data")
        archive.writestr("data/a.parquet", frame.to_parquet())
        archive.writestr("__MACOSX/data/._a.parquet", "resource fork")


TABLE_WRITERS = {
    "a.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.data": lambda frame, path: frame.to_string(path, index=False),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.feather": lambda frame, path: frame.to_feather(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "from a mac.zip": write_zipped_folder,
    "a.arff": write_arff,
    "a.npz": lambda frame, path: np.savez(path, **{k: v.tolist() for k, v in frame.items()}),
}
ARRAY_WRITERS = {
    "named.npz": lambda x, y, path: np.savez(path, X=x, y=y),
    "unnamed.npz": lambda x, y, path: np.savez_compressed(path, x, y),
    "a.npy": lambda x, y, path: np.save(path, np.column_stack([x, y])),
    "a.pt": lambda x, y, path: torch.save({"x": torch.tensor(x), "y": torch.tensor(y)}, path),
    "a.svm": lambda x, y, path: dump_svmlight_file(x, y, str(path), zero_based=False),
}


def assert_same(first, second):
    for part, other in ((first.train, second.train), (first.test, second.test)):
        assert np.array_equal(part.x, other.x) and np.array_equal(part.p, other.p)
    assert np.array_equal(first.radii, second.radii)
    assert first.description.classes == second.description.classes


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_a_table_gives_the_same_data_in_every_format(tmp_path, load, animals, name):
    animals.to_csv(tmp_path / "a.csv", index=False)
    TABLE_WRITERS[name](animals, tmp_path / name)
    data, reference = load(path=name, label="species"), load(path="a.csv")
    assert_same(data, reference)
    assert data.encoder.features == reference.encoder.features


@pytest.mark.parametrize("name", ARRAY_WRITERS)
def test_an_array_gives_the_same_data_in_every_format(tmp_path, load, animals, name):
    x, y = animals[["length", "mass"]].fillna(0).to_numpy(), np.arange(60) % 3 + 1
    np.savetxt(tmp_path / "a.csv", np.column_stack([x, y]), delimiter=",")
    ARRAY_WRITERS[name](x, y, tmp_path / name)
    assert_same(load(path=name), load(path="a.csv"))


def test_a_key_that_the_first_json_line_lacks_does_not_become_the_label(load_text):
    lines = '{"a": 1, "kind": "cat"}\n{"a": 2, "b": 5, "kind": "dog"}\n{"b": 7, "kind": "cat"}\n'
    data = load_text(lines)
    assert data.description.classes == ("cat", "dog")
    assert data.test.x.tolist() == [[1, 6], [2, 5], [1.5, 7]]


def test_a_libsvm_test_file_may_have_fewer_features(load_text):
    data = load_text("+1 1:0.5 3:2\n-1 2:1\n", "-1 2:4\n")
    assert data.test.x.tolist() == [[0, 4, 0]] and data.test.p.tolist() == [[1, 0]]


def test_arff_integers_keep_their_fractions_and_a_bad_row_is_refused_by_line(load_text):
    header = "@relation r\n@attribute a integer\n@attribute y {p,q}\n@data\n"
    assert load_text(header + "1.5,p\n2,q\n").test.x.tolist() == [[1.5], [2]]
    with pytest.raises(InputError, match="line 5"):
        load_text(header + "1,p,5%\n")


def test_the_largest_sheet_is_read_unless_one_is_named(tmp_path, load, animals):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        animals[:20].to_excel(book, sheet_name="pilot", index=False)
        animals.to_excel(book, sheet_name="all", index=False)
    data = load(path="a.xlsx")
    assert sum(data.description.counts) == 60 and "read 'all'" in data.description.warnings[0]
    assert sum(load(path="a.xlsx", sheet="pilot").description.counts) == 20


def test_images_give_the_same_data_as_idx_and_as_npz(tmp_path, load):
    images = np.random.default_rng(0).integers(0, 200, (6, 2, 3), dtype=np.uint8)
    labels = np.uint8([0, 1, 2, 2, 1, 0])
    (tmp_path / "x").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 6, 2, 3) + images.data))
    (tmp_path / "y").write_bytes(struct.pack(">2I", 0x801, 6) + labels.data)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    data = load(path="x", labels_path="y", test_path="x", test_labels_path="y")
    assert np.array_equal(data.test.x, images.reshape(6, 6) / 255)
    assert np.array_equal(data.test.p.argmax(axis=1), labels)
    assert_same(data, load(path="a.npz", duplicates="independent"))
    with pytest.raises(InputError, match="add `labels_path`"):
        load(path="x")


def test_a_label_array_may_hold_votes(tmp_path, load):
    np.savez(tmp_path / "a.npz", x=[[0.0], [1.0]], y=[[1, 3], [2, 2]])
    data = load(path="a.npz", test_path="a.npz")
    assert data.test.p.tolist() == [[0.25, 0.75], [0.5, 0.5]]
    assert data.description.classes == ("0", "1")


class Touching:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path, load, animals):
    np.savez(tmp_path / "a.npz", x=animals.to_numpy(), y=np.arange(60) % 2)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(animals))
    torch.save({"x": torch.zeros(60, 2), "y": Touching(tmp_path / "ran")}, tmp_path / "a.pt")
    messages = {"a.npz": "Python objects", "a.pkl": "is a pickle", "a.pt": "more than tensors"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            load(path=name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n\0", r"is HDF5.*python -c .*h5py.*a\.h5 \S*a\.npz"),
        ("a.mat", b"MATLAB 7.3 MAT-file", "is HDF5"),
        ("a.onnx", b"\x08\x09\x12\x07pytorch", r"is an ONNX model.*python -c .*a\.safetensors"),
        ("a.json", b'[{"a": 1, "y": 2}]', "save it as JSON Lines"),
        ("a.jsonl", b'{"a": 1, "y": 2}\n{"a": 1,\n', "line 2: it is not a JSON object"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_name(tmp_path, load, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(path=name)


def test_a_zip_of_several_tables_is_refused(tmp_path, load, animals):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, animals.to_csv())
    with pytest.raises(InputError, match="several files; unpack it"):
        load(path="a.zip")


@pytest.mark.parametrize(
    "name", ["a.tsv.gz", "a.xlsx", "a.parquet", "a.npz", "a.arff", "a.feather", "a.csv.zip"]
)
def test_a_truncated_file_is_refused(tmp_path, load, animals, name):
    TABLE_WRITERS[name](animals, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match=f"{name} cannot be read as"):
        load(path=name)


def test_an_openml_dataset_is_fetched_by_name_and_its_pixels_are_scaled(
    tmp_path, load, monkeypatch
):
    frame = pd.DataFrame({"pixel1": [51, 102] * 5, "class": pd.Categorical(["3", "7"] * 5)})
    calls = []

    def fetch(**arguments):
        calls.append(arguments)
        return Bunch(
            frame=frame,
            data=frame[["pixel1"]],
            feature_names=["pixel1"],
            target_names=["class"],
            details={"name": "mnist_784"},
        )

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    data = load(openml="MNIST")
    assert data.description.classes == ("3", "7")
    assert np.array_equal(data.train.x[:, 0], data.train.p @ [0.2, 0.4])
    assert (calls[0]["name"], calls[0]["version"]) == ("mnist_784", 1)
    assert calls[0]["data_home"] == tmp_path / "downloads"


@pytest.mark.parametrize(
    ("fault", "raised"), [(ValueError("no such set"), InputError), (URLError("offline"), OSError)]
)
def test_a_failed_download_says_why(load, monkeypatch, fault, raised):
    def fetch(**arguments):
        raise fault

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    with pytest.raises(raised, match=r"OpenML's letter.*openml\.org"):
        load(openml="letter")


@pytest.mark.parametrize(
    ("name", "label", "rows", "classes", "smallest_class"),
    [
        ("letter-recognition.data", 0, 20000, 26, 734),
        ("dna.scale", None, 2000, 3, 464),
        ("dna.scale.t", None, 1186, 3, 280),
        ("vehicle.arff", None, 846, 4, 199),
        ("soybean.arff", None, 683, 19, 8),
        ("penguins_raw.csv", "Species", 344, 3, 68),
        ("winequality-white.csv", None, 4898, 7, 5),
        ("glass.data", None, 214, 6, 9),
        ("ecoli.data", None, 336, 8, 2),
        ("dermatology.data", None, 366, 6, 20),
        ("wine.data", 0, 178, 3, 48),
        ("iris.data", None, 150, 3, 50),
        ("mnist_1000.npz", None, 1000, 10, 85),
    ],
)
def test_public_files_give_their_known_rows_and_classes(
    load, public, name, label, rows, classes, smallest_class
):
    found = load(path=str(public(name)), label=label).description
    assert found.train_rows + found.test_rows == rows
    assert (len(found.classes), min(found.counts)) == (classes, smallest_class)


@pytest.mark.skipif(not FASHION.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_fashion_mnist_has_its_known_size_and_mean(load):
    data = load(
        path=str(FASHION / "t10k-images-idx3-ubyte.gz"),
        labels_path=str(FASHION / "t10k-labels-idx1-ubyte.gz"),
    )
    assert data.train.x.shape == (7000, 784) and data.description.counts == (1000,) * 10
    assert data.train.x.mean() == pytest.approx(0.286, abs=0.005)  # the usual normalising constant
