import asyncio
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as plugin

from hbounds.pipeline.cluster.slurm import OUTAGE, Statuses, watch_slurm


def answers(tool, *polls):
    """What the plugin is told of job 7 at each (time, answer)."""
    times = iter(time for time, _ in polls)
    statuses = Statuses(lambda: next(times))
    return [statuses.mended(found, ["7"], tool).get("7") for _, found in polls]


def test_a_job_outlasts_an_outage_but_a_long_one_stops_the_sweep():
    polls = [(0, None), (OUTAGE - 1, {"7": "RUNNING"}), (OUTAGE + 1, None)]
    assert answers("squeue", *polls) == ["PENDING", "RUNNING", "PENDING"]
    with pytest.raises(TimeoutError, match="has not answered for 15 minutes"):
        answers("squeue", (0, None), (OUTAGE + 1, None))


def test_a_preempted_job_is_retried_unless_slurm_requeues_it():
    polls = [(0, "PREEMPTED"), (40, "PENDING"), (80, "PREEMPTED"), (120, "PREEMPTED")]
    found = answers("sacct", *((time, {"7": state}) for time, state in polls))
    assert found == ["PREEMPTED", "PENDING", "PREEMPTED", "CANCELLED"]


def test_a_forgotten_job_ends_but_the_accounts_get_time_to_list_it():
    assert answers("squeue", (0, {}), (40, {})) == [None, "UNKNOWN"]
    assert answers("sacct", (0, {}), (40, {}), (700, {})) == [None, None, "UNKNOWN"]


def test_a_job_that_someone_cancels_is_cancelled():
    assert answers("sacct", (0, {"7": "CANCELLED by 1000"})) == ["CANCELLED"]


def test_squeue_asks_each_cluster_that_has_a_job(monkeypatch):
    queues = {"squeue": {"7": "RUNNING"}, "squeue --clusters far": {"8": "PENDING"}}

    async def query(command, logger):
        return queues[command], 0.1

    async def check(executor, jobs):
        yield (await plugin.query_job_status("squeue", None))[0]

    async def told(jobs):
        return [answer async for answer in plugin.Executor.check_active_jobs(None, jobs)]

    monkeypatch.setattr(plugin, "query_job_status", query)
    monkeypatch.setattr(plugin.Executor, "check_active_jobs", check)
    watch_slurm()
    jobs = [
        SimpleNamespace(external_jobid=number, job=SimpleNamespace(resources=resources))
        for number, resources in (("7", {}), ("8", {"clusters": "far"}))
    ]
    assert asyncio.run(told(jobs)) == [{"7": "RUNNING", "8": "PENDING"}]
