"""A sweep as the Snakefile sees it: each rule's inputs, command and resources, and the handlers.

Jobs read a frozen plan, so editing the config while they are queued changes nothing. Until the data
are prepared and a user's network is tried, the memory and time that Snakemake shows are guesses.
"""

import atexit
import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from shlex import join
from typing import Any

from hbounds.config.wildcards import cells_by_dataset
from hbounds.core.console import collect_garbage_seldom, prepare_stdout
from hbounds.core.errors import InputError, unknown
from hbounds.pipeline.cluster.configs import frozen_config
from hbounds.pipeline.cluster.gpus import local_gpus, pytorch_can_use_them
from hbounds.pipeline.cluster.internals import Internals
from hbounds.pipeline.cluster.launcher import STEPS, write_launcher
from hbounds.pipeline.cluster.questions import only_asks
from hbounds.pipeline.cluster.slurm import watch_slurm
from hbounds.pipeline.cluster.stopping import stop_on_signals
from hbounds.pipeline.planning.cost import preparation_megabytes
from hbounds.pipeline.planning.schedule import VIEWS, Schedule
from hbounds.pipeline.planning.shapes import guessed_shape
from hbounds.store.closing import closing_words
from hbounds.store.plan import Job, Plan
from hbounds.store.progress import claimed
from hbounds.store.stamps import is_stamped

WATCHED = "HBOUNDS_WATCHED"  # set where `hbounds run` prints the closing words itself
_PREPARATION_MINUTES = 60  # on a cluster's node, with any download

Wildcards = Any  # Snakemake's


def host_of(workflow: Any, config: Mapping[str, Any]) -> "Host":
    """From a Snakefile's globals. It reads the config, and writes nothing into the results."""
    collect_garbage_seldom()
    with _exiting_on_error():
        snakemake = Internals(workflow)
        host = Host(snakemake, Schedule(frozen_config(snakemake, config)))
        watch_slurm()
    # Snakemake calls no handler of a module.
    if snakemake.is_module and not (snakemake.is_queued_job or only_asks(sys.argv[1:])):
        host.begin()
        atexit.register(host.end)
    return host


