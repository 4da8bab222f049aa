"""Trying a user's losses and networks before any job starts, and keeping what that showed.

The trial itself is `pipeline/jobs/trial.py`, in a process of its own, which keeps PyTorch out of
planning. It notes each network's size, and each file that the code reads. Those files' bytes then
count as part of the code, so that changing one changes the ids.
"""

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
from tempfile import TemporaryDirectory
from typing import Any

from hbounds.config.frozen import freeze
from hbounds.config.grid import Cell, Config
from hbounds.core.errors import InputError, note
from hbounds.core.files import digest, sha256, stored_json, write_text
from hbounds.core.signals import noting_signals
from hbounds.hypotheses.size import Size
from hbounds.losses.spec import LossSpec
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.store.records import FORMAT, Store
from hbounds.training.objectives import Objective

_SECONDS_BEFORE_NOTE = 15  # after which a user may think that the run hangs


def own_losses(config: Config) -> list[LossSpec]:
    """Those with a user's code, also among the warm starts."""
    specs = (spec for choice in config.losses for spec in (choice.spec, choice.warm_start))
    return [spec for spec in specs if spec and spec.code]


def own_networks(config: Config) -> list[Any]:
    """The named sets of kind `module`."""
    return [named for named in config.hypotheses if hasattr(named.set, "factory")]


def tracing_objectives(config: Config) -> list[Objective]:
    """Those that will need a network's graph."""
    return [objective for objective in config.objective if objective.traces and any(config.gamma)]


def has_own_code(cell: Cell) -> bool:
    warm_start = cell.loss.warm_start
    has_own_loss = cell.loss.spec.code or (warm_start and warm_start.code)
    return bool(has_own_loss) or hasattr(cell.set, "factory")


def is_trial_due(config: Config) -> bool:
    """Whether there is a user's code that has not passed the trial in these circumstances."""
    has_code = own_losses(config) or own_networks(config)
    return bool(has_code) and not _passed_file(Plan(config, jobs={})).exists()


def try_out(config: Config) -> None:
    if is_trial_due(config):
        plan = Plan(config, jobs={})
        with TemporaryDirectory() as folder:
            plan.save(file := Path(folder, "plan.json"))
            _run_trial(file, config)
        write_text(_passed_file(plan), "")  # named anew, since the trial may have read new files


def _passed_file(plan: Plan) -> Path:
    """Its name hashes all that the trial's outcome depends on."""
    config = plan.config
    code = (*own_losses(config), *(named.set for named in own_networks(config)))
    circumstances = [
        freeze(code),
        list(stored_descriptions(plan)),
        str(Path.cwd()),
        FORMAT,
        bool(tracing_objectives(config)),
        [len(dataset.target.actions) for dataset in config.datasets],
        [choice.is_weighted for choice in config.losses],
        [freeze(dataset.corruption) for dataset in config.datasets],
    ]
    files_read = with_reads(plan.store, config).reads
    return plan.store.folder / "trials" / digest([circumstances, files_read])


def _run_trial(plan_file: Path, config: Config) -> None:
    """It ends itself at `limits.trial_seconds`, so it cannot outlast even a killed planner."""
    command = [sys.executable, "-m", "hbounds.cli.steps", "trial", str(plan_file)]
    printed = None
    with (
        noting_signals() as signals,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trial,
    ):
        for seconds_waited in count(1):
            with suppress(subprocess.TimeoutExpired):
                _, printed = trial.communicate(timeout=1)
            if printed is not None or signals:
                break
            if seconds_waited == _SECONDS_BEFORE_NOTE:
                limit = config.limits.trial_seconds
                note(f"your own code is still in its trial, which may take up to {limit} seconds")
        trial.kill()
    for kind in signals:  # they were held back until the trial was gone
        signal.raise_signal(kind)
    if printed is None or trial.returncode:
        raise InputError(_fault((printed or "the trial was stopped").strip(), config))
    print(printed, end="", file=sys.stderr)


