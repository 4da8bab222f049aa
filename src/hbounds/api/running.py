"""`hb.run`: the shipped workflow, from any folder."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hbounds.api.supervision import Ending, supervise
from hbounds.config.file import read_config
from hbounds.config.grid import Config
from hbounds.config.parsing import parse_config
from hbounds.core.errors import InputError, under, unknown
from hbounds.core.validation import Count, validate
from hbounds.pipeline.cluster.configs import pipeline_folder
from hbounds.pipeline.cluster.questions import is_dry, only_asks
from hbounds.pipeline.planning.frozen_config import FrozenConfig
from hbounds.pipeline.planning.planner import plan_config
from hbounds.pipeline.planning.schedule import Schedule
from hbounds.store.progress import claimed, is_running
from hbounds.store.records import Store

if TYPE_CHECKING:
    from hbounds.reporting.results import Results


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    cores: int | None = None,
    *,
    profile: str = "default",
    options: Sequence[str] = (),
    verbose: bool = False,
) -> Results:
    """Run a config's sweep, or finish it, and return its tables as `load_results` does.

    Paths in a dictionary start from the working folder. `cores` defaults to all, and `options` are
    passed on to Snakemake, whose own output `verbose` shows. A job that fails raises
    `RuntimeError`; finished work is kept. `profile="slurm"` runs the jobs on a cluster.

    Jobs are other processes. So a function that serves as a loss or a `factory` is written out as
    source, with the present values of the outer names that it uses. Changing one of them retrains
    its cells. A bare `python` prompt keeps no source, so use a script or a notebook. Your own
    `Loss` is run as a plain function, with its `zero_sum`, `convex`, `non_negative` and
    `order_preserving`.
    """
    from hbounds.reporting.results import load_results

    if cores is not None:
        options = ["--cores", str(validate(Count, cores, "cores")), *options]
    if isinstance(config, Mapping):
        parsed, origin = parse_config(config, Path()), "config"
    elif isinstance(config, str | os.PathLike):
        parsed, origin = read_config(Path(config)), str(config)
    else:
        raise InputError(f"config: {config!r} is neither a path nor a dictionary")
    ending = run_workflow(parsed, origin, profile, options, verbose)
    if ending.interrupted:
        raise KeyboardInterrupt
    if ending.status:
        raise RuntimeError("\n".join(["the sweep did not finish", *ending.messages]))
    for message in ending.messages:
        print(message, file=sys.stderr)
    return load_results(parsed.root)


def run_workflow(
    config: Config, origin: str, profile: str, options: Sequence[str], verbose: bool
) -> Ending:
    """Start Snakemake, and wait for it. Bad input raises, though it is a job that finds it."""
    profile = profile if profile == "none" else str(_profile(profile))
    if is_running(config.root):
        if not only_asks(options):
            raise InputError(f"another sweep is writing to {config.root}; wait for it, or stop it")
    elif is_dry(options):  # so that the jobs' memory and time are no guesses
        with under(origin):
            Store(config.root).create()
        with claimed(config.root):
            plan_config(config, origin, download=False)

    frozen = FrozenConfig.of(config, origin)
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile()]
    command += ["--configfile", str(frozen.pointer()), "--workflow-profile", profile]
    command += options  # of an option given twice, Snakemake takes the later: the user's
    if only_asks(options):
        return Ending(subprocess.call(command))
    return supervise(Schedule(frozen), command, verbose)


def snakefile() -> str:
    """Its path, for a `module` in another workflow."""
    return str(pipeline_folder() / "workflow" / "Snakefile")


def _profile(name: str) -> Path:
    """Snakemake ignores a profile that does not exist, and would train on the login node."""
    shipped = pipeline_folder() / "workflow" / "profiles"
    for place in (Path(name), Path("profiles") / name, shipped / name):
        if place.is_file() or any(place.glob("*.yaml")):
            return place.resolve()
    with under("--workflow-profile"):
        known = sorted(path.name for path in shipped.iterdir())
        raise unknown("profile (no such folder with a config.yaml)", name, known)
