"""The plan that a command line names: a config file, and any `--config` entries."""

import sys
from argparse import Namespace

from hbounds.experiment.config_file import read_config, read_entries
from hbounds.experiment.migration import unchecked
from hbounds.experiment.ownership import other_owners
from hbounds.experiment.plan import Plan
from hbounds.experiment.planner import stored_plan


def plan_of(arguments: Namespace) -> Plan:
    """For a command that only looks."""
    config = read_config(arguments.config, read_entries(arguments.entries or ()))
    return stored_plan(config, str(arguments.config))


def note_what_differs(plan: Plan) -> None:
    """From the last run, or will in the next."""
    own = {f"cells/{cell_id}" for cell_id in plan.config.cells}
    for owner in other_owners(plan):
        missing = sum(name.startswith("cells/") for name in owner.names - own)
        if missing and owner.overrides and owner.origin == plan.config.origin:
            _note(f"this grid leaves out {missing:,} of the last run's cells; that was {owner}")
    for name in dict.fromkeys(named.name for named, _ in unchecked(plan.store, plan.config)):
        _note(
            f"dataset {name} was prepared by an earlier release, which let repeated rows and saved "
            "indexes leak; the next run reads it again, and retrains if it differs"
        )


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
