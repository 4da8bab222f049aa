import sys

from hbounds.api.meter import Meter, showing
from hbounds.core.files import write_text
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import LEAN, write_config


def test_it_counts_the_stored_cells_and_names_what_is_left(tmp_path):
    evaluation = LEAN | {"best_in_class": True, "fit_steps": 20}
    plan = make_plan(write_config(tmp_path, evaluation=evaluation))
    meter, readings = Meter(plan), []
    assert meter.read() == (0, "0 of 2 cells")
    for name, job in plan.jobs.items():
        run_job(plan, job)
        write_text(plan.step(name).output, "")
        readings.append(meter.read())
    (trained, first), (fitted, second) = readings
    assert 0 < trained < fitted < 1
    assert first.startswith("2 of 2 cells; fitting R*") and first.endswith(" left")
    assert second == "2 of 2 cells; writing the tables, the report and MLflow"


def test_a_file_gets_a_plain_line_now_and_then_and_a_terminal_a_bar(tmp_path, capsys, monkeypatch):
    meter = Meter(make_plan(write_config(tmp_path)))

    def shown():
        capsys.readouterr()
        with showing(meter) as show:
            for _ in range(3):
                show()
        return capsys.readouterr().err

    assert shown() == "0 of 2 cells\n"
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in (bar := shown()) and bar.count("0 of 2 cells") >= 3