@contextmanager
def _exiting_on_error() -> Iterator[None]:
    """With one line, where Snakemake would print a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)


class Host:
    def __init__(self, snakemake: Internals, schedule: Schedule) -> None:
        self.snakemake = snakemake
        self.schedule = schedule
        self.config = schedule.config
        self.root = schedule.root
        self._lock = ExitStack()
        self._publisher: subprocess.Popen[bytes] | None = None

    # Inputs. Each is a function of the wildcards, so that a queued job works out only its own.

    def targets(self) -> list[Path]:
        return [self.schedule.step(name).output for name in VIEWS]

    def config_for(self, rule: str) -> Callable[[Wildcards], Any]:
        file = self.schedule.frozen.path.absolute()  # which a module's `prefix` leaves alone
        return lambda wildcards: self._input(file, _name(rule, wildcards))

    def plan_for(self, rule: str) -> Callable[[Wildcards], Any]:
        return lambda wildcards: self._input(self._plan_file, _name(rule, wildcards))

    def _input(self, file: Path, name: str) -> Any:
        """A file that is renewed whenever a step is due. It must not set off the others."""
        from snakemake.io import ancient

        if self.snakemake.is_queued_job:
            return file
        with _exiting_on_error():
            self._require_step(name)
            return file if self.schedule.is_due(name) else ancient(file)

    def _require_step(self, name: str) -> None:
        """A user may have asked for any path that fits a rule's pattern."""
        known = [*self.schedule.steps, *self.schedule.dataset_tables]
        if name not in known:
            raise unknown("job", name, known)

    def prepared_files(self, wildcards: Wildcards) -> list[Path]:
        return [self.schedule.step(name).output for name in self.schedule.preparations]

    def job_outputs(self, wildcards: Wildcards) -> list[Path]:
        """Of all jobs, or of one `{dataset}`'s."""
        dataset = wildcards.get("dataset")
        names = self.schedule.jobs_of(dataset) if dataset else self.schedule.draft.jobs
        return [self.schedule.step(name).output for name in names]

    @property
    def _plan_file(self) -> Path:
        return self.schedule.step("plan").output

    # Commands and resources.

    def command(self, rule: str) -> Callable[[Wildcards, Any], str]:
        """The start of a rule's shell command, to which the rule adds its files."""

        def start(wildcards: Wildcards, output: Any) -> str:
            if Path(output[0]) != self.schedule.step(_name(rule, wildcards)).output:
                with _exiting_on_error():
                    raise InputError(
                        "module: `prefix` would hide the results from hbounds; "
                        "set the config's `output`"
                    )
            return join(["sh", str(self._launcher), rule])

        return start

    @cached_property
    def _launcher(self) -> Path:
        return write_launcher()

    def _job(self, rule: str, wildcards: Wildcards) -> Job:
        """Once the `plan` step has run, its estimates come from the prepared data."""
        plan = self._submitted_plan if self.snakemake.is_queued_job else self.schedule.plan
        return plan.jobs[_name(rule, wildcards)]

    @cached_property
    def _submitted_plan(self) -> Plan:
        return Plan.load(self._plan_file)

    def priority(self, rule: str) -> Callable[[Wildcards], float]:
        """Training first, and then the longest job, so that no core is left with one at the end."""
        top = 2 if rule == "train" else 1
        return lambda wildcards: top - 1 / (2 + self._job(rule, wildcards).seconds)

    def resources(self, rule: str) -> dict[str, Any]:
        def megabytes(wildcards: Wildcards) -> int:
            return self._job(rule, wildcards).megabytes

        def minutes(wildcards: Wildcards) -> int:
            """Three times the estimate, for a slower node, and five minutes to start."""
            return math.ceil(5 + 3 * self._job(rule, wildcards).seconds / 60)

        gpus = {} if rule == "calibrate" else self._gpus
        return _doubled_on_retries(megabytes, minutes) | gpus

    def preparation_resources(self) -> dict[str, Any]:
        def megabytes(wildcards: Wildcards) -> int:
            cells = cells_by_dataset(self.config)[wildcards.dataset]
            return preparation_megabytes(guessed_shape(cells[0].dataset))

        return _doubled_on_retries(megabytes, lambda wildcards: _PREPARATION_MINUTES)

    @cached_property
    def _gpus(self) -> dict[str, Any]:
        """What a training job asks for. On this machine, a card takes one job at a time."""
        asked = int(self.config.needs_gpu or self.config.resources.gpu)
        cards = self._local_cards()
        if not cards:
            return {"gpu": 1} if asked else {}
        self.snakemake.limit_local_gpus(cards)
        return {
            "gpu": lambda wildcards: int(self.snakemake.runs_locally or asked),
            "local_gpu": lambda wildcards: int(self.snakemake.runs_locally),
        }

    def _local_cards(self) -> int:
        """How many of this machine's GPUs a local job would train on."""
        cards = 0 if self.config.device == "cpu" else local_gpus()
        falls_back_to_cpu = cards and not self.config.needs_gpu and not pytorch_can_use_them()
        return 0 if falls_back_to_cpu else cards

    # Handlers.

    def begin(self) -> None:
        """Take the sweep's lock, and start the publisher if any cell is to be trained."""
        with _exiting_on_error():
            self._lock = claimed(self.root)
            draft = self.schedule.draft
            draft.store.create()
            for name in (*self.schedule.preparations, "plan"):
                draft.step(name).failure.unlink(missing_ok=True)
            training = [name for name, job in draft.jobs.items() if job.kind == "train"]
            if any(map(self.schedule.is_due, training)):
                self._start_publisher()
        if not self.snakemake.is_module:
            stop_on_signals(self.snakemake.runs_locally)

    def _start_publisher(self) -> None:
        """It waits for the new plan. It ends when its input closes, as when this process dies."""
        log = self.schedule.step("follow").log
        log.parent.mkdir(exist_ok=True)
        last_plan_time = str(self.schedule.last_plan_time)
        command = [sys.executable, "-m", STEPS, "follow", str(self._plan_file), last_plan_time]
        with log.open("w") as stream:
            self._publisher = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=stream, stderr=stream
            )

    def end(self) -> None:
        """The lock goes first, so that the publisher takes a job that was killed to have failed."""
        self._lock.close()
        if self._publisher:
            self._publisher.communicate()
            self._publisher = None

    def print_closing_words(self) -> None:
        if WATCHED not in os.environ and is_stamped(self.schedule.plan, "report"):
            prepare_stdout()
            print(closing_words(self.root))


def _name(rule: str, wildcards: Wildcards) -> str:
    """Of the rule's step at those wildcards."""
    order = ("dataset", "hypothesis", "gamma", "part", "classes")
    return "/".join([rule, *filter(None, map(wildcards.get, order))])


def _doubled_on_retries(
    megabytes: Callable[[Wildcards], int], minutes: Callable[[Wildcards], int]
) -> dict[str, Any]:
    return {
        "mem_mb": lambda wildcards, attempt: megabytes(wildcards) * 2 ** (attempt - 1),
        "mem_mb_per_cpu": 0,  # a site's default for it would win over `mem_mb`
        "runtime": lambda wildcards, attempt: minutes(wildcards) * 2 ** (attempt - 1),
    }
