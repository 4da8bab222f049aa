"""`hb.run`: the shipped workflow, from any folder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hbounds.api.supervision import supervise
from hbounds.config.parsing import parse_config
from hbounds.core.errors import InputError, under, unknown
from hbounds.core.validation import Count, validate
from hbounds.pipeline.planning.planner import make_plan, plan_config
from hbounds.store.plan import Plan
from hbounds.store.progress import is_running

if TYPE_CHECKING:
    from hbounds.reporting.results import Results

_QUESTIONS = (
    r"-[hlSD]|--(help|version|lint|report|list|archive|unlock|(d3)?dag|(rule|file)graph"
    r"|(detailed-)?summary|cleanup|conda-create)([-=].*)?"
)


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
    `RuntimeError`; finished work is kept.
    """
    from hbounds.reporting.results import load_results

    if cores is not None:
        options = ["--cores", str(validate(Count, cores, "cores")), *options]
    if isinstance(config, Mapping):
        plan = plan_config(parse_config(config, Path()), "config")
    elif isinstance(config, str | os.PathLike):
        plan = make_plan(Path(config))
    else:
        raise InputError(f"config: {config!r} is neither a path nor a dictionary")
    command = snakemake_command(plan, profile, options)
    ending = supervise(plan, command, verbose or only_asks(options))
    if ending.interrupted:
        raise KeyboardInterrupt
    if ending.status:
        raise RuntimeError("\n".join(["the sweep did not finish", *ending.messages]))
    for message in ending.messages:
        print(message, file=sys.stderr)
    return load_results(plan.root)


def is_dry(options: Sequence[str]) -> bool:
    return bool({"-n", "--dry-run", "--dryrun"} & set(options))


def only_asks(options: Sequence[str]) -> bool:
    """Whether Snakemake is to print or write something, and not to run the sweep."""
    return is_dry(options) or any(re.fullmatch(_QUESTIONS, option) for option in options)


def snakemake_command(plan: Plan, profile: str, options: Sequence[str]) -> list[str]:
    if is_running(plan) and not is_dry(options):
        raise InputError(f"another sweep is writing to {plan.root}; wait for it, or stop it")
    profile = profile if profile == "none" else str(_profile(profile))
    # Of an option given twice, Snakemake takes the later: the user's.
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile()]
    command += ["--configfile", str(plan.pointer().absolute()), "--workflow-profile", profile]
    return [*command, *options]


def snakefile() -> str:
    """Its path, for a `module` in another workflow."""
    return str(pipeline() / "workflow" / "Snakefile")


def pipeline() -> Path:
    """The folder of the Snakefile: the checkout's, or the copy that a wheel carries."""
    package = Path(str(files("hbounds")))
    installed = package / "pipeline"
    return installed if (installed / "Snakefile").exists() else package.parents[1]


def _profile(name: str) -> Path:
    """Snakemake ignores a profile that does not exist, and would train on the login node."""
    shipped = pipeline() / "workflow" / "profiles"
    for place in (Path(name), Path("profiles") / name, shipped / name):
        if place.is_file() or any(place.glob("*.yaml")):
            return place.resolve()
    with under("--workflow-profile"):
        known = sorted(path.name for path in shipped.iterdir())
        raise unknown("profile (no such folder with a config.yaml)", name, known)
