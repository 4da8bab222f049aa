import math
import sys

import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.config.file import read_config
from hbounds.config.frozen import freeze, thaw
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import ROOT, command, write_config

DATA = "datasets: {d: {source: iris}}\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return read_config(tmp_path / "mine.yaml")


def test_only_datasets_is_required(tmp_path):
    config = read(tmp_path, DATA)
    assert config.name == "mine"
    assert config.norm == (math.inf,)
    assert config.gamma == (0,)
    assert len(config.cells) == 2 * 12  # both usual sets, with each of the paper's losses


def test_numbers_that_yaml_leaves_as_text_are_read(tmp_path):
    config = read(
        tmp_path,
        DATA + "gamma: [1e-3, 8/255, 0]\nnorm: [inf, 2]\nhypotheses: {h: {kind: linear, B: 1e1}}",
    )
    assert config.gamma == (0.001, 8 / 255, 0) and config.norm == (math.inf, 2)
    assert (math.inf, 10) == (config.hypotheses[0].set.W, config.hypotheses[0].set.B)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = "# é\ndatasets:\n  données: {source: iris}\n"
    assert read(tmp_path, text.replace("\n", "\r\n"), encoding) == read(tmp_path, text)


def test_each_list_gives_a_cell_for_each_of_its_values(tmp_path):
    config = read(
        tmp_path,
        """
datasets: {d: {source: iris, train_size: [10, 20]}}
hypotheses: {net: {kind: relu, hidden: [4, 8], B: [1]}}
losses:
  - sum/exp
  - {name: "sum/*", rho: [0.5, 2]}
  - {name: c_loss, T: [0.1, 1], u: 0}
  - {name: sum/exp, bound: r}
""",
    )
    assert [str(choice.spec) for choice in config.losses] == [
        *("sum/exp", "sum/hinge", "sum/sq_hinge", "sum/rho:rho=0.5", "sum/rho:rho=2"),
        *("c_loss:T=0.1,u=0", "c_loss:T=1,u=0"),
    ]
    assert config.losses[0].bound == "r"
    assert [named.label for named in config.hypotheses] == ["net:hidden=4", "net:hidden=8"]
    assert len(config.cells) == config.size == 28
    assert thaw(freeze(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0", "unknown key 'gama'; did you mean 'gamma'"),
        ("gamma: [0, -0.1]", r"gamma\[1\]: -0.1 is negative; use 0 for no adversary"),
        ("gamma: 1e39", "gamma: 1e39 is out of range; use 0, or 1e-12 to 1e12"),
        ("hypotheses: {h: {kind: linear, W: 1e-50}}", "h.W: 1e-50 is out of range; use 1e-12 to"),
        ("hypotheses: {h: {kind: relu, B: 1e39}}", "h.B: 1e39 is out of range"),
        ("hypotheses: {h: {kind: relu, hidden: 1e9}}", "past the limit of 50,000,000 parameters"),
        ("training: {batch_size: 1e9}", "batch_size: .* past the limit"),
        ("losses: c_loss:T=1e-50", "T: 1e-50 is out of range"),
        ("hypotheses: {h: {kind: module, size: 3}}", "'size'; choose from kind, factory"),
        ("display_names: {losses: {sum/expp: a}}", "display_names.losses: .* mean 'sum/exp'"),
        ("display_names: {hypotheses: {relu: linear}}", "shown alike"),
        ("gamma: 0,05", "gamma: '0,05' is not a number"),
        ("gamma: []", "gamma: the list is empty"),
        ("gamma: true", "gamma: True is not a number"),
        ("norm: 3", "norm: 3 is not a supported norm"),
        ("seeds: [0.5]", r"seeds\[0\]: 0.5 is out of range; use a whole number"),
        ("losses: [sum/expp]", r"losses\[0\]: unknown loss 'sum/expp'; did you mean 'sum/exp'"),
        ("losses: [{name: c_loss, temp: 1}]", "unknown key for c_loss, 'temp'"),
        ("losses: [{name: c_loss, T: -1}]", "T: -1 is out of range"),
        ("losses: [{T: 1}]", "needs a `name`"),
        ("losses: [*/*]", "in quotes"),
        ("losses: ['absent.py:f']", "absent.py: No such file"),
        ("hypotheses: {h: {kind: liner}}", "hypotheses.h.kind: .*did you mean 'linear'"),
        ("hypotheses: {h: {kind: linear, hidden: 3}}", "hypotheses.h: unknown key 'hidden'"),
        ("hypotheses: {h: {kind: relu, lambda: 3}}", "did you mean 'Lambda'"),
        ("hypotheses: {h: {kind: relu, W: [1, 0]}}", "hypotheses.h.W: 0 is out of range"),
        ("hypotheses: {a: {kind: relu}, b: {kind: relu, W: inf}}", "is the same set as 'a'"),
        ("training: {step: 3}", "training: unknown key 'step'; did you mean 'steps'"),
        ("training: {lr: [0.1, -1]}", r"training.lr\[1\]: -1 is out of range"),
        ("objective: [pgd, 'trades:bta=1']", r"objective\[1\]: trades: .* did you mean 'beta'"),
        ("select: hiden", "select: unknown key .* did you mean 'hidden'"),
        ("text: a", "unknown key 'text'"),
        ("evaluation: {certify: maybe}", "evaluation.certify: 'maybe' is not a switch"),
        ("device: gpu", "device: unknown value 'gpu'"),
        ("name: ../up", "cannot name a folder"),
        ("gamma: 0\ngamma: 1", "line 3: the key 'gamma' is repeated"),
        pytest.param(
            f"seeds: {list(range(10**4))}", "limit of 200,000 cells.*{cells: 240000}", id="cells"
        ),
    ],
)
def test_a_bad_value_gets_its_key_and_cure(tmp_path, text, message):
    with pytest.raises(hb.InputError, match=message):
        read(tmp_path, DATA + text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"datasets": {"d": {"source": "iris", "train_size": 500}}}, "more than the 104 training"),
        ({"losses": [{"name": "sum/exp", "bound": "sqrt(x)"}]}, "sum/exp: bound: unknown name 'x'"),
        ({"losses": "mine.py:mean"}, r"mine.py:mean returns shape []"),
        (
            {"hypotheses": {"m": {"kind": "module", "factory": "mine.py:mean"}}},
            "mine.py:mean fails",
        ),
    ],
)
def test_faults_that_need_the_data_stop_the_run_before_it_starts(
    tmp_path, monkeypatch, capsys, changes, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def mean(scores, labels):\n    return scores.mean()\n")
    assert main(["run", str(write_config(tmp_path, **changes))]) == 2
    printed = capsys.readouterr().err
    assert message in printed and "Traceback" not in printed
    assert not list(tmp_path.rglob("model.npz"))


def test_a_profile_that_does_not_exist_is_refused(tmp_path, capsys):
    assert main(["run", str(write_config(tmp_path)), "--workflow-profile", "slurn"]) == 2
    assert "did you mean 'slurm'" in capsys.readouterr().err


def test_the_shipped_configs_are_valid(tmp_path):
    assert main(["init", str(tmp_path / "new.yaml")]) == 0
    assert main(["init", str(tmp_path / "new.yaml")]) == 2
    paths = [
        tmp_path / "new.yaml",
        ROOT / "config/config.yaml",
        ROOT / "config/paper.yaml",
        *ROOT.glob("examples/*.yaml"),
    ]
    sizes = [read_config(path).size for path in paths]
    assert sizes[1] == (3 + 1) * 2 * 13 * 2 * 3 and min(sizes) > 1


def test_planning_never_imports_pytorch(tmp_path):
    path = write_config(tmp_path, losses=["*/*", "gce"], witnesses=True, evaluation={})
    script = (
        "import sys; from pathlib import Path; "
        "import hbounds.pipeline.cluster.host, hbounds.cli.steps; "
        "from hbounds.pipeline.planning.planner import make_plan; "
        "make_plan(Path(sys.argv[1])); print('torch' in sys.modules)"
    )
    assert command(sys.executable, "-c", script, path, cwd=tmp_path).startswith("False")


def test_ten_thousand_cells_become_at_most_200_jobs_that_hold_each_cell_once(tmp_path):
    sets = {
        "lin": {"kind": "linear"},
        "net": {"kind": "relu", "hidden": [8, 64, 256], "W": [1, 2, 3]},
    }
    grid = {"losses": "*/*", "gamma": [0, 0.1], "seeds": list(range(42)), "hypotheses": sets}
    plan = make_plan(write_config(tmp_path, training={}, evaluation={}, **grid))
    runs = [job for job in plan.jobs.values() if job.kind == "train"]
    assert len(plan.config.cells) == 10_080 and 8 <= len(runs) <= len(plan.jobs) <= 200
    assert sorted(cell for job in runs for cell in job.cells) == sorted(plan.config.cells)


def test_two_jobs_worth_of_work_is_shared_out_evenly(tmp_path):
    grid = {"gamma": 0.1, "seeds": list(range(12)), "training": {"steps": 10_000}}
    whole = sum(job.seconds for job in make_plan(write_config(tmp_path, **grid)).jobs.values())
    plan = make_plan(write_config(tmp_path, resources={"job_minutes": whole / 130}, **grid))
    assert {name: len(job.cells) for name, job in plan.jobs.items()} == {
        "train/mix/lin/0.1/1": 12,
        "train/mix/lin/0.1/2": 12,
    }


def test_an_empty_name_is_the_files_name(tmp_path):
    assert read(tmp_path, f"name:\n{DATA}").name == "mine"


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("a,b,label\n" + "1,2,x\n" * 500, "is not a config"),
        (DATA + "training: " + "word " * 500, "is not a mapping"),
        (DATA + "losses: [c_loss:T=0.5,u=1]", "quote a loss"),
        (DATA + "losses: cross_entropy", "'logistic'"),
    ],
    ids=["data", "long value", "comma", "other name"],
)
def test_a_common_mistake_gets_a_short_message_with_its_cure(tmp_path, text, cure):
    with pytest.raises(hb.InputError, match=cure) as error:
        read(tmp_path, text)
    assert len(str(error.value)) < 300
