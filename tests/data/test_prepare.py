import math

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from hbounds.core.errors import InputError
from hbounds.data.describe import describe
from hbounds.data.limits import Limits
from hbounds.data.preparation.relabel import TEACHER

SMALL = "a,b,site,y\n0,10,n,cat\n2,50,s,dog\n4,30,n,dog\n"


def test_digits_keep_their_pixel_range_and_their_labels(load):
    data, source = load(source="digits"), load_digits()
    x, p = np.vstack([data.train.x, data.test.x]), np.vstack([data.train.p, data.test.p])
    found = sorted(np.column_stack([16 * x, p.argmax(axis=1)]).tolist())
    assert found == sorted(np.column_stack([source.data, source.target]).tolist())
    assert np.abs(data.test.p.sum(axis=0) - 0.3 * np.bincount(source.target)).max() <= 1


def test_the_training_part_is_shuffled_by_the_seed(load):
    first, again, other = (load(source="iris", seed=seed).train for seed in (0, 0, 1))
    assert first[:15].p.sum(axis=0).min() > 0  # the source is sorted by class
    assert np.array_equal(first.x, again.x) and not np.array_equal(first.x, other.x)


def test_a_class_with_one_row_is_trained_on(tmp_path, load):
    (tmp_path / "a.csv").write_text("".join(f"{k / 7},{min(k, 3)}\n" for k in range(20)))
    data = load(path="a.csv", test_size=0.9)
    assert data.train.p.sum(axis=0)[:3].tolist() == [1, 1, 1]
    assert "the evaluation part has no row of class 0, 1, 2" in data.description.warnings


def test_eval_size_subsamples_the_test_part(load):
    whole, part = load(source="wine"), load(source="wine", eval_size=20)
    assert len(part.test) == 20 and np.array_equal(whole.train.x, part.train.x)
    assert set(map(tuple, part.test.x)) < set(map(tuple, whole.test.x))


@pytest.mark.parametrize(
    ("scale", "scaler"),
    [("unit", MinMaxScaler), ("standard", StandardScaler), ("quantile", RobustScaler)],
)
def test_scales_are_fitted_on_the_training_part(load, scale, scaler):
    raw, scaled = load(source="wine", scale="none"), load(source="wine", scale=scale)
    assert set(map(tuple, raw.test.x)) < set(map(tuple, load_wine().data))
    assert scaled.test.x == pytest.approx(scaler().fit(raw.train.x).transform(raw.test.x))


@pytest.mark.parametrize("norm", [1.0, 2.0, math.inf])
def test_the_training_part_fills_the_unit_ball(load, norm):
    x = load(source="wine", norm=norm).train.x
    assert np.linalg.norm(x, norm, axis=1).max() == pytest.approx(1)


def test_label_noise_spreads_over_the_other_labels(load):
    data = load(source="iris", label_noise=0.2)
    assert np.sort(data.train.p) == pytest.approx(np.tile([0.1, 0.1, 0.8], (len(data.train), 1)))


def test_the_teacher_is_a_ridge_logistic_model_whatever_the_scale(load):
    plain = load(source="wine")
    centre = plain.train.x.mean(axis=0)
    size = np.sqrt(((plain.train.x - centre) ** 2).sum(axis=1).mean())
    peer = LogisticRegression(C=1 / (TEACHER.penalty * len(plain.train)), tol=1e-9, max_iter=999)
    peer.fit((plain.train.x - centre) / size, plain.train.p.argmax(axis=1))
    expected = peer.predict_proba((plain.test.x - centre) / size)
    for keys in ({}, {"norm": 1.0}, {"scale": "none"}):
        data = load(source="wine", labels="teacher", **keys)
        assert data.test.p == pytest.approx(expected, abs=1e-4)
        assert data.description.synthetic == "semi-synthetic"


def test_the_teacher_of_digits_is_soft(load):
    assert 0.7 < load(source="digits", labels="teacher").test.p.max(axis=1).mean() < 0.9


