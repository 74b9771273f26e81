"""A run whose job or process cannot be seen from here is neither given up nor held for ever."""

import json
import os
import time

from tests.stack import wait_for
from tests.support.direct import job_of
from tests.support.jobs import Run

WAIT = "import time; print('started', flush=True); time.sleep(600)"


def let_minutes_pass(run):
    os.utime(run.folder / ".runpack/events", (time.time() - 600,) * 2)


def test_a_job_of_another_cluster_is_not_taken_for_gone_or_for_a_job_here(slurm_lab):
    user = slurm_lab.user
    theirs = slurm_lab.project().build_and_submit("--sbatch=--hold", "--", "probe.py")
    ours = slurm_lab.submit("--sbatch=--hold")
    job = job_of(ours)
    user.run("scancel", job_of(theirs))
    with (theirs.folder / ".runpack/events").open("a") as events:  # both clusters have a job of this number
        events.write(f"0 submitted {job}\n")
    record = json.loads((theirs.folder / "run.json").read_text())
    record["submitter"]["cluster"] = "another"
    (theirs.folder / "run.json").write_text(json.dumps(record))
    let_minutes_pass(theirs)

    assert "still pending" in user.runpack("rm", "--yes", theirs.folder, check=False).stderr
    assert "not among your jobs" in slurm_lab.refusal("--after", theirs.folder)
    assert f"scancel {job}" in user.runpack("cancel", theirs.folder, check=False).stderr
    assert (ours.status()["state"], theirs.status()["state"]) == ("pending", "pending")
    let_minutes_pass(theirs)
    assert theirs.status()["state"] == "cancelled"

    user.run("scancel", job)
    with (ours.folder / ".runpack/events").open("a") as events:
        events.write("0 submitted 999999\n")
    assert ours.status()["cause"] == "vanished", "on its own cluster, a job that is not in the queue is gone"


def test_a_run_in_an_allocation_ends_with_it_though_it_could_not_say_so(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project(main=WAIT).build("--", "main.py")
    start = "test $SLURM_ARRAY_TASK_ID = 4 || runpack run bundle.tar --run-dir inside"
    job = user.run("sbatch", "--parsable", "--array=3,4", "--wrap", start).stdout.strip()
    run = Run(user, user.dir / "inside")
    run.await_log("started")
    assert run.status()["state"] == "running"
    events = run.folder / ".runpack/events"
    before = events.read_text()
    record = (run.folder / "run.json").read_text()

    user.run("scancel", job)
    wait_for(lambda: not user.run("squeue", "-h", "-j", job).stdout, 60, "the end of the job")
    events.write_text(before)  # as if its node had died
    (run.folder / "run.json").write_text(record)

    assert run.status()["state"] in ("cancelled", "unknown")
