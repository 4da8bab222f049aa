import hashlib
import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from hbounds.core.errors import InputError
from hbounds.data.spec import DatasetSpec, read_dataset


def tupled(value):
    return tuple(map(tupled, value)) if isinstance(value, list) else value


def test_a_spec_survives_json(tmp_path):
    (tmp_path / "a.csv").touch()
    keys = {"path": "a.csv", "budget": {"mass": "1/4", 0: 2}, "clip": [0, 1], "drop": "id"}
    spec, sizes = read_dataset(keys, "d", tmp_path)
    stored = json.loads(json.dumps(asdict(spec)))
    assert {spec} == {DatasetSpec(**{key: tupled(value) for key, value in stored.items()})}
    assert (spec.path, sizes) == (str(tmp_path / "a.csv"), (None,))
    assert dict(spec.budget) == {"mass": 0.25, 0: 2}


def test_identity_holds_bytes_and_settings_off_their_default(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"1,2")
    spec, _ = read_dataset({"path": "a.csv", "label": 0, "test_size": 0.3}, "d", tmp_path)
    assert spec.identity() == {"path": hashlib.sha256(b"1,2").hexdigest(), "label": 0}
    download, _ = read_dataset({"openml": "letter"}, "d", tmp_path)
    assert download.identity() == {"openml": "letter", "version": 1}
    assert download.needs_download and not spec.needs_download


@pytest.mark.parametrize("name", ["path", "test_path", "labels_path", "test_labels_path"])
def test_each_file_enters_the_identity_by_its_bytes(tmp_path, name):
    files = {key: key for key in ("path", "test_path", "labels_path", "test_labels_path")}
    for file in files:
        (tmp_path / file).write_text("before")
    spec, _ = read_dataset(files, "d", tmp_path)
    before = spec.identity()
    (tmp_path / name).write_text("after")
    assert spec.identity() != before


def test_a_generators_identity_does_not_depend_on_its_train_sizes(tmp_path):
    small, large = (
        read_dataset({"source": "rings", "train_size": [10, most]}, "d", tmp_path)[0]
        for most in (100, 9000)
    )
    assert small.identity() == large.identity()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "d: give exactly one of"),
        ({"source": "digit"}, "d.source: .*did you mean 'digits'"),
        ({"source": "iris", "trainsize": 5}, "did you mean 'train_size'"),
        ({"source": "iris", "dim": 5}, "`dim` has no effect on a bundled set"),
        ({"source": "iris", "train_size": [5, 0]}, r"d.train_size\[1\]"),
        ({"source": "iris", "clip": [1, 0]}, "d.clip: .* is not a range"),
        ({"source": "iris", "budget": {"a": -1}}, "d.budget.a: -1 is out of range"),
        ({"source": "witness"}, "needs a `name`"),
        ({"path": "absent.csv"}, "d.path: .*absent.csv does not exist"),
        ({"path": "a", "label": 0, "counts": [1, 2]}, "exclude each other"),
        ({"path": "a", "labels_path": "b", "test_path": "c"}, "test_labels_path"),
        ({"path": "a", "encoding": "rot13"}, "not an encoding"),
    ],
)
def test_a_bad_entry_gets_its_key_and_cause(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        read_dataset(keys, "d", tmp_path)


def test_the_spec_imports_nothing_heavy():
    code = "import sys, hbounds.data.spec, hbounds.data.limits; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "sklearn"} & set(loaded)
