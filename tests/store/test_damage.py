import errno
import fcntl
import random
import shutil

import numpy as np
import pandas as pd
import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.pipeline.planning.planner import make_plan
from hbounds.pipeline.planning.tidying import tidy
from hbounds.store.progress import claimed, is_running
from hbounds.store.records import Record
from tests.sweeps import ROOT, stored_times, sweep


def flip(path, bit):
    content = bytearray(path.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    (new := path.with_suffix(".new")).write_bytes(content)
    new.replace(path)


def test_any_flipped_bit_is_found(tmp_path):
    Record(whole := tmp_path / "whole.npz").write({"a": 1}, {"x": np.arange(3.0)})
    assert Record(whole).exists() and np.load(whole)["x"].tolist() == [0, 1, 2]
    for bit in range(8 * whole.stat().st_size):
        flip(path := shutil.copy(whole, tmp_path / f"{bit}.npz"), bit)
        assert not Record(path).exists()
    with pytest.raises(OSError, match=f"{path.name} is damaged"):
        Record(path).read()


def test_in_format_1_a_flipped_bit_is_found_or_changes_nothing(tmp_path):
    whole = min((ROOT / "tests/store/format_1").rglob("model.npz"))
    values, arrays, bits = *Record(whole).read(), 8 * whole.stat().st_size
    for bit in [*range(0, bits, 37), *range(bits - 2000, bits)]:
        flip(path := shutil.copy(whole, tmp_path / f"{bit}.npz"), bit)
        if Record(path).exists():
            np.testing.assert_equal(Record(path).read(), (values, arrays))


def test_one_run_sets_aside_and_redoes_every_damaged_record(tmp_path, capsys):
    grid = {
        "gamma": [0, 0.05],
        "evaluation": {"fit_steps": 10},
        "training": {"steps": 20, "dtype": "float64"},
    }
    plan, whole = sweep(tmp_path, **grid)
    rng, records = random.Random(0), sorted(stored_times(plan.root))
    hit = {min(plan.store.folder.glob(f"{kind}/**/*.npz")) for kind in ("data", "fits", "curves")}
    hit |= {*records[:2], records[5], records[7]}
    for path in hit:
        flip(path, rng.randrange(8 * path.stat().st_size))
    (part := records[0].with_name(f".{'0a1b' * 8}.part")).write_text("left by a kill")
    main(["status", str(tmp_path / "config.yaml")])
    assert "1 done, 3 pending" in capsys.readouterr().out
    tidy(make_plan(tmp_path / "config.yaml"))
    assert {path.with_suffix(".npz") for path in plan.root.rglob("*.damaged")} == hit
    assert not part.exists()
    pd.testing.assert_frame_equal(sweep(tmp_path, **grid)[1].cells, whole.cells, atol=1e-6)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gets_a_note(tmp_path, monkeypatch, caplog, code):
    def refuse(stream, how):
        raise OSError(code, "no locks here")

    plan, _ = sweep(tmp_path)
    with claimed(plan.root):
        with pytest.raises(hb.InputError, match="another sweep"):
            claimed(plan.root)
        monkeypatch.setattr(fcntl, "flock", refuse)
        claimed(plan.root).close()
        assert not is_running(plan.root) and "has no locks" in caplog.text
