"""The same pictures give the same bytes, in whatever file they come."""

import io
import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hbounds.core.errors import InputError

RNG = np.random.default_rng(0)
COLOUR, LABELS = RNG.integers(0, 256, (6, 3, 32, 32), np.uint8), np.array([0, 0, 1, 1, 2, 2])


def png(pixels):
    Image.fromarray(pixels.transpose(1, 2, 0)).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def rows(points):
    return sorted(zip(points.p.argmax(1).tolist(), map(bytes, points.stored), strict=True))


def folders(root):
    for index, (pixels, label) in enumerate(zip(COLOUR, LABELS, strict=True)):
        (root / "pictures" / f"class{label}").mkdir(parents=True, exist_ok=True)
        (root / "pictures" / f"class{label}" / f"{index}.png").write_bytes(png(pixels))
    (root / "pictures" / ".DS_Store").write_text("")
    return "pictures"


def parquet(root):
    column = [{"bytes": png(pixels), "path": None} for pixels in COLOUR]
    pd.DataFrame({"img": column, "label": LABELS}).to_parquet(root / "data.parquet")
    return "data.parquet"


def cifar(root):
    np.c_[LABELS.astype(np.uint8), COLOUR.reshape(6, -1)].tofile(root / "data_batch_1.bin")
    return "data_batch_1.bin"


@pytest.mark.parametrize("write", [folders, parquet, cifar])
def test_images_are_stored_as_their_bytes_from_every_format(tmp_path, load, write):
    name = write(tmp_path)
    data = load(path=name, test_path=name, **({"label": "label"} if write is parquet else {}))
    assert rows(data.test) == sorted(zip(LABELS.tolist(), map(bytes, COLOUR), strict=True))
    assert data.description.image[:3] == (3, 32, 32) and data.test.x.max() == 1


def test_images_of_several_sizes_need_an_image_size(tmp_path, load):
    name = folders(tmp_path)
    (tmp_path / name / "class0/wide.png").write_bytes(png(np.full((3, 20, 50), 77, np.uint8)))
    with pytest.raises(InputError, match="image_size"):
        load(path=name, test_path=name)
    data = load(path=name, test_path=name, image_size=8)
    assert data.description.image[:3] == (3, 8, 8) and (0, bytes([77] * 192)) in rows(data.test)


def test_a_damaged_image_is_refused_by_name(tmp_path, load):
    (tmp_path / folders(tmp_path) / "class1/2.png").write_bytes(png(COLOUR[2])[:200])
    with pytest.raises(InputError, match=r"2\.png"):
        load(path="pictures")


@pytest.mark.parametrize("form", ["csv", "int64"])
def test_mnist_as_a_table_or_as_integers_equals_its_idx_file(tmp_path, load, form):
    pixels = np.pad(RNG.integers(0, 256, (6, 20, 20), np.uint8), ((0, 0), (4, 4), (4, 4)))
    (tmp_path / "x-idx3").write_bytes(struct.pack(">4i", 2051, 6, 28, 28) + bytes(pixels))
    (tmp_path / "y-idx1").write_bytes(struct.pack(">2i", 2049, 6) + bytes(LABELS.tolist()))
    expected = load(
        path="x-idx3", labels_path="y-idx1", test_path="x-idx3", test_labels_path="y-idx1"
    )
    np.savetxt(tmp_path / "d.csv", np.c_[LABELS, pixels.reshape(6, -1)], "%d", ",")
    np.savez(tmp_path / "d.npz", x=pixels.reshape(6, -1).astype(np.int64), y=LABELS)
    name, keys = ("d.csv", {"label": 0}) if form == "csv" else ("d.npz", {})
    np.testing.assert_array_equal(load(path=name, test_path=name, **keys).test.x, expected.test.x)
    assert expected.test.x.shape[1] == 784
