"""A sweep through the shipped profile on a real SLURM of two nodes, in namespaces of its own."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import psutil
import pytest

import hbounds as hb
from tests.sweeps import command, environment, mlflow_runs, sweep, wait_for, write_config

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={d}/munge.sock
StateSaveLocation={d}/state
SlurmdSpoolDir={d}/spool/%n
SlurmctldPidFile={d}/slurmctld.pid
SlurmdPidFile={d}/%n.pid
SlurmctldLogFile={d}/slurmctld.log
SlurmdLogFile={d}/%n.log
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
MessageTimeout=3
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001 CPUs=1 RealMemory=16000 Gres=gpu:2
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=7002 CPUs=1 RealMemory=16000 Gres=gpu:2
PartitionName=work Nodes=ALL State=UP
PartitionName=urgent Nodes=ALL State=UP PriorityTier=9
"""
# The network namespace has loopback alone, and every daemon dies with the process namespace.
START = """\
hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo
munged --force --key-file=munge.key --socket=$PWD/munge.sock --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -c; slurmd -N one; slurmd -N two; touch started
for _ in $(seq 4500); do sleep 0.2; if [ -e order ]; then sh order; rm order; fi; done
"""


# The node's daemon and its jobs die at once. SLURM would mark it down after SlurmdTimeout.
LOSE_NODE = """\
lost="$(cat two.pid) $(grep -laz SLURMD_NODENAME=two /proc/[0-9]*/environ | cut -d/ -f3)"
kill -STOP $lost; scontrol update NodeName=two State=DOWN Reason=lost; kill -9 $lost
"""
OUTAGE = "kill $(cat slurmctld.pid); sleep 35; slurmctld"
# On any machine, no job may finish before the cluster has misbehaved.
SLOW_LOSS = """\
import os
import time


def exponential(t):
    if "SLURM_JOB_ID" in os.environ and not os.path.exists(os.environ["FULL_SPEED"]):
        time.sleep(0.05)
    return (-t).exp()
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
        self.folder = folder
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

    def order(self, script):
        """Run it among the daemons, whose process ids are those of their namespace."""
        (self.folder / "order.new").write_text(script)
        (self.folder / "order.new").replace(self.folder / "order")
        wait_for(lambda: not (self.folder / "order").exists())

    def jobs(self, states, columns):
        return [
            line.split()
            for line in self.run("squeue", "-h", "-t", states, "-O", columns).splitlines()
        ]

    def run(self, *words, status=0):
        return command(*self.enter, *words, cwd="/", status=status, **self.settings)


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
            wait_for(lambda: started.run("sinfo", "-hN", "-p", "work").count("idle") == 2, 60)
            yield started
        finally:
            started.holder.kill()
            started.holder.wait()


def test_a_sweep_outlasts_a_cluster_that_misbehaves(cluster, tmp_path):
    """A job is preempted and a node is lost; then the controller stops for a while."""
    (loss_file := tmp_path / "slow.py").write_text(SLOW_LOSS)
    full_speed = tmp_path / "full speed"
    grid = {
        "losses": f"sum/{loss_file}:exponential",
        "gamma": [0.03, 0.05],
        "training": {"steps": 3000, "dtype": "float64", "attack_steps": 3},
    }
    (folder := tmp_path / "on cluster").mkdir()
    resources = {"gpu": True, "job_minutes": 0.001, "checkpoint_seconds": 0.2}
    path = write_config(folder, resources=resources, device="cpu", **grid)
    (site := tmp_path / "site").mkdir()
    (site / "config.yaml").write_text(
        "default-resources: {slurm_partition: work, slurm_account: lab, mem_mb_per_cpu: 900}"
    )
    words = ["hbounds", "run", path, "--workflow-profile", "slurm", "--profile", site, "--verbose"]
    words += ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
    words += ["--slurm-status-attempts=1", "--slurm-no-requeue"]
    root, log = folder / "results/tiny", tmp_path / "snakemake.log"
    options = {"cwd": folder, "env": environment(**cluster.settings, FULL_SPEED=str(full_speed))}
    with (
        log.open("w") as stream,
        subprocess.Popen([*cluster.enter, *words], stdout=stream, stderr=stream, **options) as run,
    ):
        try:
            wait_for(
                lambda: run.poll() is not None or len([*root.glob("store/checkpoints/*.npz")]) > 1
            )
            names = [name for (name,) in cluster.jobs("RUNNING", "Comment:100")]
            path.write_text("this edit must not reach the queued jobs")
            cluster.run("sbatch", "-p", "urgent", "-w", "one", "-o", "/dev/null", "--wrap=true")
            wait_for(lambda: cluster.jobs("PREEMPTED", "State"))
            cluster.order(LOSE_NODE)
            full_speed.touch()
            cluster.order(OUTAGE)
            assert run.wait(300) == 0, log.read_text()
        finally:
            for process in psutil.Process(run.pid).children(True) if run.poll() is None else ():
                process.kill()
            run.kill()

    jobs = cluster.jobs("all", "State,tres-per-job,MinMemory,Account,Partition")
    jobs = [job for job in jobs if job[-1] == "work"]
    assert sorted(job[0] for job in jobs) == ["COMPLETED"] * 2 + ["NODE_FAIL", "PREEMPTED"]
    assert all("gpu" in job[1] and job[3] == "lab" for job in jobs)
    assert len({job[2] for job in jobs}) == 2  # a retry asks for more
    assert sorted(names) == [f"rule_train_wildcards_mix_lin_{gamma}_1" for gamma in (0.03, 0.05)]
    logs = [file.read_text() for file in root.glob("logs/train/mix/lin/*/1.log")]
    assert "resuming at step" in "".join(logs)
    client, runs = mlflow_runs(root.parent / "mlflow.db", "tiny")
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    for run in runs:  # its curve was there while it trained
        curve = client.get_metric_history(run.info.run_id, "target_regret_estimate")
        assert min(point.timestamp for point in curve) < run.info.end_time
    assert "not available" in cluster.run(
        "sbatch", "-p", "work", "--gpus=5", "--wrap=true", status=1
    )
    local, remote = sweep(tmp_path, **grid)[1], hb.load_results(root)
    for name in ("cells", "bounds"):
        pd.testing.assert_frame_equal(remote[name], local[name], atol=1e-6, rtol=0)
