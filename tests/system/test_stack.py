"""The other tests prove little unless the stack is real, so these check the stack itself."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack import wait_for, workspace
from tests.stack.system import CHECKOUT, area
from tests.stack.tools import PYTHON

ON_BOTH_NODES = ("srun", "--nodes=2", "--ntasks-per-node=1")
KILLED_RUN = """
import os
from tests.stack import workspace, workstation

with workspace.temporary("pytest") as folder:
    host, _ = workstation.prepare(folder)
    print(folder, host and host.holder, flush=True)
    os._exit(1)
"""


def lines(done):
    return sorted(done.stdout.splitlines())


def submit_sleeper(user, cluster, *options):
    job = user.run("sbatch", "--parsable", *options, "--wrap=srun sleep 600").stdout.strip()
    wait_for(lambda: cluster.job_state(job) == "RUNNING", 120, "the job to start")
    return job


def test_a_job_runs_on_two_hosts_as_an_ordinary_user(slurm_user):
    done = slurm_user.run(*ON_BOTH_NODES, "sh", "-c", "echo $(hostname) $(id -un) $(id -u)")
    assert lines(done) == ["node1 researcher 23456", "node2 researcher 23456"]


@pytest.mark.parametrize(
    ("oldest", "newest"),
    [
        ("24.11", "24.11"),
        pytest.param("22.05", "22.05", marks=pytest.mark.cluster(slurm="22.05")),
        pytest.param("26.05", "99", marks=pytest.mark.cluster(slurm="newest")),
    ],
)
def test_a_cluster_runs_the_release_that_is_asked_for(slurm_user, oldest, newest):
    done = slurm_user.run(*ON_BOTH_NODES, "sh", "-c", "scontrol show config | grep ^SLURM_VERSION")
    first, second = (line.split()[-1][:5] for line in lines(done))
    assert oldest <= first == second <= newest


def test_a_job_sees_only_the_gpus_that_it_asked_for(slurm_user):
    show = ("sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-none}")
    assert lines(slurm_user.run(*ON_BOTH_NODES, "--gpus-per-node=2", *show)) == ["0,1", "0,1"]
    assert lines(slurm_user.run(*ON_BOTH_NODES, *show)) == ["none", "none"]


def test_a_node_resolves_its_own_name_to_loopback(slurm_user):
    done = slurm_user.run("srun", "--nodelist=node1", "getent", "hosts", "node1", "node2")
    assert done.stdout.split() == ["127.0.1.1", "node1", "10.77.0.12", "node2"]


def test_each_node_has_a_temporary_folder_that_the_other_cannot_see(slurm_user):
    script = slurm_user.write("job.sh", "srun sh -c 'touch $TMPDIR/$(hostname)'; srun sh -c 'echo $(ls $SLURM_TMPDIR)'")
    assert lines(slurm_user.run("salloc", "--nodes=2", "sh", script)) == ["node1", "node2"]


def test_singularity_mounts_a_squashfs_through_fuse_on_the_nodes(slurm_user):
    slurm_user.write("layer/greeting", "hello\n")
    slurm_user.run("mksquashfs", "layer", "layer.sqfs")
    for folder in ("usr", "mnt"):
        slurm_user.write(f"base/{folder}/.keep", "")
    slurm_user.run("ln", "-s", "usr/bin", "usr/lib", "usr/lib64", "base")
    container = ("singularity", "exec", "-B", "/usr", "-B", "layer.sqfs:/mnt:image-src=/", "base")
    show = "echo $(cat /mnt/greeting) $(stat --file-system --format=%T /mnt)"
    done = slurm_user.run(*ON_BOTH_NODES, *container, "/usr/bin/bash", "-c", show)
    assert [line.removesuffix("blk") for line in lines(done)] == ["hello fuse", "hello fuse"]


def test_a_killed_node_fails_its_job_and_takes_work_again_once_started(slurm_user, breakable_cluster):
    job = submit_sleeper(slurm_user, breakable_cluster, "--nodelist=node2", "--no-requeue")
    breakable_cluster.kill_node("node2")
    wait_for(lambda: breakable_cluster.job_state(job) == "NODE_FAIL", 120, "the job to fail")
    breakable_cluster.start_node("node2")
    assert lines(slurm_user.run(*ON_BOTH_NODES, "hostname")) == ["node1", "node2"]


def test_a_job_outlives_a_restart_of_the_controller(slurm_user, breakable_cluster):
    job = submit_sleeper(slurm_user, breakable_cluster)
    breakable_cluster.stop_controller()
    assert "DOWN" in slurm_user.run("scontrol", "ping", check=False).stdout
    breakable_cluster.start_controller()
    assert breakable_cluster.job_state(job) == "RUNNING"


def test_an_urgent_job_sends_an_ordinary_one_back_to_the_queue(slurm_user, breakable_cluster):
    job = submit_sleeper(slurm_user, breakable_cluster, "--nodes=2", "--exclusive")
    submit_sleeper(slurm_user, breakable_cluster, "--partition=urgent")
    wait_for(lambda: breakable_cluster.job_state(job) == "PENDING", 120, "the job to be requeued")


def test_cleaning_up_after_one_user_spares_the_jobs_of_another(slurm_user, cluster):
    leaving = slurm_user.project({}, name="leaving")
    cancelled = submit_sleeper(slurm_user, cluster, f"--chdir={leaving}")
    spared = submit_sleeper(slurm_user, cluster)
    cluster.cancel_jobs_in(leaving)
    assert (cluster.job_state(cancelled), cluster.job_state(spared)) == ("CANCELLED", "RUNNING")


def test_the_user_is_not_root_and_has_apptainer_but_no_slurm(user, tiny_venv):
    user.activate(tiny_venv)
    script = "import os, shutil; print(os.getuid() > 0, *map(shutil.which, ['sbatch', 'srun', 'python']))"
    assert user.run("python", "-c", script).stdout.split() == [
        "True",
        "None",
        "None",
        f"{tiny_venv}/bin/python",
    ]
    assert "apptainer version" in user.run("singularity", "--version").stdout


def test_bytes_pass_through_a_command_unchanged(user):
    text = "a\r\nb\r\udcff"
    done = user.run("sh", "-c", 'cat; printf %s "$VALUE" >/dev/stderr', input=text, env={"VALUE": text})
    assert (done.stdout, done.stderr) == (text, text)


def test_a_signal_reaches_a_started_command(user):
    process = user.start("sh", "-c", "echo $$; exec sleep 600")
    assert int(process.stdout.readline()) == process.pid
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT


def test_a_crash_of_runpack_fails_the_test_but_a_relayed_one_does_not(user):
    user.write("crash/bin/runpack", f"#!{PYTHON}\n1 / 0\n", mode=0o755)
    user.write("relay/bin/runpack", f"#!/bin/sh\n{PYTHON} -c '1 / 0'\n", mode=0o755)
    with pytest.raises(AssertionError, match="runpack crashed"):
        user.runpack(check=False, env={"PATH": user.dir / "crash/bin"})
    assert "Traceback" in user.runpack(check=False, env={"PATH": user.dir / "relay/bin"}).stderr


def test_the_next_run_removes_what_a_killed_one_left_behind(user):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN], cwd=CHECKOUT, capture_output=True, text=True)
    folder, holder = killed.stdout.split()
    with workspace.temporary("pytest"):
        assert not Path(folder).exists()
        assert not Path(f"/proc/{holder}/root").exists()
        assert user.dir.exists()
    wait_for(lambda: not (area("trash") / Path(folder).name).exists(), 120, "its files to be deleted")
