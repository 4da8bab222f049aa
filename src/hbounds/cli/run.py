"""`hbounds run`: the shipped workflow, from any folder."""

import signal
import sys
from argparse import ArgumentParser, Namespace

from hbounds.api.running import is_dry, only_asks, snakemake_command
from hbounds.api.supervision import supervise
from hbounds.config.file import read_entries
from hbounds.pipeline.planning.planner import make_plan
from hbounds.pipeline.planning.schedule import Schedule
from hbounds.store.plan import Plan


def main(arguments: Namespace) -> int:
    parser = ArgumentParser(prog="hbounds run", add_help=False, allow_abbrev=False)
    parser.add_argument("--workflow-profile", default="default")
    parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])
    parser.add_argument("--verbose", action="store_true", default=arguments.verbose)
    known, options = parser.parse_known_args(arguments.options)
    plan = make_plan(arguments.config, read_entries(known.config), not is_dry(options))
    command = snakemake_command(plan, known.workflow_profile, options)
    ending = supervise(plan, command, known.verbose or only_asks(options))
    if not (ending.status or only_asks(options)) and plan.receipt("report").exists():
        print(Schedule(plan).closing_words(), flush=True)
    for message in ending.messages:
        print(message, file=sys.stderr)
    if ending.status and not only_asks(options):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print(
            ("Interrupted. " if ending.interrupted else "") + _how_to_go_on(plan), file=sys.stderr
        )
    return ending.status if ending.status in (0, 2) else 3


def _how_to_go_on(plan: Plan) -> str:
    jobs = [job for job in plan.jobs.values() if job.kind == "run"]
    cells = sum(len(job.cells) for job in jobs)
    left = sum(len(plan.unfinished(job)) for job in jobs)
    resumes = ", and training resumes from its checkpoints" if plan.store.checkpoints() else ""
    return (
        f"{cells - left:,} of {cells:,} cells are saved in {plan.root}{resumes}.\n"
        "Run the same command to go on; `hbounds report` tabulates what has finished."
    )
