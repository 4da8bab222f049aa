"""The label does not leak through copies, groups, row indexes or the choice of its column."""

import numpy as np
import pandas as pd
import pytest

from hbounds.core.errors import InputError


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
def test_copies_of_a_row_stay_in_one_part_unless_declared_independent(saved, copies):
    frame = pd.concat([noise(60)] * copies)
    data = saved(frame)
    assert not shared(data) and len(np.unique(data.test.groups)) * copies == len(data.test) > 0
    assert shared(saved(frame, duplicates="independent"))


def test_rows_of_few_possible_values_fall_in_both_parts_unless_declared_copies(saved):
    frame = noise(400).assign(u=lambda f: f.u > 0, v=lambda f: f.v > 0, w=lambda f: f.w.round() > 0)
    assert len(shared(data := saved(frame))) == 8 and data.test.groups is None
    assert not shared(saved(frame, duplicates="copies"))


@pytest.mark.parametrize("keys", [{}, {"drop": ["plant"]}])
def test_a_group_is_never_split_and_its_column_is_not_a_feature(saved, keys):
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


def test_row_names_written_by_r_are_dropped(load_text):
    text = '"u" "kind"\n' + "".join(f'"{i + 1}" {i * i % 7}.5 "{"ab"[i > 4]}"\n' for i in range(10))
    assert load_text(text).description.features == 1


@pytest.mark.parametrize("name", ["labels", "fine_label", "target"])
def test_a_column_named_as_the_label_is_preferred_to_the_last(saved, name):
    frame = noise(60).rename(columns={"kind": name}).assign(is_valid=np.arange(60) % 2)
    assert saved(frame).description.classes == ("a", "b", "c")


@pytest.mark.parametrize("columns", [("label", "y"), ("label_name", "last"), ("class", "last")])
def test_a_file_with_two_likely_labels_is_refused(saved, columns):
    first, last = columns
    frame = noise(60).rename(columns={"kind": first}).assign(**{last: np.arange(60) % 2})
    with pytest.raises(InputError, match=f"the label may be any of {first}, {last};"):
        saved(frame)


def sorted_by_class(name, values, rows=200):
    return noise(rows).assign(kind=np.repeat([*"ab"], rows // 2), **{name: values})


RANDOM = np.random.default_rng(1)
STEPS, SPARSE = RANDOM.integers(2, 9, 200).cumsum(), np.sort(RANDOM.choice(10**6, 200, False))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", [0, *range(199)]),
        ("place", [0, *range(199)]),
        ("id", [np.nan, *range(199)]),
        ("place", [*range(50), *range(1050, 1200)]),
        ("OrderID", SPARSE),
        ("name", [f"p{k}" for k in [0, *range(199)]]),
    ],
)
def test_an_id_with_a_repeat_or_a_gap_is_dropped(saved, name, values):
    data = saved(sorted_by_class(name, values), label="kind")
    assert data.encoder.source.dropped == (name,) and name in data.description.warnings[0]


def test_an_id_is_dropped_although_whole_rows_were_copied(saved):
    frame = sorted_by_class("place", range(200))
    assert saved(pd.concat([frame, frame[:100]]), label="kind").description.features == 3


@pytest.mark.parametrize(
    ("name", "values", "shuffled"),
    [
        ("case_no", STEPS, True),
        ("t", STEPS, True),
        ("t", SPARSE, False),
        ("t", -SPARSE, False),
        ("t", np.repeat(SPARSE[:198], [2, 2] + [1] * 196), False),
        ("t", np.r_[0:500:10, 9000:10500:10], True),
        ("EmployeeNumber", SPARSE, True),
    ],
)
def test_whole_numbers_that_may_be_an_id_in_a_sorted_file_are_refused(
    saved, name, values, shuffled
):
    frame = sorted_by_class(name, values)
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    with pytest.raises(InputError, match=rf'`drop: \["{name}"\]`.*`keep_columns: \["{name}"\]`'):
        saved(frame, label="kind")
    assert saved(frame, label="kind", keep_columns=name).description.features == 4


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.uniform(0, 5000, 200).round(2),
        RANDOM.integers(18, 90, 200),
        RANDOM.integers(500, 3000, 200),
        RANDOM.normal(50_000, 9000, 200).round(),
        RANDOM.lognormal(11, 1, 200).round(),
    ],
)
def test_a_measurement_that_sorts_the_file_is_kept(saved, values):
    assert saved(sorted_by_class("t", np.sort(values)), label="kind").description.features == 4


def test_sorted_whole_numbers_that_do_not_tell_the_class_are_kept(saved):
    assert saved(noise(200).assign(t=STEPS), label="kind").description.features == 4


@pytest.mark.parametrize(
    "name", ["patient_id", "PatientID", "patient", "subject", "ID_patient", "record_no", "plant_id"]
)
@pytest.mark.parametrize("spelt", [int, "P{}".format])
def test_the_repeated_id_of_a_group_is_refused_until_a_key_says_what_it_is(saved, name, spelt):
    frame = sorted_by_class(name, [spelt(k // 5) for k in range(200)])
    with pytest.raises(InputError, match=rf'`group: "{name}"`.*`keep_columns: \["{name}"\]`'):
        saved(frame, label="kind")
    assert saved(frame, label="kind", group=name).description.features == 3
    assert saved(frame, label="kind", keep_columns=name).description.features > 3
    wards = saved(frame.assign(ward=np.arange(200) // 20), label="kind", group="ward")
    assert wards.description.features == 3


@pytest.mark.parametrize("spelling", ["{}.0", "0{}", " {} "])
def test_a_group_is_the_same_however_the_test_file_spells_it(tmp_path, saved, spelling):
    test = noise(30, seed=1).assign(u=[spelling.format(9 + k // 3) for k in range(30)])
    test.to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match="have rows of 9;"):
        saved(noise(30).assign(u=np.arange(30) // 3), group="u", test_path="test.csv")


def test_groups_that_are_codes_stay_apart(tmp_path, saved):
    noise(30, seed=1).assign(u=["1.10", "2"] * 15).to_csv(tmp_path / "test.csv", index=False)
    train = noise(30).assign(u=["1.1", "3"] * 15)
    assert len(saved(train, group="u", categorical="u", test_path="test.csv").train) == 30


def test_rows_that_the_test_file_repeats_leave_the_training_part(tmp_path, saved):
    frame = noise(90).assign(w=np.arange(90) % 4)
    frame[50:].astype({"w": float}).to_csv(tmp_path / "test.csv", index=False)
    keys = {"test_path": "test.csv", "categorical": "w"}
    data = saved(frame[:70], **keys)
    assert (len(data.train), len(data.test), shared(data)) == (50, 40, set())
    assert "took 20 rows out of training" in data.description.warnings[0]
    assert len(saved(frame[:70], duplicates="independent", **keys).train) == 70
    with pytest.raises(InputError, match="every training row has the features of a test row"):
        saved(frame[60:], **keys)


@pytest.mark.parametrize("values", [2, 6, 12])
def test_rows_that_the_test_file_repeats_by_chance_stay_in_training(tmp_path, saved, values):
    frame = noise(400)
    frame[[*"uvw"]] = np.random.default_rng(0).integers(0, values, (400, 3))
    frame[300:].to_csv(tmp_path / "test.csv", index=False)
    assert len(saved(frame[:300], test_path="test.csv").train) == 300
