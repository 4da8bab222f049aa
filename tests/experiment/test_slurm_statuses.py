import pytest

from hbounds.experiment.cluster.slurm import OUTAGE, Statuses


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
