"""Building every table from the store."""

import json
import platform
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from hbounds.experiment.frozen import freeze
from hbounds.experiment.plan import Plan
from hbounds.files import atomic, write_text
from hbounds.reporting import display, formats, latex, ranking, rows, summaries
from hbounds.reporting.collect import collect
from hbounds.reporting.comparison import comparison
from hbounds.reporting.findings import Finding, about_sweep, answer, partial_note
from hbounds.reporting.naming import renamed
from hbounds.reporting.terminal import closing_summary
from hbounds.reporting.tightness import calibration_tables

_COUNTS = ["train_size", "steps", "train_rows", "hidden", "classes", "eval_rows"]
_SWITCHES = ["constant", "converged", "fit_interpolates", "fit_certified", "lemma_holds", "shared"]
_NUMBERS = [*rows.ENDS, "clean_error", "bound_lo", "bound_hi", "tightness", "pointwise_bound"]
_NUMBERS += [*rows.ESTIMATES, "regret_bound_lo", "regret_bound_hi", "bound_estimate", "floor"]
_TYPES = {
    **dict.fromkeys(_COUNTS, "Int64"),
    **dict.fromkeys([*_SWITCHES, "vacuous", "lemma_attained"], "boolean"),
    **dict.fromkeys(_NUMBERS, "float64"),
}


def long_tables(plan: Plan, only: Collection[str] | None = None) -> dict[str, pd.DataFrame]:
    """The tables that come straight from the cells."""
    columns = rows.COLUMNS | {"ranking": ranking.COLUMNS}
    found: dict[str, list[rows.Row]] = {name: [] for name in columns}
    for outcomes in collect(plan, only):
        found["ranking"] += ranking.ranking_rows(outcomes)
        for name, rows_of in rows.ROWS.items():
            found[name] += [row for outcome in outcomes for row in rows_of(outcome)]
    return {
        name: pd.DataFrame(found[name], columns=names).astype(
            {n: _TYPES[n] for n in names if n in _TYPES}
        )
        for name, names in columns.items()
    }


def write_tables(plan: Plan) -> bool:
    """Whether they are whole. If not, `PARTIAL.txt` lies beside them."""
    unfinished = sum(bool(plan.unfinished(job, earlier=True)) for job in plan.jobs.values())
    tables = long_tables(plan) | calibration_tables(plan)
    tables["summary"] = summaries.summary(tables["cells"], tables["bounds"])
    tables["theorems"] = summaries.theorems(tables["cells"], tables["bounds"])
    tables["comparison"] = comparison(tables["cells"], tables["bounds"])
    note, shown = partial_note(tables["cells"], unfinished), renamed(tables, plan.config)
    readable = {name: table.frame for name, table in display.for_reading(shown).items()}

    files: dict[str, str | bytes] = {"PARTIAL.txt": note + "\n"} if note else {}
    for name, frame in tables.items():
        files[f"{name}.csv"] = formats.as_csv(frame)
        files[f"parquet/{name}.parquet"] = frame.to_parquet(index=False)
    for name, frame in readable.items():
        files[f"paper/{name}.csv"] = formats.as_csv(frame)
        files[f"paper/{name}.md"] = f"{note}\n\n" * bool(note) + formats.as_markdown(frame)
    for name, table in display.for_reading(shown, ends=False).items():
        files[f"paper/{name}.tex"] = f"% {note}\n" * bool(note) + latex.table(name, table)
    if readable:
        files["paper/all.tex"] = latex.document(list(readable), note)
        files["paper/all.xlsx"] = formats.as_workbook(readable)
    files["summary.txt"] = closing_summary(
        shown["summary"], [Finding(note), answer(shown), *about_sweep(plan, shown)]
    )
    _replace(plan.root / "tables", files)

    packages = (
        "hbounds",
        "torch",
        "numpy",
        "scipy",
        "scikit-learn",
        "pandas",
        "snakemake",
        "mlflow",
    )
    versions = {"python": platform.python_version(), **{name: version(name) for name in packages}}
    resolved = {"versions": versions, "config": freeze(plan.config)}
    write_text(plan.root / "resolved-config.json", json.dumps(resolved, indent=1))
    return not unfinished


def _replace(folder: Path, files: dict[str, str | bytes]) -> None:
    """Write these files, and remove only what an earlier call may have written."""
    for name, content in files.items():
        with atomic(folder / name) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
    earlier = [f"paper/{name}.{kind}" for name in display.TITLES for kind in ("csv", "md", "tex")]
    for name in {"PARTIAL.txt", *earlier} - files.keys():
        (folder / name).unlink(missing_ok=True)
