"""`hbounds report`: every view, from whatever has finished."""

import logging
from argparse import Namespace

from hbounds.commands.planning import note_other_grid, plan_of
from hbounds.experiment.schedule import Schedule
from hbounds.reporting.views import VIEWS, build_view


def main(arguments: Namespace) -> int:
    logging.getLogger("hbounds").addHandler(logging.StreamHandler())
    plan = plan_of(arguments.config, arguments.entries)
    for view in VIEWS:
        build_view(plan, view)
    print(Schedule(plan).closing_words())
    note_other_grid(plan)
    return 0
