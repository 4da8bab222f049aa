"""`hbounds prune`: the stored work that no config names any longer.

It spares what the last run of another config file named, or of this file with other `--config`
entries. It also keeps an MLflow run whose model is registered.
"""

from argparse import Namespace
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext, suppress
from pathlib import Path

from tabulate import tabulate

from hbounds.cli.planning import plan_of
from hbounds.config.frozen import thaw
from hbounds.core.files import ID
from hbounds.core.listing import listed
from hbounds.core.settings import short
from hbounds.data.remarks import counted
from hbounds.reporting.mlflow.publisher import retract
from hbounds.store.migration.unclaimed import unclaimed_owners
from hbounds.store.migration.upgrade import RETIRED
from hbounds.store.ownership import names_of, other_owners
from hbounds.store.plan import Plan
from hbounds.store.progress import claimed
from hbounds.store.records import Record

_MOST_LINES = 40


def main(arguments: Namespace) -> int:
    plan = plan_of(arguments)
    deleting = arguments.delete and plan.store.folder.exists()
    with claimed(plan.root) if deleting else nullcontext():
        _prune(plan, deleting)
    return 0


def _prune(plan: Plan, delete: bool) -> None:
    unnamed = {name for name in plan.store.names() - names_of(plan) if _files(plan, name)}
    if not unnamed:
        print(f"{plan.root} stores nothing that the config does not name.")
        return
    spare = set(unnamed)
    for owner in other_owners(plan) + unclaimed_owners(plan.store):
        if kept := unnamed & owner.names:
            spare -= kept
            cure = f"delete {owner.file}" if owner.file.exists() else "run the sweep"
            print(
                f"Refusing to delete {_amount(kept)}, run by {owner}.\n"
                f"  To give them up, {cure} and prune again."
            )
    if not spare:
        return
    cells = sorted(plan.store.folder / name for name in spare if name.startswith("cells/"))
    files = [file for name in spare for file in _files(plan, name)]
    what = f"{_amount(spare)} ({sum(file.stat().st_size for file in files) / 1e6:,.1f} MB)"
    if cells:
        print(_listing(cells), end="\n\n")
    if not delete:
        print(f"Nothing was deleted. To delete these {what}, add --delete.")
        return
    registered = retract(plan, {folder.name for folder in cells})
    for file in files:
        file.unlink()
    for folder in cells:
        with suppress(OSError):  # it holds a file of someone else's
            folder.rmdir()
    print(f"Deleted {what}. The next run rebuilds the tables.")
    if registered:
        print(f"MLflow keeps the runs whose models are registered: {listed(registered)}.")


def _files(plan: Plan, name: str) -> list[Path]:
    """Those that hbounds wrote."""
    path = plan.store.folder / name
    found = [*path.glob("model.*"), *path.glob(f"{ID}.*")] if path.is_dir() else [path]
    return [file for file in found if file.suffixes in ([".npz"], [".damaged"], [RETIRED])]


def _amount(names: Collection[str]) -> str:
    cells = sum(name.startswith("cells/") for name in names)
    return f"{counted(cells, 'cell')} and {counted(len(names) - cells, 'other record')}"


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
    table = tabulate(rows[:_MOST_LINES], headers, disable_numparse=True)
    more = len(rows) - _MOST_LINES
    return f"{table}\n… and {more:,} more lines" if more > 0 else table
