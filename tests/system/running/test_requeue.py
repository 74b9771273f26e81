"""Long jobs survive their time limit, preemption and the loss of a node."""

import re

import pytest

from tests.stack import wait_for
from tests.support.direct import job_of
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


def recipe(launcher, requeue="{before: 60}"):
    return f"launcher: {launcher}\ncommand: main.py\nrequeue: {requeue}\nresources: {{nodes: 2, time: 1h}}"


def outcomes(status):
    return [attempt["outcome"] for attempt in status["attempts"]]


def test_a_training_over_three_allocations_ends_with_the_weights_of_an_uninterrupted_one(torch_lab):
    torch_lab.project(recipe("torchrun"), main=RESUMABLE).build()
    uninterrupted = re.findall(r"world=2 weights=\w+", torch_lab.run("--launcher", "srun").log)

    run = torch_lab.submit("--env", "PAUSES=10,20")
    for step in (10, 20):
        run.await_log(f"waits at step {step}", count=2)
        warn_of_the_time_limit(run)
    status = run.await_end()

    assert (status["state"], outcomes(status)) == ("completed", ["requeued", "requeued", "completed"])
    assert len(uninterrupted) == 2 and re.findall(r"world=2 weights=\w+", run.log) == uninterrupted
    assert sorted(re.findall(r"signal reached (.*)", run.log)) == ["rank 0", "rank 0", "rank 1", "rank 1"]
    assert "rank 1 on node2 waits at step 10" in run.log  # the first attempt's log is kept


@pytest.mark.parametrize("launcher", ["srun", "accelerate", "deepspeed"])
def test_the_signal_reaches_every_rank_once_under_other_launchers(torch_lab, launcher):
    torch_lab.project(recipe(launcher, "{limit: 0}"), main=RESUMABLE).build()
    run = torch_lab.submit("--env", "PAUSES=10")
    run.await_log("waits at step 10", count=2)

    warn_of_the_time_limit(run)

    assert run.await_end()["state"] == "timeout"
    assert sorted(re.findall(r"signal reached (.*)", run.log)) == ["rank 0", "rank 1"]
    assert (run.folder / "output/checkpoint.pt").exists()


def test_lightning_saves_and_requeues_itself_with_no_slurm_in_the_image(torch_lab):
    torch_lab.project(recipe("srun", "{before: 1800}"), main=(PROGRAMS / "lightning_run.py").read_text()).build()
    run = torch_lab.submit()
    run.await_log("has trained a little", count=2)

    warn_of_the_time_limit(run)

    assert outcomes(run.await_end()) == ["requeued", "completed"]
    starts = [int(step) for step in re.findall(r"rank 1 of 2 starts at step (\d+)", run.log)]
    assert starts[0] == 0 and starts[1] >= 3


def test_slurms_own_warning_reaches_a_program_behind_a_wrapper_and_the_limit_ends_the_requeues(slurm_lab, cluster):
    wrapped = recipe("node", "{signal: SIGUSR2, before: 100, limit: 1}").replace("main.py", "bash wrapper.sh")
    slurm_lab.project(wrapped, main=SAVES_ON_A_SIGNAL, **{"wrapper.sh": "python main.py\necho after"}).build()
    run = slurm_lab.submit("--env", "ENDLESS=1")
    run.await_log("attempt 0 is running", count=2)

    cluster.admin("scontrol", "update", f"job={job_of(run)}", "EndTime=now+100")
    run.await_log("attempt 1 is running", count=2)
    warn_of_the_time_limit(run)

    status = run.await_end()
    assert (status["state"], outcomes(status)) == ("timeout", ["requeued", "timeout"])
    assert re.findall(r"got (\w+)", run.log) == ["SIGUSR2"] * 4


def test_a_program_that_saves_but_goes_on_is_requeued_when_its_time_is_over(slurm_lab):
    goes_on = SAVES_ON_A_SIGNAL.replace("    sys.exit(0)\n", "").replace(", signal.SIGTERM)", ")")
    slurm_lab.project(recipe("srun", "{before: 8}"), main=goes_on).build()
    run = slurm_lab.submit()
    run.await_log("attempt 0 is running", count=2)

    warn_of_the_time_limit(run)

    assert outcomes(run.await_end()) == ["requeued", "completed"]
    assert re.findall(r"got (\w+)", run.log) == ["SIGUSR1"] * 2


def test_a_preempted_job_gets_the_signal_once_and_goes_on_later(slurm_lab, breakable_cluster):
    slurm_lab.project(recipe("srun"), main=SAVES_ON_A_SIGNAL).build()
    run = slurm_lab.submit()
    run.await_log("attempt 0 is running", count=2)

    slurm_lab.user.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")

    status = run.await_end()
    assert (status["state"], len(status["attempts"])) == ("completed", 2)
    assert sorted(re.findall(r"rank \d got \w+", run.log)) == ["rank 0 got SIGUSR1", "rank 1 got SIGUSR1"]


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_a_lost_node_requeues_the_job(slurm_lab, breakable_cluster, node):
    program = (
        "import os, time, probe\nprint('is running')\ntime.sleep(0 if 'SLURM_RESTART_COUNT' in os.environ else 1000)"
    )
    slurm_lab.project(recipe("srun"), main=program).build()
    run = slurm_lab.submit()
    run.await_log("is running", count=2)
    job = job_of(run)

    breakable_cluster.kill_node(node)
    wait_for(lambda: breakable_cluster.job_state(job) != "RUNNING", 120, "Slurm to notice")
    assert run.status()["state"] in ("pending", "running")
    breakable_cluster.start_node(node)

    status = run.await_end()
    assert (status["state"], len(status["attempts"])) == ("completed", 2)
    assert [(probe["host"], probe["sum"]) for probe in run.probes()] == [("node1", 3), ("node2", 3)]
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")


def test_a_warning_that_would_come_at_the_start_is_refused(lab):
    lab.project(recipe("srun", "{before: 600}"), main="").build()

    assert "requeue.before is 600 s" in lab.refusal("--dry-run", "--time", "5")


def test_a_crash_while_saving_is_shown(slurm_lab):
    crashes = SAVES_ON_A_SIGNAL.replace('open("saved", "w").close()', 'raise OSError("the disk is full")')
    slurm_lab.project(recipe("srun", "{limit: 0}"), main=crashes).build()
    run = slurm_lab.submit()
    run.await_log("attempt 0 is running", count=2)

    warn_of_the_time_limit(run)

    assert "the disk is full" in run.await_end()["failure"]["output"]
    assert "may not have saved" in run.log
