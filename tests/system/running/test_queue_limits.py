"""The queue as sites have it: with limits that a sweep is over, and with hidden partitions."""

import pytest

from tests.stack import wait_for
from tests.support.direct import await_record
from tests.support.jobs import Run

POINT = """
import os, sys, time
names = ("SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT", "TOKEN", "SLURM_JOB_ID")
with open(os.environ["RUNPACK_OUTPUT"] + "/notes", "a") as file:
    print(*map(os.environ.get, names), file=file)
print("started", flush=True)
time.sleep(600 if sys.argv[1] == "slow" else 0)
"""


def sweep_of(lab, *kinds):
    axis = ", ".join(f"{{name: p{index}, kind: {kind}}}" for index, kind in enumerate(kinds))
    recipe = f"command: main.py ${{{{ p.kind }}}}\nsecrets: [TOKEN]\nsweep: {{p: [{axis}]}}"
    lab.user.env["TOKEN"] = "only-in-this-shell"
    lab.project(recipe, main=POINT)


def point(sweep, index):
    return Run(sweep.user, sweep.folder / f"points/{index}")


def states(status):
    return [(each["state"], each["cause"]) for each in status["runs"]]


@pytest.mark.cluster(
    settings={
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0,max_array_tasks=2",
        "PartitionName": "main Nodes=ALL Default=YES\nunlisted Nodes=ALL Hidden=YES",
    }
)
def test_over_max_array_tasks_each_point_runs_once_and_a_later_run_waits_for_all(slurm_lab):
    user = slurm_lab.user
    sweep_of(slurm_lab, *["quick"] * 4)

    sweep = slurm_lab.build_and_submit("--sbatch=--hold", "--partition=unlisted")
    later = slurm_lab.submit("--set", "p=p0", "--after", sweep.folder)

    assert "take turns in 2 jobs" in sweep.result.stderr
    assert not user.run("squeue", "--noheader", "--me", "--format=%P").stdout.count("unlisted")
    queued = sweep.status()
    assert states(queued) == [("pending", None)] * 4
    assert "cannot wait for it" in slurm_lab.refusal("--after", point(sweep, 3).folder)
    job = queued["job_id"]
    one_task = user.runpack("sbatch", f"--dependency=afterok:{job}_3", "--wrap=true", cwd=slurm_lab.root, check=False)
    assert f"Wait for all of them: --dependency=afterok:{job}" in one_task.stderr
    user.run("scontrol", "release", job)
    follower = await_record(point(later, 0))

    ended = sweep.status()
    assert (follower["state"], states(ended)) == ("completed", [("completed", None)] * 4)
    assert follower["attempts"][0]["started"] >= max(each["attempts"][0]["ended"] for each in ended["runs"])
    notes = [(point(sweep, index).folder / "output/notes").read_text().split() for index in range(4)]
    assert [words[:-1] for words in notes] == [[str(index), "None", "only-in-this-shell"] for index in range(4)]
    assert len({words[-1] for words in notes}) == 4


@pytest.mark.cluster(slurm="22.05", settings={"MaxJobCount": 2})  # which that release never reaches
def test_with_room_for_one_job_a_cancelled_point_gives_way_and_scancel_ends_all(slurm_lab, cluster):
    user = slurm_lab.user
    sweep_of(slurm_lab, "slow", "quick", "slow", "quick")

    sweep = slurm_lab.build_and_submit()
    assert "take turns in 1 job" in sweep.result.stderr
    point(sweep, 0).await_log("started")
    user.runpack("cancel", point(sweep, 1).folder, point(sweep, 0).folder)
    point(sweep, 2).await_log("started")

    midway = sweep.status()
    assert states(midway) == [("cancelled", None), ("cancelled", None), ("running", None), ("pending", None)]
    assert "Stop it first" in user.runpack("rm", "--yes", sweep.folder, check=False).stderr
    job = midway["job_id"]
    user.run("scancel", job)
    wait_for(lambda: cluster.job_state(job) == "CANCELLED", 60, "the end of the array")
    assert states(sweep.status()) == [("cancelled", None)] * 3 + [("cancelled", "not_started")]
    assert "before the turn of 1 of them" in user.runpack("status", sweep.folder).stdout
    assert not point(sweep, 1).log
