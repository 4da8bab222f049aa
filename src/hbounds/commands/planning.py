"""The plan that a command line names: a config file, and any `--config` entries."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hbounds.errors import InputError
from hbounds.experiment.plan import Plan
from hbounds.experiment.planner import make_plan
from hbounds.experiment.progress import left_out


def plan_of(config: Path, entries: Sequence[str] | None, download: bool = False) -> Plan:
    """The entries are read as Snakemake reads them, so that every command sees the same grid."""
    if not entries:
        return make_plan(config, download=download)
    from snakemake.cli import parse_config

    try:
        overrides = parse_config(entries)
    except ValueError:
        raise InputError("--config: write each entry as KEY=VALUE, as in seeds=[0,1]") from None
    return make_plan(config, overrides, download)


def note_other_grid(plan: Plan) -> None:
    if missing := left_out(plan):
        print(
            f"note: this grid leaves out {missing:,} of the last run's cells, which stay in the "
            "store; if that run had `--config`, repeat it here",
            file=sys.stderr,
        )
