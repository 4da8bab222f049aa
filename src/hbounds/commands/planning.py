"""The plan that a command line names: a config file, and any `--config` entries."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hbounds.experiment.config_file import read_entries
from hbounds.experiment.plan import Plan
from hbounds.experiment.planner import make_plan
from hbounds.experiment.progress import left_out


def plan_of(config: Path, entries: Sequence[str] | None, download: bool = False) -> Plan:
    return make_plan(config, read_entries(entries or ()), download)


def note_other_grid(plan: Plan) -> None:
    if missing := left_out(plan):
        print(
            f"note: this grid leaves out {missing:,} of the last run's cells, which stay in the "
            "store; if that run had `--config`, repeat it here",
            file=sys.stderr,
        )
