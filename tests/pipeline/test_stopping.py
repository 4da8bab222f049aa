"""Signals at random moments, to the process and its group. HBOUNDS_SIGNALS=40 is the long form."""

import os
import random
import signal
import subprocess
import time

import psutil
import pytest

from hbounds.config.file import read_config
from hbounds.pipeline.planning.planner import draft_plan
from hbounds.store.progress import failures, is_running
from tests.sweeps import ROOT, environment, write_config

ROUNDS = int(os.environ.get("HBOUNDS_SIGNALS", "4"))
WAYS = [(signal.SIGTERM, os.killpg), (signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)]


def survivors(group):
    def in_group(process):
        try:
            return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE
        except (OSError, psutil.Error):
            return False

    return list(filter(in_group, psutil.process_iter()))


@pytest.mark.parametrize("turn", range(ROUNDS))
def test_a_signal_stops_the_sweep_frees_its_lock_and_leaves_no_job(tmp_path, turn):
    rng, (kind, send) = random.Random(turn), WAYS[turn % 3]
    path = write_config(tmp_path, gamma=[0, 0.05], training={"steps": 10**6})
    plan, bare = draft_plan(read_config(path)), turn % 4 == 3
    words = ["snakemake", "-s", ROOT / "Snakefile", "--configfile"] if bare else ["hbounds", "run"]
    with (
        (log := tmp_path / "printed").open("w") as stream,
        subprocess.Popen(
            [*words, path],
            cwd=tmp_path,
            env=environment(),
            stdout=stream,
            stderr=stream,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as run,
    ):
        try:
            early = turn % 2 and not bare  # while the data are prepared, or the plan is made
            started = "logs/snakemake.log" if early else "logs/train/**/*.failure"
            while run.poll() is None and not any(plan.root.glob(started)):
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 4))
            for _ in range(rng.randint(1, 3)):
                send(run.pid, kind)
                time.sleep(rng.choice([0, 1e-4, 0.01]))
            assert run.wait(90) != 0
            assert not is_running(plan.root) and not psutil.wait_procs(survivors(run.pid), 10)[1]
        finally:
            for process in survivors(run.pid):
                process.kill()
    if not bare:
        assert "Interrupted. 0 of 4 cells are saved" in (printed := log.read_text())
        assert "Run the same command" in printed and "rror" not in printed and not failures(plan)
