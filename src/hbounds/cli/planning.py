"""The plan that a command line names: a config file, and any `--config` entries."""

from argparse import Namespace

from hbounds.config.file import read_config, read_entries
from hbounds.core.errors import note
from hbounds.pipeline.planning.planner import stored_plan
from hbounds.store.migration.notes import note_unchecked
from hbounds.store.ownership import other_owners
from hbounds.store.plan import Plan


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
            note(f"this grid leaves out {missing:,} of the last run's cells; that was {owner}")
    note_unchecked(plan)
