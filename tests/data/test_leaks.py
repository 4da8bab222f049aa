"""Nothing that tells the label by the back door: copies, groups, row indexes, the wrong column."""

import numpy as np
import pandas as pd
import pytest

from hbounds.errors import InputError


@pytest.fixture
def saved(tmp_path, load):
    def saved(frame, index=False, **keys):
        frame.to_csv(tmp_path / "d.csv", index=index)
        return load(path="d.csv", **keys)

    return saved


def noise(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=[*"uvw"])
    return frame.assign(kind=rng.choice([*"abc"], rows))


def shared(data):
    return {row.tobytes() for row in data.train.x} & {row.tobytes() for row in data.test.x}


@pytest.mark.parametrize("copies", [2, 5])
def test_copies_of_a_row_stay_together_unless_a_key_frees_them(saved, copies):
    frame = pd.concat([noise(60)] * copies)
    data = saved(frame)
    assert not shared(data) and len(np.unique(data.test.groups)) * copies == len(data.test) > 0
    assert shared(saved(frame, duplicates="independent"))


def test_a_few_categories_fall_on_both_sides_unless_a_key_binds_them(saved):
    frame = noise(400).assign(u=lambda f: f.u > 0, v=lambda f: f.v > 0, w=lambda f: f.w.round() > 0)
    assert len(shared(data := saved(frame))) == 8 and data.test.groups is None
    assert not shared(saved(frame, duplicates="copies"))


@pytest.mark.parametrize("keys", [{}, {"drop": ["plant"]}])
def test_a_group_is_never_split_and_is_no_feature(saved, keys):
    frame = noise(120).assign(u=np.arange(120) // 6 + np.arange(120) % 6 / 10)
    frame.insert(0, "plant", np.arange(120) // 6)
    data = saved(frame, group="plant", scale="none", **keys)
    train, test = (set(part.x[:, 0].astype(int)) for part in (data.train, data.test))
    assert data.description.features == 3 and not train & test and len(train | test) == 20


def test_a_group_in_both_given_parts_is_refused(saved):
    with pytest.raises(InputError, match="group"):
        saved(noise(30).assign(u=np.arange(30) // 3), group="u", test_path="d.csv")


@pytest.mark.parametrize(("name", "start"), [(None, 0), ("row", 1), ("Unnamed: 0", 0)])
def test_a_saved_index_is_dropped_unless_a_key_keeps_it(saved, name, start):
    frame = noise(40).sort_values("kind").set_axis(pd.RangeIndex(start, start + 40, name=name))
    assert saved(frame, index=True).description.features == 3
    assert saved(frame, index=True, keep_columns=[0]).description.features == 4


def test_r_s_row_names_are_dropped(load_text):
    text = '"u" "kind"\n' + "".join(f'"{i + 1}" {i * i % 7}.5 "{"ab"[i > 4]}"\n' for i in range(10))
    assert load_text(text).description.features == 1


@pytest.mark.parametrize("name", ["labels", "fine_label", "target"])
def test_the_last_column_is_not_learned_beside_one_named_as_the_label(saved, name):
    frame = noise(60).rename(columns={"kind": name}).assign(is_valid=np.arange(60) % 2)
    try:
        assert saved(frame).description.classes == ("a", "b", "c")
    except InputError as error:
        assert f"label: {name}" in str(error).replace('"', "").replace("'", "")
