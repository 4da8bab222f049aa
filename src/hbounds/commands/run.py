"""`hbounds run`: the shipped workflow, from any folder."""

import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path

from hbounds.commands.planning import plan_of
from hbounds.errors import InputError, under, unknown
from hbounds.experiment.progress import failures, is_running


def pipeline() -> Path:
    """The folder of the Snakefile: the checkout's, or the copy that a wheel carries."""
    package = Path(str(files("hbounds")))
    return package / "pipeline" if (package / "pipeline").exists() else package.parents[1]


def _profile(name: str) -> Path:
    """Snakemake ignores a profile that does not exist, and would train on the login node."""
    shipped = pipeline() / "workflow" / "profiles"
    for place in (Path(name), Path("profiles") / name, shipped / name):
        if place.is_file() or any(place.glob("*.yaml")):
            return place.resolve()
    with under("--workflow-profile"):
        known = sorted(path.name for path in shipped.iterdir())
        raise unknown("profile (no such folder with a config.yaml)", name, known)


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
    profile = known.workflow_profile
    profile = profile if profile == "none" else str(_profile(profile))
    plan = plan_of(arguments.config, known.config)  # bad input ends here, before Snakemake starts
    dry = {"-n", "--dry-run", "--dryrun"} & set(options)
    if is_running(plan) and not dry:
        raise InputError(f"another sweep is writing to {plan.root}; wait for it, or stop it")
    # Of an option given twice, Snakemake takes the later: the user's.
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(pipeline() / "Snakefile")]
    command += ["--configfile", str(arguments.config.absolute()), "--workflow-profile", profile]
    entries = ["--config", *known.config] if known.config else []
    status, interrupted = _wait_for([*command, *options, *entries])
    if status == 0:
        return 0
    for name, failure in failures(plan).items():
        print(f"{name} failed: {failure.reason}\n  log: {failure.log}", file=sys.stderr)
    print(
        "Interrupted; finished work is kept. " * interrupted
        + "Run the same command to go on; `hbounds report` tabulates what has finished.",
        file=sys.stderr,
    )
    return 2 if status == 2 else 3