def _fault(printed: str, config: Config) -> str:
    """The message for a failed trial.

    At its time limit, `faulthandler` prints where each thread was, the innermost call first.
    """
    timeout = re.search(r"^Timeout \([\d:.]+\)!", printed, re.MULTILINE)
    if not timeout:
        return printed.removeprefix("error: ")
    calls = re.findall(r'File "(.*)", line (\d+)', printed[timeout.end() :])
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), "<")
    places = [f" at {file}, line {line}" for file, line in calls if not file.startswith(libraries)]
    place = places[0] if places else ""
    seconds = config.limits.trial_seconds
    return (
        f"your code was still running{place} at the trial's limit of {seconds} seconds; mend it, "
        f"or raise that with `limits: {{trial_seconds: {2 * seconds}}}`"
    )


# The sizes of networks.


def note_size(store: Store, hypothesis: Any, data_id: str, size: Size) -> None:
    write_text(_size_file(store, hypothesis, data_id), json.dumps(size))


def measured_sizes(store: Store, config: Config, data_id: str) -> dict[str, Size]:
    """By label, of the networks that a trial has run on this data."""
    sizes = {}
    for named in own_networks(config):
        file = _size_file(store, named.set, data_id)
        if file.exists():
            with stored_json(file) as content:
                sizes[named.label] = Size(*content)
    return sizes


def _size_file(store: Store, hypothesis: Any, data_id: str) -> Path:
    return (
        store.folder / "sizes" / f"{digest([hypothesis.factory.canonical_source(), data_id])}.json"
    )


# The files that code reads. Its `subject` is a loss's spec or a hypothesis set.


def note_reads(store: Store, subject: Any, files: Iterable[Path]) -> None:
    names = sorted(os.path.relpath(file, store.folder.resolve()) for file in files)
    listing = _listing(store, subject)
    if names or listing.exists():
        write_text(listing, json.dumps(names))


def note_pretrained(store: Store, hypothesis: Any, is_pretrained: bool) -> None:
    """That its factory loads trained weights by itself."""
    marker = _pretrained_marker(store, hypothesis)
    if is_pretrained:
        write_text(marker, "")
    else:
        marker.unlink(missing_ok=True)


def with_reads(store: Store, config: Config) -> Config:
    """With the bytes of each file that some code read in its trial as a part of that code.

    A network that was found to load trained weights is marked so.
    """
    checksums: dict[str, str] = {}

    def amended(subject: Any, code_field: str) -> Any:
        code = getattr(subject, code_field, None)
        if not code or not _listing(store, subject).exists():
            return subject
        with stored_json(_listing(store, subject)) as names:
            files = [str((store.folder / name).resolve()) for name in names]
        for file in files:
            if file not in checksums:
                checksums[file] = _checksum(Path(file))
        arrays = sorted({*code.arrays, *(checksums[file] for file in files)})
        return replace(subject, **{code_field: replace(code, arrays=tuple(arrays))})

    losses = tuple(
        replace(loss, spec=amended(loss.spec, "code"), warm_start=amended(loss.warm_start, "code"))
        for loss in config.losses
    )
    sets = []
    for named in config.hypotheses:
        hypothesis = amended(named.set, "factory")
        if _pretrained_marker(store, named.set).exists():
            hypothesis = replace(hypothesis, pretrained=True)
        sets.append(replace(named, set=hypothesis))
    reads = tuple(sorted(checksums.items()))
    return replace(config, losses=losses, hypotheses=tuple(sets), reads=reads)


def require_unchanged(config: Config) -> None:
    """A job would otherwise store the results of a new file under the id of the old one."""
    for file, planned in config.reads:
        if _checksum(Path(file)) != planned:
            raise InputError(f"{file} changed after the sweep was planned; run the sweep again")


def _listing(store: Store, subject: Any) -> Path:
    return store.folder / "reads" / f"{digest(subject.identity())}.json"


def _pretrained_marker(store: Store, hypothesis: Any) -> Path:
    return _listing(store, hypothesis).with_suffix(".pretrained")


def _checksum(file: Path) -> str:
    return sha256(file) if file.is_file() else "missing"
