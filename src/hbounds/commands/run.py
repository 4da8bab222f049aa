"""`hbounds run`: the shipped workflow, from any folder."""

import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace

from hbounds.api.running import failed_jobs, is_dry, snakemake_command
from hbounds.commands.planning import plan_of


def _wait_for(command: list[str]) -> tuple[int, bool]:
    """Snakemake's status, and whether Ctrl-C was pressed. It gets the time to stop its jobs."""
    pressed: list[int] = []
    with subprocess.Popen(command) as snakemake:
        # The terminal tells Snakemake directly.
        signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
        signal.signal(signal.SIGTERM, lambda number, frame: snakemake.terminate())
        return snakemake.wait(), bool(pressed)


def main(arguments: Namespace) -> int:
    parser = ArgumentParser(prog="hbounds run", add_help=False, allow_abbrev=False)
    parser.add_argument("--workflow-profile", default="default")
    parser.add_argument("--config", "-C", nargs="*", default=[])
    known, options = parser.parse_known_args(arguments.options)
    plan = plan_of(arguments.config, known.config, not is_dry(options))  # bad input ends here
    options += ["--config", *known.config] if known.config else []
    command = snakemake_command(plan, arguments.config, known.workflow_profile, options)
    status, interrupted = _wait_for(command)
    if status == 0:
        return 0
    for line in failed_jobs(plan):
        print(line, file=sys.stderr)
    print(
        "Interrupted; finished work is kept. " * interrupted
        + "Run the same command to go on; `hbounds report` tabulates what has finished.",
        file=sys.stderr,
    )
    return 2 if status == 2 else 3
