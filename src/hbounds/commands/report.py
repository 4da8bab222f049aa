"""`hbounds report`: every view, from whatever has finished."""

import logging
from argparse import Namespace

from hbounds.experiment.planner import make_plan
from hbounds.experiment.schedule import Schedule
from hbounds.reporting.views import VIEWS, build_view


def main(arguments: Namespace) -> int:
    logging.getLogger("hbounds").addHandler(logging.StreamHandler())
    plan = make_plan(arguments.config)
    for view in VIEWS:
        build_view(plan, view)
    print(Schedule(plan).closing_words())
    return 0
