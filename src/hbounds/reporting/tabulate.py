"""Building every table from the store."""

import json
import platform
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from hbounds import __version__
from hbounds.config.frozen import freeze
from hbounds.core.files import atomic, write_text
from hbounds.reporting.paper import display, formats, terminal
from hbounds.reporting.paper.tables import PaperTables, paper_files
from hbounds.reporting.prose import findings
from hbounds.reporting.prose.advice import Advice
from hbounds.reporting.prose.findings import Finding
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.tables.catalog import all_tables
from hbounds.reporting.tables.long_tables import long_tables
from hbounds.reporting.written import keep_only
from hbounds.store.migration.stand_ins import jobs_left
from hbounds.store.plan import Plan


def table_files(plan: Plan, only: Collection[str] | None = None) -> dict[str, str | bytes]:
    """By name. Unless the tables are whole, `PARTIAL.txt` is among them."""
    unfinished = jobs_left(plan)
    tables = all_tables(plan, only)
    note = findings.partial_note(tables["cells"], unfinished)
    sweep = Sweep.of(plan, tables)
    paper = PaperTables.of(sweep)

    files: dict[str, str | bytes] = {"PARTIAL.txt": note + "\n"} if note else {}
    for name, frame in tables.items():
        files[f"{name}.csv"] = formats.as_csv(frame)
        files[f"parquet/{name}.parquet"] = frame.to_parquet(index=False)
    for name, content in paper_files(sweep, paper, note).items():
        files[f"paper/{name}"] = content

    verdict = [Finding(note), findings.answer(sweep.tables), *findings.warnings(sweep)]
    files["findings.txt"] = terminal.as_text([*verdict, *findings.remarks(sweep)])
    which_loss = []
    for result in sweep.main_results[:1]:
        # Under a table of several values, the advice must say which one it is for.
        where = f"{result.title}. " if paper.varied else ""
        for advice in Advice.for_each_threat(result):
            which_loss.append(Finding(f"{where}{advice.adversary}: {advice.in_brief}"))
    files["summary.txt"] = terminal.closing_summary(
        paper.main, [*which_loss, *verdict], paper.varied
    )
    return files


def write_dataset_tables(plan: Plan, cell_ids: Collection[str], folder: Path) -> None:
    """The two main tables, of some cells alone."""
    tables = long_tables(plan, cell_ids)
    for name in ("cells", "bounds"):
        write_text(folder / f"{name}.csv", formats.as_csv(tables[name]))


def write_tables(plan: Plan, only: Collection[str] | None = None) -> bool:
    """Of all cells, or `only` of those with these ids. It gives whether they are whole."""
    files = table_files(plan, only)
    _replace(plan.root / "tables", files)
    packages = ("torch", "numpy", "scipy", "scikit-learn", "pandas", "snakemake", "mlflow")
    versions = {"python": platform.python_version(), "hbounds": __version__}
    for name in packages:
        with suppress(PackageNotFoundError):  # a rule's own environment has no Snakemake
            versions[name] = version(name)
    resolved = {"versions": versions, "config": freeze(plan.config)}
    write_text(plan.root / "resolved-config.json", json.dumps(resolved, indent=1))
    return "PARTIAL.txt" not in files


def _replace(folder: Path, files: dict[str, str | bytes]) -> None:
    """Write these files, and remove only what an earlier call may have written."""
    for name, content in files.items():
        with atomic(folder / name) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
    keep_only(folder, files)
    # These names are ours even where no list says so, as in a folder from an earlier release.
    earlier = [f"paper/{name}.{kind}" for name in display.TITLES for kind in ("csv", "md", "tex")]
    for name in {"PARTIAL.txt", *earlier} - files.keys():
        (folder / name).unlink(missing_ok=True)
