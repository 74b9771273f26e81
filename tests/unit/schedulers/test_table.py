"""A new scheduler is one class and one line in the table."""

import os

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.job.cancel import cancel
from runpack.job.observe import Observer
from runpack.job.plan.script import job_script
from runpack.recipe.site import Site
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import Flags, Record, Shape
from runpack.runtimes.checks import Check
from runpack.schedulers import table
from runpack.schedulers.queue import Queue, QueuedJob, Submission
from runpack.schedulers.scheduler import Capacity, Scheduler
from tests.support.planning import load, plan

RECIPE = "command: torchrun train.py\nresources: {nodes: 2, time: 90}"


class ToyQueue(Queue):
    cancel_command = "toydel"

    def __init__(self):
        self.jobs = {}

    def is_installed(self):
        return True

    def check(self):
        return Check("Toy", True, "1.0")

    def submit(self, script, options, arguments, env):
        number = str(len(self.jobs) + 1)
        self.jobs[number] = QueuedJob(number, number, str(script.parent), "pending")
        return Submission(number)

    def states(self):
        return dict(self.jobs)

    def cancel(self, job_ids):
        for job_id in job_ids:
            del self.jobs[job_id]


class Toy(Scheduler):
    name = "toy"
    is_batch = True

    def __init__(self):
        self.queue = ToyQueue()

    def header(self, options):
        return [f"#TOY {name} {options[name]}" for name in ("nodes", "time")]

    def step_command(self, resources, options):
        return ["toyrun", "-n", str(resources.nodes * resources.tasks_per_node)]

    def shell_functions(self):
        return 'job_id() { echo "$TOY_JOB"; }\n'

    def capacity(self):
        return Capacity()


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(table, "SCHEDULERS", [Toy(), *table.SCHEDULERS])
    return table.named("toy")


def chosen(**wishes):
    return table.choose(**{"local": False, "submit": False, "dry_run": False} | wishes, reporter=Reporter())[0].name


@pytest.mark.usefixtures("toy")
def test_a_new_scheduler_is_chosen_and_writes_the_header_and_starts_the_steps(tmp_path):
    assert (chosen(), chosen(local=True)) == ("toy", "local")

    script = job_script(plan(load(tmp_path, RECIPE), executor="toy"))

    assert script.startswith("#!/bin/bash\n#TOY nodes 2\n#TOY time 90\n")
    assert "\nrun_step main toyrun -n 2 " in script and "$TOY_JOB" in script
    assert "#SBATCH" not in script and "scontrol" not in script and "srun --" not in script


def test_a_new_schedulers_job_is_seen_in_its_queue_and_cancelled_there(tmp_path, toy):
    folder, shape = RunFolder(tmp_path), Shape(nodes=1, gpus_per_node=0, procs_per_node=1)
    facts = {"id": "a1", "name": "a", "bundle": "0" * 64, "created": 0, "runpack_version": "1", "runtime": "any"}
    run = Run(folder, Record(**facts, store=str(tmp_path), executor="toy", flags=Flags(), site=Site(), shape=shape))
    folder.private.mkdir()
    events.append(folder, "submitted", toy.queue.submit(folder.script, {}, [], {}).job_id)
    os.utime(folder.events, (0, 0))  # so that only the queue speaks for it

    assert Observer().refresh(run).record.state == "pending"
    cancel(run)
    assert not toy.queue.jobs and Observer().refresh(run).record.state == "cancelled"


def test_without_slurm_a_run_is_local_and_a_dry_run_shows_the_clusters_script(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert (chosen(), chosen(dry_run=True), chosen(dry_run=True, local=True)) == ("local", "slurm", "local")
    with pytest.raises(RunpackError, match="--submit needs Slurm"):
        chosen(submit=True)


def test_a_record_of_an_unknown_scheduler_is_refused_by_name():
    with pytest.raises(RunpackError, match='no scheduler "pbs"'):
        table.named("pbs")


@pytest.mark.parametrize(
    ("executor", "kept"),
    [
        ("slurm", {"SLURM_CONF"}),
        ("allocation", {"SLURM_CONF", "SLURM_JOB_ID"}),
        ("local", {"CUDA_VISIBLE_DEVICES"}),
    ],
)
def test_a_job_inherits_only_those_of_the_shells_job_settings_that_are_its_own(monkeypatch, executor, kept):
    names = {"SLURM_CONF", "SLURM_JOB_ID", "SLURM_NTASKS", "CUDA_VISIBLE_DEVICES", "APPTAINER_BIND"}
    for name in names:
        monkeypatch.setenv(name, "1")

    assert names & table.named(executor).environment({}).keys() == kept


def test_a_variable_does_not_beat_the_scripts_own_header(monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "mine")

    assert "SBATCH_ACCOUNT" in table.named("slurm").environment({"time": "5"})
    assert "SBATCH_ACCOUNT" not in table.named("slurm").environment({"account": "ours"})
