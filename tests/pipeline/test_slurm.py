"""A sweep through the shipped profile on a real one-node SLURM, in namespaces of its own."""

import os
import shutil
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest

import hbounds as hb
from tests.sweeps import command, environment, sweep, write_config

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={d}/munge.sock
StateSaveLocation={d}/state
SlurmdSpoolDir={d}/spool
SlurmctldPidFile={d}/slurmctld.pid
SlurmdPidFile={d}/slurmd.pid
SlurmctldLogFile={d}/slurmctld.log
SlurmdLogFile={d}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MinJobAge=43200
ReturnToService=2
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:2
PartitionName=work Nodes=ALL State=UP
"""
# The network namespace has loopback alone, and every daemon dies with the process namespace.
START = """\
hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo
munged --force --key-file=munge.key --socket=$PWD/munge.sock --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -c; slurmd; touch started; sleep 900
"""


class Cluster:
    def __init__(self, folder):
        (folder / "slurm.conf").write_text(CONFIGURATION.format(d=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        for name in ("state", "spool", "bin"):
            (folder / name).mkdir()
        for index in range(2):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        # Snakemake's job step drops SLURM_CONF before it calls srun.
        srun = folder / "bin/srun"
        srun.write_text(
            f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which("srun")} "$@"\n'
        )
        srun.chmod(0o755)
        self.settings = {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": f"{folder}/bin:{environment()['PATH']}",
        }
        words = [
            "unshare",
            "--net",
            "--uts",
            "--pid",
            "--fork",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-ec",
            START,
        ]
        self.holder = subprocess.Popen(words, cwd=folder, env=environment(**self.settings))
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--uts"]

    def run(self, *words, status=0):
        return command(*self.enter, *words, cwd="/", status=status, **self.settings)


def wait_for(condition, seconds=180):
    for _ in range(5 * seconds):
        if found := condition():
            return found
        time.sleep(0.2)
    raise TimeoutError


@pytest.fixture
def cluster():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if (
        os.geteuid()
        or subprocess.run(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]
        ).returncode
    ):
        pytest.skip("needs root, with the right to make namespaces")
    with tempfile.TemporaryDirectory() as folder:  # a short path, as sockets need
        started = Cluster(Path(folder))
        try:
            wait_for((Path(folder) / "started").exists, 30)
            wait_for(lambda: "idle" in started.run("sinfo"), 60)
            yield started
        finally:
            started.holder.kill()
            started.holder.wait()


def test_a_cancelled_job_is_retried_and_the_tables_equal_a_local_runs(cluster, tmp_path):
    grid = {
        "gamma": [0, 0.05],
        "seeds": [0, 1],
        "training": {"steps": 4000, "dtype": "float64", "attack_steps": 3},
    }
    (folder := tmp_path / "on cluster").mkdir()
    path = write_config(
        folder, resources={"gpu": True, "job_minutes": 0.005, "checkpoint_seconds": 0.2}, **grid
    )
    words = [
        "hbounds",
        "run",
        path,
        "--workflow-profile",
        "slurm",
        "--default-resources",
        "slurm_partition=work",
        "slurm_account=lab",
    ]
    words += [
        "--slurm-init-seconds-before-status-checks",
        "2",
        "--seconds-between-status-checks",
        "2",
    ]
    root, log = folder / "results/tiny", tmp_path / "snakemake.log"
    with (
        log.open("w") as stream,
        subprocess.Popen(
            [*cluster.enter, *words],
            cwd=folder,
            env=environment(**cluster.settings),
            stdout=stream,
            stderr=stream,
        ) as run,
    ):
        try:
            wait_for(lambda: run.poll() is not None or any(root.glob("store/checkpoints/*.npz")))
            cluster.run("scancel", "--state=RUNNING", "--user=root")
            path.write_text("this edit must not reach the queued jobs")
            assert run.wait(400) == 0, log.read_text()
        finally:
            run.kill()

    jobs = [
        line.split()
        for line in cluster.run(
            "squeue", "-h", "-t", "all", "-O", "State,tres-per-job,MinMemory,Account"
        ).splitlines()
    ]
    states = [job[0] for job in jobs]
    assert (
        "CANCELLED" in states
        and states.count("COMPLETED") == len(list(root.glob("receipts/run-*"))) > 2
    )
    assert (
        all("gpu" in job[1] and job[3] == "lab" for job in jobs)
        and len({job[2] for job in jobs}) == 2
    )
    assert "resuming at step" in "".join(file.read_text() for file in root.glob("logs/run-*.log"))
    assert "not available" in cluster.run(
        "sbatch", "-p", "work", "--gpus=3", "--wrap=true", status=1
    )
    local, remote = sweep(tmp_path, **grid)[1], hb.load_results(root)
    for name in ("cells", "bounds"):
        pd.testing.assert_frame_equal(remote[name], local[name], atol=1e-6, rtol=0)
