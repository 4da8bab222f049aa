"""The Snakemake process that runs the workflow. Only this file uses Snakemake's internals."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

import hbounds
from hbounds.config.file import read_entries
from hbounds.config.parsing import parse_config
from hbounds.core.console import prepare_stdout
from hbounds.core.errors import InputError, under
from hbounds.core.files import digest, write_text
from hbounds.pipeline.cluster.gpus import local_gpus, pytorch_can_use_them
from hbounds.pipeline.cluster.slurm import watch_slurm
from hbounds.pipeline.cluster.stopping import stop_on_signals
from hbounds.pipeline.planning.planner import plan_config
from hbounds.pipeline.planning.schedule import Schedule
from hbounds.store.plan import Plan

WATCHED = "HBOUNDS_WATCHED"  # set where `hbounds run` prints the closing words itself
INTERNALS = (
    *("overwrite_configfiles", "is_main_process", "local_exec", "register_resource"),
    *("output_settings.dryrun", "resource_settings.nodes"),
    *("config_settings.configfiles", "config_settings.config_args", "current_basedir"),
    *("resource_settings.resources", "resource_settings.cores"),
    *("deployment_settings.deployment_method", "modifier.is_main_snakefile"),
    "modifier.path_modifier.prefix",
)


def host_of(workflow: Any, config: Mapping[str, Any]) -> "Host":
    """Plan in Snakemake's main process, and make its cluster jobs read the frozen plan."""
    try:
        _require_internals(workflow)
        is_module = not workflow.modifier.is_main_snakefile()
        schedule = _of_module(workflow, config) if is_module else _own(workflow)
        # The executor is not known while the Snakefile is read, but a remote one needs `--jobs`.
        if workflow.is_main_process and workflow.resource_settings.nodes is not None:
            watch_slurm()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)
    workflow.register_resource("mlflow", 1)
    return Host(workflow, schedule, is_module)


def _require_internals(workflow: Any) -> None:
    from snakemake import __version__

    for name in INTERNALS:
        try:
            attrgetter(name)(workflow)
        except AttributeError:
            raise InputError(
                f"hbounds needs `workflow.{name}`, which Snakemake {__version__} lacks; upgrade "
                "hbounds, or run `pip install 'snakemake==9.27.*'`"
            ) from None


def _own(workflow: Any) -> Schedule:
    files = workflow.overwrite_configfiles
    if not workflow.is_main_process:
        return Schedule(Plan.pointed_at(Path(files[-1])))
    if len(files) > 1:
        raise InputError("give one --configfile; several are not merged")
    default = Path(str(workflow.current_basedir)).parent / "config" / "config.yaml"
    overrides = read_entries(workflow.config_settings.config_args or ())
    path = Path(files[0]) if files else default
    schedule = Schedule.begin(path, overrides, workflow.output_settings.dryrun)
    workflow.config_settings.configfiles = [schedule.plan.pointer().absolute()]
    return schedule


def _of_module(workflow: Any, config: Mapping[str, Any]) -> Schedule:
    """The module's config is the sweep's, or names its file as `configfile`."""
    with under("module"):
        if workflow.modifier.path_modifier.prefix:
            raise InputError(
                "`prefix` would hide the results from hbounds; set the config's `output`"
            )
        if not config:
            raise InputError('give it `config:`, a sweep\'s keys or {"configfile": "sweep.yaml"}')
    # A queued job parses the Snakefile again, and must find the plan that was submitted.
    frozen = Path(".snakemake", "hbounds", digest(repr(config)))
    if not workflow.is_main_process:
        if not frozen.exists():
            raise InputError("the module's config changed while this job was queued; run it again")
        return Schedule(Plan.pointed_at(frozen))
    dry = workflow.output_settings.dryrun
    if "configfile" in config:
        overrides = {key: value for key, value in config.items() if key != "configfile"}
        schedule = Schedule.begin(Path(config["configfile"]), overrides, dry)
    else:
        with under("the module's config"):
            parsed = parse_config(config, Path())
        schedule = Schedule.of(plan_config(parsed, "the module's config", not dry), dry)
    write_text(frozen, json.dumps({"plan": str(schedule.plan.path)}))
    return schedule


@dataclass(frozen=True)
class Host:
    workflow: Any
    schedule: Schedule
    is_module: bool

    @cached_property
    def _python(self) -> list[str]:
        if "CONDA" not in {m.name for m in self.workflow.deployment_settings.deployment_method}:
            return [sys.executable]
        # A folder with this package alone, so that the environment supplies all the others.
        package = Path(hbounds.__file__).parent
        link = self.schedule.plan.root.absolute() / "plans" / digest(str(package)) / "hbounds"
        link.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(package)
        return ["env", f"PYTHONPATH={link.parent}", "python"]

    def step(self, *words: str) -> Callable[[Any], str]:
        """A rule's command, as a function of its wildcards."""
        start = [*self._python, "-m", "hbounds.cli.steps", str(self.schedule.plan.path)]
        return lambda wildcards: shlex.join([*start, *(w.format(**wildcards) for w in words)])

    def priority(self, kind: str) -> Callable[[Any], float]:
        """Training first, and then the longest job, so that no core is left with one at the end."""
        job, top = self.schedule.job, 2 if kind == "run" else 1
        return lambda wildcards: top - 1 / (1 + job(f"{kind}-{wildcards.id}").seconds)

    def resources(self, kind: str) -> dict[str, Any]:
        sweep = self.schedule
        return (self._gpu if kind != "calibrate" else {}) | {
            "mem_mb": lambda wildcards, attempt: sweep.megabytes(f"{kind}-{wildcards.id}", attempt),
            "mem_mb_per_cpu": 0,  # a site's default for it would win over `mem_mb`
            "runtime": lambda wildcards, attempt: sweep.minutes(f"{kind}-{wildcards.id}", attempt),
        }

    def _cards(self) -> int:
        """How many of this machine's GPUs a local job would train on."""
        config = self.schedule.plan.config
        cards = 0 if config.device == "cpu" else local_gpus()
        # Under `device: auto` a job falls back to the CPU. A conda job's PyTorch is not at hand.
        may_fall_back = cards and not config.needs_gpu and self._python == [sys.executable]
        return 0 if may_fall_back and not pytorch_can_use_them() else cards

    @cached_property
    def _gpu(self) -> dict[str, Any]:
        """What a training job asks for."""
        config = self.schedule.plan.config
        asked = int(config.needs_gpu or config.resources.gpu)
        if not (cards := self._cards()):
            return {"gpu": 1} if asked else {}

        # The executor is known only once the rules are read. Locally, a card takes one job.
        if "gpu" not in self.workflow.resource_settings.resources:
            self.workflow.register_resource("local_gpu", cards)
        return {
            "gpu": lambda wildcards: int(self.workflow.local_exec or asked),
            "local_gpu": lambda wildcards: int(self.workflow.local_exec),
        }

    @property
    def drawing(self) -> tuple[int, int]:
        """The report's threads and workers. MLflow is left a core, which it soon gives up."""
        cores = self.workflow.resource_settings.cores or 1
        return max(1, min(4, cores - 1)), min(4, cores)

    def on_start(self) -> None:
        stop_on_signals(self.schedule.plan, self.workflow.local_exec)

    def on_success(self) -> None:
        if WATCHED not in os.environ and self.schedule.plan.receipt("report").exists():
            prepare_stdout()
            print(self.schedule.closing_words())