def test_the_evaluation_rows_of_a_generator_do_not_depend_on_its_size(load):
    small, large = (load(source="rings", size=size, scale="none") for size in (50, 4000))
    assert (len(small.train), len(small.test)) == (50, 2000)
    assert np.array_equal(small.test.x, large.test.x)
    assert not set(large.train.x[:, 0]) & set(large.test.x[:, 0])


def test_a_witness_is_one_unscaled_point(load):
    data = load(source="witness", name="theorem_26", norm=2.0)
    for part in (data.train, data.test):
        assert part.x.tolist() == [[1.0]] and part.p.tolist() == [[1 / 2, 1 / 3, 1 / 6]]


def test_identical_evaluation_rows_share_their_mean_label(load_text):
    data = load_text("x,y\n0,a\n-0.0,b\n0,b\n1,a\n")
    assert data.test.p == pytest.approx(np.array([[1 / 3, 2 / 3]] * 3 + [[1, 0]]))


def test_categorical_columns_are_fixed_unless_listed(load_text):
    assert load_text(SMALL).radii.tolist() == [1, 1, 0, 0]
    assert load_text(SMALL, perturb=[1, "site"]).radii.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("scale", ["unit", "standard", "quantile", "none"])
def test_a_budget_moves_a_column_by_that_many_of_its_units(load_text, scale):
    moved = SMALL.replace("0,10,n", "0,15,n")
    still, data = (
        load_text(SMALL, test, scale=scale, norm=2.0, budget={"b": 5}) for test in (SMALL, moved)
    )
    assert still.test.x[0] + data.radii == pytest.approx(data.test.x[0])
    assert "γ = 0.5 moves, in the data's own units, b by up to 2.5" in describe(
        data.description, [0, 0.5]
    )


def test_clip_is_the_pixel_range_under_every_norm(load):
    assert load(source="digits", clip=[0, 1]).clip.tolist() == [[0] * 64, [1] * 64]
    data = load(source="digits", clip=[0, 1], norm=2.0)
    assert data.clip[1] == pytest.approx(np.full(64, data.train.x.max()))


def test_clip_widens_to_hold_the_evaluation_rows(load_text):
    data = load_text(SMALL, SMALL + "6,10,n,cat\n", scale="unit", clip=[0, 1])
    assert data.clip[1].tolist() == [1.5, 1, 1, 1]
    assert any("widened for 1 feature" in warning for warning in data.description.warnings)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": {"site": 1}}, "'site' is categorical"),
        ({"budget": {"a": 1}, "perturb": "b"}, "'a' is not in `perturb`"),
        ({"budget": {"a": 1, 0: 2}}, "both name and index"),
        ({"perturb": "y"}, "'y' is a label"),
        ({"perturb": "sit"}, "perturb: .*did you mean 'site'"),
        ({"clip": [0, 1]}, "run from 0 to 50"),
    ],
)
def test_a_threat_model_that_cannot_be_honoured_is_refused(load_text, keys, message):
    with pytest.raises(InputError, match=message):
        load_text(SMALL, **keys)


def test_data_past_a_limit_is_refused_before_it_is_allocated(load, load_text):
    with pytest.raises(InputError, match=r"limits: \{values: 3000000006000\}"):
        load(source="rings", size=10**12)
    with pytest.raises(InputError, match=r"limits: \{classes: 5000\}"):
        load(source="rings", classes=5000)
    with pytest.raises(InputError, match="stray feature index"):
        load_text("1 1:1 1000000000:1\n2 1:3\n")
    tags = "tag,y\n" + "".join(f"t{k // 2},{k % 2}\n" for k in range(200))
    with pytest.raises(InputError, match="add 'tag', with its 100 categories, to `drop`"):
        load_text(tags, limits=Limits(values=39_999))
    assert load_text(tags, limits=Limits(values=40_000)).description.features == 100
