"""A job saves, and a cancelled one ends, where Slurm's process tracker signals every process and not only the tasks."""

import re

import pytest

from tests.stack import wait_for
from tests.support.direct import submit_project
from tests.support.jobs import Run, processes_of

PATIENT = {"KillWait": 60}
PARTITIONS = """
main Nodes=ALL Default=YES PriorityTier=1
graceful Nodes=ALL PriorityTier=1 GraceTime=120
urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
""".strip()
whole_tree = pytest.mark.cluster(
    slurm="22.05", settings={**PATIENT, "ProctrackType": "proctrack/linuxproc", "PartitionName": PARTITIONS}
)

# After its signal it imports modules that nothing has read yet, which takes the runtime's FUSE programs.
SAVES = """
import os, signal, sys, time
name, seconds, told = sys.argv[1], float(sys.argv[2]), []
rank, file = os.environ["SLURM_PROCID"], f"{name}-{os.environ['SLURM_PROCID']}.ckpt"
signal.signal(getattr(signal, "SIG" + name), lambda *_: told.append(1))
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
if os.path.exists(file):
    sys.exit(print(f"rank {rank} goes on"))
print(f"rank {rank} of {name} is running with {os.environ.get('SLURM_CPUS_PER_TASK')} CPUs", flush=True)
while not told:
    time.sleep(0.05)
time.sleep(1 + seconds * int(rank))
import decimal, pydoc_data.topics
open(file, "w").close()
print(f"rank {rank} has saved after {len(told)} {name}", flush=True)
"""
LOADS_DATA = """
import os, signal, sys, time, torch, torch.distributed as dist
told = []
signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
dist.init_process_group("gloo")
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=1))
next(batches)
print("is running")
while not told:
    time.sleep(0.05)
time.sleep(1)
import pydoc_data.topics
last = [next(batches) for _ in range(9)][-1]
dist.barrier()
print(f"rank {dist.get_rank()} has saved after {len(told)} USR1 and batch {int(last)}")
"""
RESUMABLE = (
    "launcher: srun\ncommand: sh -c 'python main.py USR1 0; exit'\nrequeue: true\nresources: {nodes: 2, time: 1h}"
)
SCRIPT = """#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --time=60
trap 'echo "the script got USR2"' USR2
trap 'echo "the script got TERM"' TERM
srun python main.py TERM 0 &
until wait; do :; done
python -c 'import ftplib; print("the script has saved")'
"""
CLAIMS_SETUID = """#!/bin/sh
[ "$1" = buildcfg ] || exec {real} "$@"
{real} buildcfg | sed s/SUID_INSTALL=0/SUID_INSTALL=1/
"""


def preempt(run):
    run.user.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true", timeout=200)


def saves(run):
    return sorted(re.findall(r"rank (\d) has saved after (.*)", run.log))


def await_no_process(run):
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")


def preempted_and_saved(lab):
    lab.project(RESUMABLE, main=SAVES).build()
    run = lab.submit()
    run.await_log("is running", count=2)
    preempt(run)
    assert saves(run) == [("0", "1 USR1"), ("1", "1 USR1")], run.log
    assert "preload" not in run.log and run.status()["state"] in ("pending", "running", "completed")
    return run


@whole_tree
def test_torchrun_and_the_data_loaders_outlast_a_preemption_until_the_ranks_have_saved(torch_lab):
    recipe = "launcher: torchrun\ncommand: main.py\nrequeue: true\nresources: {nodes: 2, time: 1h}"
    run = submit_project(torch_lab.project(recipe, main=LOADS_DATA))
    run.await_log("is running", count=2)

    preempt(run)

    assert saves(run) == [("0", "1 USR1 and batch 9"), ("1", "1 USR1 and batch 9")], run.log
    assert run.status()["state"] in ("pending", "running")
    # The first node's torchrun may close its store before the other has left their last barrier, which only logs it.
    assert run.log.count("Traceback") == run.log.count("Error waiting on exit barrier"), run.log


@whole_tree
def test_a_plain_job_gets_one_term_and_the_whole_grace_time(slurm_lab):
    recipe = "launcher: srun\ncommand: main.py TERM 10\nresources: {nodes: 2, cpus_per_node: 3, time: 1h}"
    run = submit_project(slurm_lab.project(recipe, main=SAVES), "--sbatch=--partition=graceful")
    run.await_log("is running with 3 CPUs", count=2)

    preempt(run)

    assert saves(run) == [("0", "1 TERM"), ("1", "1 TERM")], run.log
    assert run.await_end()["attempts"][0]["outcome"] == "preempted"


@whole_tree
def test_a_script_and_its_step_get_each_signal_once_and_save(slurm_lab):
    run = Run(slurm_lab.project(main=SAVES, **{"job.sh": SCRIPT}).user, slurm_lab.next_folder())
    run.user.runpack("sbatch", f"--run-dir={run.folder}", "job.sh", cwd=slurm_lab.root)
    run.await_log("is running", count=2)
    job = run.status()["job_id"]

    run.user.run("scancel", "--full", "--signal=USR2", job)
    run.await_log("the script got USR2")
    run.user.run("scancel", job)  # in a preemption, Slurm itself sends a step two TERMs
    await_no_process(run)

    assert saves(run) == [("0", "1 TERM"), ("1", "1 TERM")], run.log
    assert re.findall(r"the script (.*)", run.log) == ["got USR2", "got TERM", "has saved"]


@whole_tree
def test_cancel_does_not_wait_for_slurms_kill_and_leaves_nothing(slurm_lab):
    recipe = "launcher: srun\ncommand: main.py USR1 1000\nrequeue: true\nresources: {nodes: 2, time: 1h}"
    run = submit_project(slurm_lab.project(recipe, main=SAVES))
    run.await_log("is running", count=2)

    run.user.runpack("cancel", run.folder)

    await_no_process(run)
    assert (run.await_end()["state"], saves(run)) == ("cancelled", [])


@whole_tree
def test_a_runtime_that_takes_no_wrappers_gets_an_image_without_fuse(slurm_lab, apptainer):
    """The real Apptainer, which only claims to be setuid."""
    user = slurm_lab.user
    wrapper = user.write("setuid/singularity", CLAIMS_SETUID.format(real=apptainer.program), 0o755)
    user.env["PATH"] = f"{wrapper.parent}:{user.env['PATH']}"
    user.use_own_store()

    assert "into plain folders" in preempted_and_saved(slurm_lab).result.stderr


@pytest.mark.cluster(settings={**PATIENT, "ProctrackType": "proctrack/pgid"})
def test_a_preempted_job_saves_when_its_process_group_is_signalled(slurm_lab):
    assert "Converting" not in preempted_and_saved(slurm_lab).result.stderr


@pytest.mark.cluster(slurm="newest", settings=PATIENT, cgroup={"SignalChildrenProcesses": "yes"})
def test_a_preempted_job_saves_and_goes_on_when_its_whole_cgroup_is_signalled(slurm_lab):
    run = preempted_and_saved(slurm_lab)

    assert (run.await_end()["state"], run.log.count("goes on")) == ("completed", 2)
    await_no_process(run)
