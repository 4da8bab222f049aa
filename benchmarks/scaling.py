"""How time and memory grow with the cells, up to 100,000 of them."""

import shutil
import tempfile
from operator import attrgetter
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.clock import ROOT, Usage, python
from hbounds.store.plan import Plan

_MIXTURE = {"source": "gaussian_mixture", "size": 200, "eval_size": 500}
_LEAN = {"best_in_class": False, "calibrate": False}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch))


def growth(folder: Path) -> None:
    _jobs(folder / "trained", _wide(1, seeds=1))
    trained = _plan(folder / "trained")
    small, large = (_many_cells(folder / f"wide{n}", n, trained) for n in (5, 50))
    tables = [pd.DataFrame(map(vars, one.values()), list(one)) for one in (small, large)]
    print(pd.concat(tables).round(1).to_string())
    seconds, memory = (
        tables[1][name].agg(how) / tables[0][name].agg(how)
        for name, how in (("seconds", "sum"), ("megabytes", "max"))
    )
    print(
        f"Ten times the cells take {seconds:.1f} times the time and {memory:.1f} times the memory."
    )


def _snakemake(folder: Path, config: dict, *options: str) -> Usage:
    folder.mkdir(exist_ok=True)
    (folder / "grid.yaml").write_text(yaml.safe_dump({"evaluation": _LEAN} | config))
    return python(
        ["-m", "snakemake", "-s", ROOT / "Snakefile", "--configfile", "grid.yaml", *options], folder
    )


def _jobs(folder: Path, config: dict) -> Usage:
    """From the config to the tables."""
    return _snakemake(folder, config, "--until", "tabulate")


def _wide(datasets: int, seeds: int = 39) -> dict:
    grid = {"datasets": {f"d{seed}": _MIXTURE | {"seed": seed} for seed in range(datasets)}}
    grid |= {"losses": ["*/*", "c_loss"], "gamma": [0, 0.05], "seeds": list(range(seeds))}
    return grid | {"training": {"steps": 50}, "evaluation": _LEAN | {"certify": False}}


def _plan(folder: Path) -> Plan:
    return Plan.load(folder / "results/grid/plan.json")


def _many_cells(folder: Path, datasets: int, trained: Plan) -> dict[tuple[str, str], Usage]:
    """Each cell's records are copies of those of the `trained` cell with its set, loss and γ."""
    grid = _wide(datasets)
    usages = {"planned": _snakemake(folder, grid, "--until", "plan")}
    plan = _plan(folder)
    kind = attrgetter("hypothesis.label", "loss.spec", "gamma")
    originals = {
        kind(cell): [*trained.records("train", cell)] for cell in trained.config.cells.values()
    }
    for cell in plan.config.cells.values():
        for record, original in zip(
            plan.records("train", cell), originals[kind(cell)], strict=True
        ):
            record.path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original.path, record.path)
    usages["planned once stored"] = _snakemake(folder, grid, "-n")
    usages["tabulated"] = _snakemake(folder, grid, "--until", "tabulate")
    usages["reported"] = _snakemake(folder, grid, "--until", "report")
    return {(f"{len(plan.config.cells):,} cells", name): one for name, one in usages.items()}
