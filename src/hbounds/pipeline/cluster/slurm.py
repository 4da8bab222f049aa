"""What the SLURM plugin is told of its jobs, mended so that a sweep cannot wait for ever.

Version 2.8 drops every job when one status query fails, and waits without end for a job that was
preempted, that a user cancelled or that SLURM has forgotten. Its `squeue` asks only the local
cluster.
"""

import shlex
import time
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from hbounds.core.errors import InputError

OUTAGE = 900.0  # seconds without an answer, after which the sweep stops
_PREEMPTED = 10.0  # seconds; a job that SLURM requeues is pending again by then
_ABSENT = {"squeue": 10.0, "sacct": 600.0}  # a new job can take minutes to reach the accounts


@dataclass
class Statuses:
    clock: Callable[[], float] = time.monotonic
    _since: dict[tuple[str, str | None], float] = field(default_factory=dict)

    def mended(
        self, found: dict[str, str] | None, active: Iterable[str], tool: str
    ) -> dict[str, str]:
        """From one query's answer, if it had one."""
        now, before = self.clock(), self._since
        if found is None:
            if now - before.setdefault(("", None), now) > OUTAGE:
                raise TimeoutError(
                    f"`{tool}` has not answered for {OUTAGE / 60:.0f} minutes. Once SLURM is back, "
                    "run the same command: finished work is kept"
                )
            return dict.fromkeys(active, "PENDING")
        found = {job: state.split()[0] for job, state in found.items() if state}  # "CANCELLED by 7"
        states = {job: found.get(job, found.get(job.partition("_")[0])) for job in active}
        self._since = {pair: before.get(pair, now) for pair in states.items()}
        mended = dict(found)
        for (job, state), since in self._since.items():
            if state == "PREEMPTED" and now - since >= _PREEMPTED:
                mended[job] = "CANCELLED"  # and so it is retried
            elif state is None and now - since >= _ABSENT.get(tool, 600.0):
                mended[job] = "UNKNOWN"  # and so its output decides
        return mended


def watch_slurm() -> None:
    import snakemake_executor_plugin_slurm as plugin

    try:
        query, check = plugin.query_job_status, plugin.Executor.check_active_jobs
    except AttributeError as error:
        raise InputError(
            f"hbounds cannot watch this version of the SLURM plugin ({error}); upgrade hbounds, or "
            "run `pip install 'snakemake-executor-plugin-slurm==2.8.*'`"
        ) from None
    if query.__module__ == __name__:  # by another module of this workflow
        return
    statuses, active = Statuses(), dict[str, str]()  # each job's cluster

    async def checking(executor: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        active.clear()
        for job in jobs:
            named = map(job.job.resources.get, ("cluster", "clusters", "slurm_cluster"))
            active[job.external_jobid] = str(next(filter(None, named), ""))
        async for job in check(executor, jobs):
            yield job

    async def querying(command: str, logger: Any) -> tuple[dict[str, str], float]:
        tool = command.split()[0]
        clusters = sorted(set(active.values())) if tool == "squeue" else [""]
        options = (f" --clusters {shlex.quote(name)}" if name else "" for name in clusters)
        answers = [await query(command + option, logger) for option in options]
        parts = [found for found, _ in answers if found is not None]
        found = dict(ChainMap(*parts)) if len(parts) == len(answers) else None
        return statuses.mended(found, active, tool), sum(seconds or 0.0 for _, seconds in answers)

    plugin.query_job_status, plugin.Executor.check_active_jobs = querying, checking
