import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import yaml

from tests.sweeps import ROOT, command


def test_the_wheel_runs_a_sweep_away_from_the_checkout(tmp_path):
    command(
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        ROOT,
        cwd=tmp_path,
    )
    venv.create(tmp_path / "env", symlinks=True)
    python, work = tmp_path / "env/bin/python", tmp_path / "empty"
    command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
        cwd=tmp_path,
    )
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, are not.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()
    where = command(python, "-c", "import hbounds; print(hbounds.__file__)", cwd=work)
    assert Path(where.strip()).is_relative_to(site)

    command(tmp_path / "env/bin/hbounds", "init", cwd=work)
    config = yaml.safe_load((work / "config.yaml").read_text())
    config |= {"losses": "sum/exp", "gamma": 0, "training": {"steps": 30}}
    (work / "config.yaml").write_text(yaml.safe_dump(config))
    command(tmp_path / "env/bin/hbounds", "run", "config.yaml", cwd=work)
    bounds = pd.read_csv(work / "results/first-sweep/tables/bounds.csv")
    assert bounds[bounds.theorem == "Theorem 23"].verdict.tolist() == ["holds"] * 4
    assert (work / "results/first-sweep/report.html").exists()
