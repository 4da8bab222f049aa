"""All that hbounds needs of Snakemake and that its manual does not promise."""

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError

INTERNALS = (
    "config_settings.configfiles",
    "config_settings.config_args",
    "is_main_process",
    "modifier.is_main_snakefile",
    "local_exec",
    "global_resources",
)


@dataclass(frozen=True)
class Internals:
    """Of a Snakefile's `workflow`. A version of Snakemake that lacks one is refused."""

    workflow: Any

    def __post_init__(self) -> None:
        from snakemake import __version__

        for name in INTERNALS:
            try:
                attrgetter(name)(self.workflow)
            except AttributeError:
                raise InputError(
                    f"hbounds needs `workflow.{name}`, which Snakemake {__version__} lacks; "
                    "upgrade hbounds, or run `pip install 'snakemake==9.27.*'`"
                ) from None

    @property
    def config_files(self) -> list[Path]:
        """Those of `--configfile`."""
        return [Path(file) for file in self.workflow.config_settings.configfiles]

    def give_queued_jobs(self, config_file: Path) -> None:
        """In place of the user's `--configfile`, which each job would read again at its start."""
        self.workflow.config_settings.configfiles = [config_file]

    @property
    def config_entries(self) -> list[str]:
        """Those of `--config`, as typed. Snakemake's own reading makes a number of 2024_01_05."""
        return list(self.workflow.config_settings.config_args or ())

    @property
    def is_queued_job(self) -> bool:
        """Whether this process reads the Snakefile again, on a cluster's node."""
        return not self.workflow.is_main_process

    @property
    def is_module(self) -> bool:
        return not self.workflow.modifier.is_main_snakefile()

    @property
    def runs_locally(self) -> bool:
        """It is known only once the rules have been read."""
        return self.workflow.local_exec

    def limit_local_gpus(self, cards: int) -> None:
        """To so many of the resource `local_gpu`, unless `--resources gpu=N` sets the limit."""
        if "gpu" not in self.workflow.global_resources:
            self.workflow.global_resources["local_gpu"] = cards
