"""Long jobs survive their time limit, preemption and the loss of a node."""

import re

import pytest

from tests.stack import wait_for
from tests.support.direct import await_record, job_of, submit_project
from tests.support.jobs import PROGRAMS, processes_of
from tests.support.signalling import warn_of_the_time_limit

RESUMABLE = (PROGRAMS / "resumable.py").read_text()
SAVES_ON_A_SIGNAL = """
import os, signal, sys, time
def save(number, _frame):
    print(f"rank {os.environ.get('RANK')} got {signal.Signals(number).name}")
    open("saved", "w").close()
    time.sleep(1)
    sys.exit(0)
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
    signal.signal(number, save)
has_work = not os.path.exists("saved") or os.environ.get("ENDLESS")  # asked before the other rank can save
print(f"attempt {os.environ.get('SLURM_RESTART_COUNT', 0)} is running")
if has_work:
    time.sleep(1000)
"""


def submitted(lab, launcher, main, *flags, requeue="{before: 60}", nodes=2, command="main.py"):
    recipe = f"launcher: {launcher}\ncommand: {command}\nrequeue: {requeue}\nresources: {{nodes: {nodes}, time: 1h}}"
    lab.project(recipe, main=main, **{"wrapper.sh": "python main.py\necho after"})
    return submit_project(lab, "--procs-per-node", 1, *flags)


def outcomes(status):
    return [attempt["outcome"] for attempt in status["attempts"]]


def test_a_training_over_two_allocations_ends_with_the_weights_of_an_uninterrupted_one(torch_lab):
    run = submitted(torch_lab, "torchrun", RESUMABLE)
    run.await_log("waits at step 10", count=2)

    warn_of_the_time_limit(run)

    status = await_record(run)
    assert (status["state"], outcomes(status)) == ("completed", ["requeued", "completed"])
    firsts, weights = zip(*re.findall(r"world=2 first=(\d+) weights=([0-9a-f]{16})", run.log), strict=True)
    assert sorted(firsts) == ["0", "0", "10", "10"] and len(set(weights)) == 1
    assert sorted(re.findall(r"signal reached (.*)", run.log)) == ["rank 0", "rank 1"]
    assert "rank 1 waits at step 10" in run.log  # the first attempt's log is kept


def test_lightning_saves_and_requeues_itself_with_no_slurm_in_the_image(torch_lab):
    run = submitted(torch_lab, "srun", (PROGRAMS / "lightning_run.py").read_text(), requeue="{before: 1800}", nodes=1)
    run.await_log("has trained a little")

    warn_of_the_time_limit(run)

    assert outcomes(await_record(run)) == ["requeued", "completed"]
    starts = [int(step) for step in re.findall(r"starts at step (\d+)", run.log)]
    assert starts[0] == 0 and starts[1] >= 3


def test_slurms_own_warning_reaches_a_program_behind_a_wrapper_and_the_limit_ends_the_requeues(slurm_lab, cluster):
    requeue = "{signal: SIGUSR2, before: 100, limit: 1}"
    run = submitted(slurm_lab, "node", SAVES_ON_A_SIGNAL, "--env=ENDLESS=1", requeue=requeue, command="bash wrapper.sh")
    run.await_log("attempt 0 is running", count=2)

    cluster.admin("scontrol", "update", f"job={job_of(run)}", "EndTime=now+100")
    run.await_log("attempt 1 is running", count=2)
    warn_of_the_time_limit(run)

    status = await_record(run)
    assert (status["state"], outcomes(status)) == ("timeout", ["requeued", "timeout"])
    assert re.findall(r"got (\w+)", run.log) == ["SIGUSR2"] * 4


def test_a_program_that_saves_but_goes_on_is_requeued_when_its_time_is_over_and_its_worker_gets_no_signal(slurm_lab):
    goes_on = SAVES_ON_A_SIGNAL.replace("    sys.exit(0)\n", "").replace(", signal.SIGTERM)", ")")
    with_a_worker = goes_on.replace("\nprint(", "\nif has_work and not os.fork():\n    time.sleep(1000)\nprint(")
    run = submitted(slurm_lab, "srun", with_a_worker, requeue="{before: 8}")
    run.await_log("attempt 0 is running", count=2)

    warn_of_the_time_limit(run)

    assert outcomes(await_record(run)) == ["requeued", "completed"]
    assert re.findall(r"got (\w+)", run.log) == ["SIGUSR1"] * 2


def test_a_preempted_job_gets_the_signal_once_and_goes_on_later(slurm_lab, breakable_cluster):
    run = submitted(slurm_lab, "srun", SAVES_ON_A_SIGNAL)
    run.await_log("attempt 0 is running", count=2)

    slurm_lab.user.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")

    status = await_record(run)
    assert (status["state"], len(status["attempts"])) == ("completed", 2)
    assert sorted(re.findall(r"rank \d got \w+", run.log)) == ["rank 0 got SIGUSR1", "rank 1 got SIGUSR1"]


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_a_lost_node_requeues_the_job(slurm_lab, breakable_cluster, node):
    program = (
        "import os, time, probe\nprint('is running')\ntime.sleep(0 if 'SLURM_RESTART_COUNT' in os.environ else 1000)"
    )
    run = submitted(slurm_lab, "srun", program)
    run.await_log("is running", count=2)
    job = job_of(run)

    breakable_cluster.kill_node(node)
    wait_for(lambda: breakable_cluster.job_state(job) != "RUNNING", 120, "Slurm to notice")
    assert run.status()["state"] in ("pending", "running")
    breakable_cluster.start_node(node)

    status = await_record(run)
    assert (status["state"], len(status["attempts"])) == ("completed", 2)
    assert [(probe["host"], probe["sum"]) for probe in run.probes()] == [("node1", 3), ("node2", 3)]
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")


def test_a_crash_while_saving_is_shown(slurm_lab):
    crashes = SAVES_ON_A_SIGNAL.replace('open("saved", "w").close()', 'raise OSError("the disk is full")')
    run = submitted(slurm_lab, "srun", crashes, requeue="{limit: 0}", nodes=1)
    run.await_log("attempt 0 is running")

    warn_of_the_time_limit(run)

    assert "the disk is full" in await_record(run)["failure"]["output"]
    assert "may not have saved" in run.log
