"""`hbounds run`: the shipped workflow, from any folder."""

import signal
import sys
from argparse import ArgumentParser, Namespace

from hbounds.api.running import run_workflow
from hbounds.config.file import read_config, read_entries
from hbounds.store.closing import closing_words
from hbounds.store.plan import Plan
from hbounds.store.stamps import is_stamped


def main(arguments: Namespace) -> int:
    parser = ArgumentParser(prog="hbounds run", add_help=False, allow_abbrev=False)
    parser.add_argument("--workflow-profile", default="default")
    parser.add_argument("--config", "-C", nargs="*", action="extend", default=[])
    parser.add_argument("--verbose", action="store_true", default=arguments.verbose)
    known, options = parser.parse_known_args(arguments.options)
    config = read_config(arguments.config, read_entries(known.config))
    ending = run_workflow(
        config, str(arguments.config), known.workflow_profile, options, known.verbose
    )

    if ending.plan and not ending.status and is_stamped(ending.plan, "report"):
        print(closing_words(config.root), flush=True)
    for message in ending.messages:
        print(message, file=sys.stderr)
    if ending.plan and ending.status:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        start = "Interrupted. " if ending.interrupted else ""
        print(start + _how_to_go_on(ending.plan), file=sys.stderr)
    return ending.status if ending.status in (0, 2) else 3


def _how_to_go_on(plan: Plan) -> str:
    jobs = [job for job in plan.jobs.values() if job.kind == "train"]
    cells = sum(len(job.cells) for job in jobs)
    left = sum(len(plan.unfinished(job)) for job in jobs)
    resumes = ", and training resumes from its checkpoints" if plan.store.checkpoints() else ""
    return (
        f"{cells - left:,} of {cells:,} cells are saved in {plan.root}{resumes}.\n"
        "Run the same command to go on; `hbounds report` tabulates what has finished."
    )
