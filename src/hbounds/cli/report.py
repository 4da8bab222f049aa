"""`hbounds report`: every view, from whatever has finished."""

import logging
import os
from argparse import Namespace

from hbounds.cli.planning import note_what_differs, plan_of
from hbounds.pipeline.planning.schedule import VIEWS
from hbounds.reporting.tabulate import table_files
from hbounds.reporting.views import build_view
from hbounds.store.closing import closing_words


def main(arguments: Namespace) -> int:
    logging.getLogger("hbounds").addHandler(logging.StreamHandler())
    plan = plan_of(arguments)
    if plan.root.exists() and not os.access(plan.root, os.W_OK):
        print(table_files(plan)["summary.txt"])
        print(f"{plan.root} is read-only, so its tables and report were left as they are.")
    else:
        plan.store.create()
        for view in VIEWS:
            build_view(plan, view)
        print(closing_words(plan.root))
    note_what_differs(plan)
    return 0
