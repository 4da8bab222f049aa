import hbounds as hb
from hbounds.cli import main
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.tabulate import write_tables
from hbounds.reporting.views import build_view
from tests.sweeps import LEAN, TINY, mlflow_runs, stored_times, sweep, write_config

FITTED = LEAN | {"best_in_class": True, "calibrate": True, "fit_steps": 20}


def test_it_shows_first_and_then_deletes_only_what_is_not_named(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    datasets = TINY["datasets"] | {"old": {"source": "iris"}}
    plan, before = sweep(tmp_path, datasets=datasets, evaluation=FITTED)
    build_view(plan, "publish")
    path, stored = (
        write_config(tmp_path, losses="sum/exp", evaluation=FITTED),
        stored_times(plan.root),
    )

    assert main(["prune", str(path)]) == 0
    shown = capsys.readouterr().out
    # One dataset, three fits and the curve of max/rho.
    assert "Nothing was deleted. To delete these 3 cells and 5 other records" in shown
    assert shown.count("max/rho") == 2 and stored_times(plan.root) == stored

    assert main(["prune", str(path), "--delete"]) == 0
    plan = make_plan(path)
    assert stored_times(plan.root).items() < stored.items()
    assert [folder.name for folder in plan.store.folder.glob("cells/*")] == list(plan.config.cells)
    assert write_tables(plan)
    (cell,) = hb.load_results(plan.root).cells.itertuples()
    assert cell.target_risk_hi == before.cells.set_index("cell_id").target_risk_hi[cell.cell_id]
    runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]
    assert [run.data.tags["cell_id"] for run in runs] == [cell.cell_id]

    assert main(["prune", str(path)]) == 0
    assert "stores nothing that the config does not name" in capsys.readouterr().out
