"""`hbounds prune`: the stored work that a config no longer names."""

import shutil
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tabulate import tabulate

from hbounds.commands.planning import note_other_grid, plan_of
from hbounds.experiment.frozen import thaw
from hbounds.experiment.plan import Plan
from hbounds.experiment.progress import claim
from hbounds.experiment.store import Record
from hbounds.reporting.publisher import retract
from hbounds.reporting.wording import count
from hbounds.settings import short

_MOST_LINES = 40


def main(arguments: Namespace) -> int:
    plan = plan_of(arguments.config, arguments.entries)
    with ExitStack() as held:
        if arguments.delete:
            claim(plan.root, held)
        cells = sorted(
            f for f in plan.store.folder.glob("cells/*") if f.name not in plan.config.cells
        )
        others = _other_records(plan)
        if not (cells or others):
            print(f"{plan.root} stores nothing that the config does not name.")
            return 0
        files = [*others, *(file for folder in cells for file in folder.iterdir())]
        size = sum(file.stat().st_size for file in files) / 1e6
        what = (
            f"{count(len(cells), 'cell')} and {count(len(others), 'other record')} ({size:,.1f} MB)"
        )
        print(_listing(cells), end="")
        if not arguments.delete:
            note_other_grid(plan)
            print(f"Nothing was deleted. To delete these {what}, add --delete.")
            return 0
        retract(plan, {folder.name for folder in cells})
        for folder in cells:
            shutil.rmtree(folder)
        for file in others:
            file.unlink()
    print(f"Deleted {what}. The next run rebuilds the tables.")
    return 0


def _other_records(plan: Plan) -> list[Path]:
    """Data, fits and curves that no cell of the config needs, and files that were set aside."""
    needed = {plan.store.data(data_id).path for data_id in plan.datasets}
    for job in plan.jobs.values():
        for cell_id in job.cells if job.kind != "run" else ():
            needed |= {r.path for r in plan.records(job.kind, plan.config.cells[cell_id], True)}
    stored = (f for kind in ("data", "fits", "curves") for f in plan.store.folder.glob(f"{kind}/*"))
    return sorted(set(stored) - needed)


def _listing(folders: list[Path]) -> str:
    """By the names that they had when they were trained."""
    groups = Counter[tuple[str, ...]]()
    for record in (Record(folder / "model.npz") for folder in folders):
        if not record.exists():
            groups["(no model)", "", "", "", ""] += 1
            continue
        cell = thaw(record.values()["cell"])
        names = cell.dataset.name, cell.hypothesis.label, cell.loss.spec, cell.gamma, cell.seed
        groups[tuple(map(short, names))] += 1
    rows = [[*names, amount] for names, amount in sorted(groups.items())]
    headers = ["dataset", "set", "loss", "γ", "seed", "cells"]
    more = f"… and {len(rows) - _MOST_LINES:,} more lines\n" * (len(rows) > _MOST_LINES)
    return f"{tabulate(rows[:_MOST_LINES], headers, disable_numparse=True)}\n{more}\n" * bool(rows)
