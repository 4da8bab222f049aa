import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import hbounds as hb
from benchmarks.ranking import called_worse, least_squares, nearest_neighbour
from hbounds.pipeline.planning.planner import make_plan
from hbounds.store.ownership import names_of
from hbounds.store.prepared import Preparer, load_dataset
from tests.sweeps import sweep, write_config


def table(folder):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [50, 30, 3])
    frame = pd.DataFrame({"x": 2.0 * y + rng.normal(size=83), "row": 1.5 * np.arange(83), "y": y})
    frame.to_csv(folder / "a.csv", index=False)
    return frame


@pytest.mark.parametrize("gaps", [False, True])
def test_folds_store_their_rows_once_and_load_as_they_were_prepared(tmp_path, gaps):
    frame = table(tmp_path).assign(kind=np.resize([*"abc"], 83))
    frame.assign(x=frame.x.mask(gaps & (frame.index % 9 == 0))).to_csv(
        tmp_path / "a.csv", index=False
    )
    path = write_config(tmp_path, datasets={"a": {"path": "a.csv", "folds": 4}})
    plan = make_plan(path)
    shared = {plan.store.data_and_rows(key)[1].path for key in plan.datasets}
    assert (len(shared) > 1) == gaps  # each fold fills a gap from its own rows
    assert plan.store.names() <= names_of(plan)
    min(shared).write_bytes(b"damaged")
    make_plan(path)
    for key, cell in plan.datasets.items():
        loaded, fresh = (
            load_dataset(plan.store, key),
            Preparer(plan.config)(cell.dataset, cell.norm),
        )
        assert (loaded.train.x == fresh.train.x).all() and (loaded.train.p == fresh.train.p).all()


def test_every_row_is_judged_once_by_a_model_that_never_saw_it(tmp_path):
    frame = table(tmp_path)
    grid = {"datasets": {"a": {"path": "a.csv", "folds": 4}}, "seeds": [0, 1]}
    plan, tables = sweep(tmp_path, losses=["logistic", "mae"], **grid)
    assert sorted(tables.cells.fold) == sorted([0, 1, 2, 3] * 4)
    held, wrong = [], []
    for cell in tables.cells.query("loss == 'mae'").itertuples():
        data = hb.load_data(plan.root, cell.cell_id)
        encoding = plan.store.data(plan.config.cells[cell.cell_id].data_id).values()["encoding"]
        rows = ((data.test_x * encoding["width"][1])[:, 1].numpy() + encoding["offset"][1]) / 1.5
        rows = rows.round().astype(int)
        rest = frame.drop(index=rows)
        assert encoding["offset"] == pytest.approx(rest[["x", "row"]].min().tolist())
        assert len(data.train_x) == len(rest)
        assert np.abs(data.test_p.sum(0).numpy() - np.array([50, 30, 3]) / 4).max() < 1
        guess = hb.load_predictor(plan.root, cell.cell_id)(frame.loc[rows, ["x", "row"]])
        held += list(rows)
        wrong += list(guess.astype(int) != frame.y[rows])
    assert sorted(held) == sorted([*range(83)] * 2)
    row = tables.ranking.set_index("loss").loc["mae"]
    assert (row.folds, row.eval_rows, row.seeds) == (4, 83, 2)
    assert row.error_hi == pytest.approx(np.mean(wrong))
    assert set(zip(tables.summary.seeds, tables.summary.models, strict=True)) == {(2, 8)}
    text = (plan.root / "tables/summary.txt").read_text()
    assert "some folds have no row of class 2" in text and "give it" not in text


def test_a_class_that_some_folds_lack_weighs_as_much_as_any_other(tmp_path):
    y = np.repeat([0, 1, 2], [40, 18, 2])  # the last lies among the first, and is always missed
    pd.DataFrame({"x": (y == 1) + np.linspace(0, 0.1, 60)[np.arange(60) * 7 % 60], "y": y}).to_csv(
        tmp_path / "a.csv", index=False
    )
    data = {"path": "a.csv", "folds": 5}
    plan, tables = sweep(
        tmp_path,
        datasets={"balanced": data | {"target": "balanced"}, "plain": data},
        losses={"name": "logistic", "weighted": False},
    )
    truth, guesses = [], []
    for cell in tables.cells.query("dataset == 'plain'").itertuples():
        held = hb.load_data(plan.root, cell.cell_id)
        truth += held.test_p.argmax(1).tolist()
        guesses += hb.predict(hb.load_model(plan.root, cell.cell_id)(held.test_x)).tolist()
    assert 1 - balanced_accuracy_score(truth, guesses) == pytest.approx(1 / 3)
    ranking = tables.ranking.set_index("dataset")
    assert ranking.balanced_error.tolist() == pytest.approx([1 / 3, 1 / 3])
    assert ranking.error_hi.to_dict() == pytest.approx({"balanced": 1 / 3, "plain": 2 / 60})
    assert ranking.majority_error.to_dict() == pytest.approx({"balanced": 2 / 3, "plain": 1 / 3})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folds": 1}, "from 2 to 100"),
        ({"folds": 90}, "more than the 83 rows"),
        ({"folds": 3, "test_size": 0.2}, "exclude each other"),
        ({"folds": 3, "test_path": "a.csv"}, "exclude each other"),
        ({"fold": 1}, "did you mean 'folds'"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(tmp_path, keys, message):
    table(tmp_path)
    with pytest.raises(hb.InputError, match=message):
        make_plan(write_config(tmp_path, datasets={"a": {"path": "a.csv", **keys}}))


def test_equal_methods_are_seldom_called_worse_and_a_real_lead_is_found():
    for learner in (least_squares, nearest_neighbour):
        found = called_worse(learner, 60, 5, 400)
        assert found["as ranked"] < 0.05 < found["rows taken as independent"]
    assert called_worse(least_squares, 300, 5, 50, lead=1.0)["as ranked"] > 0.9


def test_a_file_is_read_once_for_all_folds_and_norms(tmp_path, monkeypatch):
    from hbounds.data import prepare

    reads, read = [], prepare.read
    monkeypatch.setattr(prepare, "read", lambda *given: reads.append(given) or read(*given))
    config = write_config(tmp_path, datasets={"d": {"source": "iris", "folds": 3}}, norm=[2, "inf"])
    plan = make_plan(config)
    assert len(reads) == 1 and len(plan.datasets) == 6
    notes = [plan.store.data(key).values()["description"]["notes"] for key in plan.datasets]
    assert len(notes[0]) == len(notes[2])
