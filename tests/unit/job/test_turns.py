"""What a task of the array does at each way for its point to end. The tests of the system do it under Slurm."""

import os
import subprocess

import pytest

from runpack.base.shell import library
from runpack.runs import events, turns
from runpack.runs.folder import RunFolder
from runpack.schedulers.table import named

# It knows one job, whose facts are in a file. A requeue follows _job_requeue_op of Slurm's src/slurmctld/job_mgr.c.
SCONTROL = """#!/bin/bash
[[ $1 == requeue ]] || exec cat "$FACTS"
[[ $2 != Incomplete ]] || grep -q RUNNING "$FACTS" || exit 0
echo " JobState=COMPLETING Restarts=$((RESTARTS + 1)) " >"$FACTS"
"""
PARTS = ("log.sh", "hazards.sh", "node.sh", "placeholders.sh", "work.sh", "requeue.sh")


def told(facts):
    return f'echo " {facts} " >"$FACTS"; kill -TERM $$'


class Sweep:
    def __init__(self, path, bodies, width=1, may_restart="no"):
        self.folder, self.restarts = RunFolder(path), {}
        (path / "scontrol").write_text(SCONTROL)
        (path / "scontrol").chmod(0o755)
        functions = [*(library("runpack.job.plan", name) for name in PARTS), named("slurm").shell_functions()]
        for index, body in enumerate(bodies):
            point = self.folder.point(index)
            point.private.mkdir(parents=True)
            point.settings.touch()
            note = f'echo "$SLURM_ARRAY_TASK_ID.$(restart_count)" >>{path}/ran'
            main = f"main() {{ set -e; run={point.path} nodes=1; begin_job; {note}; {body}; }}"
            point.script.write_text("\n".join([main, *functions, library("runpack.job.plan", "job.sh")]))
        self.name = turns.arrange(self.folder, range(len(bodies)))
        self.arguments = [self.name, str(width), may_restart]
        array = (library("runpack.job.plan", name) for name in ("turns.sh", "array.sh"))
        self.folder.script.write_text("\n".join([f"run={path} points={len(bodies)}", *array]))

    def start(self, task=0):
        """Runs the task once. Returns `requeued`, or else its exit code."""
        facts, restarts = self.folder.path / "facts", self.restarts.get(task, 0)
        facts.write_text(" JobState=RUNNING ")
        slurm = {"JOB_ID": 7 + task, "ARRAY_JOB_ID": 7, "ARRAY_TASK_ID": task, "RESTART_COUNT": restarts}
        env = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        env |= {"PATH": f"{self.folder.path}:{os.defpath}", "FACTS": str(facts), "RESTARTS": str(restarts)}
        code = subprocess.run(["bash", self.folder.script, *self.arguments], env=env, timeout=60).returncode
        self.restarts[task] = restarts + 1
        return "requeued" if "Restarts" in facts.read_text() else code

    @property
    def ran(self):
        return (self.folder.path / "ran").read_text().split()


def test_tasks_share_the_points_and_none_is_requeued_for_nothing(tmp_path):
    sweep = Sweep(tmp_path, ["true"] * 4, width=2)

    assert [sweep.start(task) for task in (1, 1, 0, 1)] == ["requeued", "requeued", 0, 0]
    assert sweep.ran == ["1.0", "2.0", "0.0", "3.0"]
    assert events.read(sweep.folder.point(3)).job_id == "7_1"


@pytest.mark.parametrize(
    "ending",
    [
        "exit 3",
        told("JobState=COMPLETING Reason=TimeLimit") + "; kill -KILL $$",
        told("JobState=PREEMPTED") + "; exit 143",
        told("JobState=COMPLETING Restarts=1") + "; exit 143",
        'echo " Restarts=1 " >"$FACTS"; kill -KILL $$',  # its node is lost
    ],
    ids=["failure", "killed at the time limit", "preempted", "preempted and requeued", "node lost"],
)
def test_a_point_that_ends_badly_runs_once_and_fails_the_array_but_not_the_next_point(tmp_path, ending):
    sweep = Sweep(tmp_path, [ending, "true"])

    assert [sweep.start(), sweep.start()] == ["requeued", 1]
    assert sweep.ran == ["0.0", "1.0"]
    assert events.read(sweep.folder.point(0)).is_passed


def test_a_point_that_may_restart_goes_on_and_counts_only_its_own_requeues(tmp_path):
    once = f"if (($(restart_count) == 0)); then {told('JobState=COMPLETING Restarts=2')}; exit 143; fi"
    sweep = Sweep(tmp_path, ["true", once], may_restart="yes")

    assert [sweep.start() for _ in range(3)] == ["requeued", "requeued", 0]
    assert sweep.ran == ["0.0", "1.0", "1.1"]


def test_a_cancelled_task_does_not_come_back(tmp_path):
    sweep = Sweep(tmp_path, [told("JobState=CANCELLED") + "; exit 143", "true"])

    assert sweep.start() == 1
    assert events.read(sweep.folder.point(1)).job_id is None


def test_a_point_that_is_cancelled_and_resumed_elsewhere_is_left_alone_by_its_task(tmp_path):
    sweep = Sweep(tmp_path, ["true"] * 3)
    sweep.start()

    assert turns.withdraw(sweep.folder, sweep.name, 1)
    events.append(sweep.folder.point(1), "resumed")

    assert (sweep.start(), sweep.ran) == (1, ["0.0", "2.0"])
    assert not events.read(sweep.folder.point(1)).is_passed
