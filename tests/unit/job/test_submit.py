"""A sweep over the limits of a cluster whose submit filter sets `requeue` to 0.

Slurm's src/scontrol/info_job.c prints that as `Requeue=0`, and _job_requeue_op of src/slurmctld/job_mgr.c then
answers each requeue with ESLURM_DISABLED.
"""

import os
from types import SimpleNamespace

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.job.submit import submit
from runpack.recipe.site import Site
from runpack.runs import events
from runpack.schedulers.slurm_queue import QUEUE
from runpack.schedulers.table import named
from tests.unit.job.test_turns import Sweep

# It takes arrays of two tasks, and numbers them from 7.
SBATCH = """
[[ $* =~ --array=0(-1)?[%\\ ] ]] || { echo "allocation failure: $LIMIT" >&2; exit 1; }
[[ $1 == --parsable ]] || exit 0
number=$((7 + $(wc -l <"$CALLS/sbatch")))
((number != ${FULL_AT:-0})) || { echo "sbatch: error: AssocMaxSubmitJobLimit" >&2; exit 1; }
echo "$*" >>"$CALLS/sbatch"
echo "$number"
"""
SCONTROL = '[[ $1 == show ]] && echo "JobId=7 JobName=Requeue=0\n   Requeue=$REQUEUE Restarts=0 BatchFlag=1"'


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, text in {"sbatch": SBATCH, "scontrol": SCONTROL, "scancel": 'echo "$*" >>"$CALLS/scancel"'}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).touch()
    (tmp_path / "bin/squeue").write_text("#!/bin/bash\n")
    for command in (tmp_path / "bin").iterdir():
        command.chmod(0o755)
    settings = {"PATH": f"{tmp_path}/bin:{os.defpath}", "CALLS": str(tmp_path), "REQUEUE": "0"}
    for name, value in (settings | {"LIMIT": "Invalid job array specification"}).items():
        monkeypatch.setenv(name, value)
    return lambda name: (tmp_path / name).read_text().splitlines()


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "run").mkdir()
    return Sweep(tmp_path / "run", ["true"] * 5)


def send(sweep, max_parallel=None, indexes=range(5)):
    """Returns the job of each point."""
    points = [SimpleNamespace(folder=sweep.folder.point(index)) for index in range(5)]
    recipe = SimpleNamespace(script=None, max_parallel=max_parallel)
    request = SimpleNamespace(scheduler=named("slurm"), header=lambda _: {}, site=Site(), recipe=recipe)
    run = SimpleNamespace(folder=sweep.folder, record=SimpleNamespace(id="a1", points=5))
    prepared = SimpleNamespace(run=run, request=request, plans=[(point, None) for point in points], waits_for=())
    submit(prepared, indexes, os.environ, Reporter())
    return [events.read(point.folder).job_id for point in points]


def test_points_within_the_limits_are_one_plain_array(calls, sweep):
    assert send(sweep, indexes=[0, 1]) == ["7_0", "7_1", None, None, None]
    assert calls("sbatch") == [f"--parsable --array=0-1 {sweep.folder.script}"]


def test_a_point_whose_number_is_over_the_limit_gets_a_lower_task(calls, sweep):
    assert send(sweep, indexes=[4]) == [None, None, None, None, "7_0"]
    assert [line.split()[1:3] for line in calls("sbatch")] == [["--array=0", "--requeue"]]


def test_where_jobs_may_be_requeued_one_array_does(calls, sweep, monkeypatch):
    monkeypatch.setenv("REQUEUE", "1")

    assert send(sweep) == ["7_0", "7_1", "7", "7", "7"]
    assert len(calls("sbatch")) == 1


def test_several_arrays_run_each_point_once_under_its_own_number(calls, sweep):
    assert send(sweep, max_parallel=1) == ["7_0", "7_1", "8_0", "8_1", "9_0"]

    arrays = [line.split() for line in calls("sbatch")]
    waits = [[word for word in words if word.startswith("--dependency")] for words in arrays]
    assert waits == [[], ["--dependency=afterany:7"], ["--dependency=afterany:8"]]
    for words in arrays:
        sweep.arguments = words[-3:]
        for task in range(int(words[-2])):
            sweep.restarts.clear()
            assert sweep.start(task) == 0
    assert sweep.ran == ["0.0", "1.0", "2.0", "3.0", "4.0"]


@pytest.mark.parametrize(
    ("name", "value", "queued"), [("LIMIT", "MaxJobCount limit reached", "7"), ("FULL_AT", "9", "7 8")]
)
def test_without_room_for_all_points_the_sweep_is_refused_and_none_stays(
    calls, sweep, monkeypatch, name, value, queued
):
    monkeypatch.setenv(name, value)

    with pytest.raises(RunpackError, match="turns off --requeue"):
        send(sweep)

    assert calls("scancel") == [queued]


def test_a_point_whose_job_cannot_be_requeued_can_be_cancelled(calls):
    QUEUE.interrupt("8_1")

    assert calls("scancel") == ["8_1"]
