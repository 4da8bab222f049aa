"""The trial of a config's own code, and the files that the code was seen to read."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from hbounds.config.frozen import freeze
from hbounds.config.grid import Config
from hbounds.core.errors import InputError, note
from hbounds.core.files import digest, sha256, stored_json, write_text
from hbounds.core.signals import noting_signals
from hbounds.hypotheses.size import Size
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.store.records import FORMAT, Store

_PATIENCE = 15  # seconds


def own_losses(config: Config) -> list[Any]:
    specs = (spec for choice in config.losses for spec in (choice.spec, choice.warm_start))
    return [spec for spec in specs if spec and spec.code]


def own_networks(config: Config) -> list[Any]:
    return [named for named in config.hypotheses if hasattr(named.set, "factory")]


def tracing_objectives(config: Config) -> list[Any]:
    """Those that will need a network's graph."""
    return [objective for objective in config.objective if objective.traces and any(config.gamma)]


def try_out(config: Config) -> None:
    """In a process of its own, which keeps PyTorch out of this one."""
    code = (*own_losses(config), *(named.set for named in own_networks(config)))
    if not code:
        return
    plan = Plan(config.root, config, {})
    tried = [freeze(code), list(stored_descriptions(plan)), str(Path.cwd()), FORMAT]
    tried += [bool(tracing_objectives(config)), [len(d.target.actions) for d in config.datasets]]
    tried += [[choice.is_weighted for choice in config.losses]]

    def passed() -> Path:
        return plan.receipt(f"trial-{digest([tried, with_reads(plan.store, config).reads])}")

    if not passed().exists():
        plan.save()
        _run_trial(plan)
        write_text(passed(), "")


def _run_trial(plan: Plan) -> None:
    """It ends itself at `limits.trial_seconds`, so it cannot outlast even a killed planner."""
    command, said = [sys.executable, "-m", "hbounds.cli.steps", str(plan.path), "trial"], None
    with (
        noting_signals() as signals,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trial,
    ):
        for waited in count(1):
            with suppress(subprocess.TimeoutExpired):
                said = trial.communicate(timeout=1)[1]
            if said is not None or signals:
                break
            if waited == _PATIENCE:
                most = plan.config.limits.trial_seconds
                note(f"your own code is still in its trial, which may take up to {most} seconds")
        trial.kill()
    for kind in signals:
        signal.raise_signal(kind)
    if said is None or trial.returncode:
        raise InputError(_fault((said or "the trial was stopped").strip(), plan.config))
    print(said, end="", file=sys.stderr)


def _fault(said: str, config: Config) -> str:
    """From what the trial printed. At its limit that is where each thread was, innermost first."""
    if not (late := re.search(r"^Timeout \([\d:.]+\)!", said, re.MULTILINE)):
        return said.removeprefix("error: ")
    places = re.findall(r'File "(.*)", line (\d+)', said[late.end() :])
    libraries = sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), "<"
    own = next((f" at {f}, line {n}" for f, n in places if not f.startswith(libraries)), "")
    seconds = config.limits.trial_seconds
    return (
        f"your code was still running{own} at the trial's limit of {seconds} seconds; mend it, "
        f"or raise that with `limits: {{trial_seconds: {2 * seconds}}}`"
    )


def note_reads(store: Store, subject: Any, files: Iterable[Path]) -> None:
    """Of a loss's spec or a hypothesis set."""
    listed = sorted(os.path.relpath(file, store.folder.resolve()) for file in files)
    if listed or _listing(store, subject).exists():
        write_text(_listing(store, subject), json.dumps(listed))


def note_size(store: Store, hypothesis: Any, data_id: str, size: Size) -> None:
    write_text(_size_file(store, hypothesis, data_id), json.dumps(size))


def measured_sizes(store: Store, config: Config, data_id: str) -> dict[str, Size]:
    """By label, of the networks that a trial has run on this data."""
    sizes = {}
    for named in own_networks(config):
        if (file := _size_file(store, named.set, data_id)).exists():
            with stored_json(file) as content:
                sizes[named.label] = Size(*content)
    return sizes


def _size_file(store: Store, hypothesis: Any, data_id: str) -> Path:
    return store.folder / "sizes" / f"{digest([hypothesis.factory.essence(), data_id])}.json"


def with_reads(store: Store, config: Config) -> Config:
    """With the bytes of each file that some code read in its trial as a part of that code."""
    reads: dict[str, str] = {}

    def amended(subject: Any, field: str) -> Any:
        code = getattr(subject, field, None)
        if not (code and (listing := _listing(store, subject)).exists()):
            return subject
        with stored_json(listing) as names:
            files = [(store.folder / name).resolve() for name in names]
        reads.update({str(file): _contents(file) for file in files if str(file) not in reads})
        hashes = {*code.arrays, *(reads[str(file)] for file in files)}
        return replace(subject, **{field: replace(code, arrays=tuple(sorted(hashes)))})

    losses = tuple(
        replace(c, spec=amended(c.spec, "code"), warm_start=amended(c.warm_start, "code"))
        for c in config.losses
    )
    sets = tuple(replace(named, set=amended(named.set, "factory")) for named in config.hypotheses)
    return replace(config, losses=losses, hypotheses=sets, reads=tuple(sorted(reads.items())))


def require_unchanged(config: Config) -> None:
    for file, planned in config.reads:
        if _contents(Path(file)) != planned:
            raise InputError(f"{file} changed after the sweep was planned; run the sweep again")


def _listing(store: Store, subject: Any) -> Path:
    return store.folder / "reads" / f"{digest(subject.identity())}.json"


def _contents(file: Path) -> str:
    return sha256(file) if file.is_file() else "missing"
