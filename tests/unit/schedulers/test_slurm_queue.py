"""Slurm's words and lists, as its source has them from 22.05 to 26.05."""

import os

import pytest

from runpack.base.errors import RunpackError
from runpack.job.cancel import cancel
from runpack.job.observe import Observer
from runpack.job.sites import find_home
from runpack.job.submit import _width
from runpack.recipe import sbatch
from runpack.recipe.site import Site
from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import Flags, Record, Shape, Submitter
from runpack.schedulers.slurm_queue import QUEUE

# ESLURM_ACCOUNTING_POLICY of src/common/slurm_errno.c. Before it comes a reason of src/common/job_state_reason.c.
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def write(name, text):
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("words", "outcome"),
    [  # _handle_signal_container of src/slurmd/slurmstepd/req.c
        ("CANCELLED AT 2025-06-01T10:00:00", "cancelled"),  # until 24.11
        ("CANCELLED AT 2025-06-01T10:00:00 DUE to SIGNAL Terminated", "cancelled"),
        ("CANCELLED AT 2025-06-01T10:00:00 DUE to SIGNAL Killed", "cancelled"),
        ("CANCELLED AT 2025-06-01T10:00:00 DUE TO TIME LIMIT", "timeout"),
        ("CANCELLED AT 2025-06-01T10:00:00 DUE TO PREEMPTION", "preempted"),
        ("CANCELLED AT 2025-06-01T10:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "node_lost"),
        ("CANCELLED AT 2025-06-01T10:00:00 DUE TO TASK FAILURE", "failed"),  # from 25.05
        ("CANCELLED AT 2025-06-01T10:00:00 DUE TO JOB REQUEUE", None),
        ("FAILED (non-zero exit code or other failure mode)", "failed"),
        ("UNCORRECTABLE MEMORY ERROR AT 2025-06-01T10:00:00", "failed"),  # until 25.05
    ],
)
@pytest.mark.parametrize("prefix", ["slurmstepd: error:", "[2025-06-01T10:00:00.007] error:"])
def test_each_of_slurms_last_words_gives_its_outcome(prefix, words, outcome):
    assert QUEUE.outcome_in(f"loss 0.1\n{prefix} *** JOB 7 ON node1 {words} ***\n") == outcome


@pytest.mark.parametrize(
    ("room", "words", "width"),
    [
        (500, POLICY, 200),
        (100, POLICY, 90),
        (3, POLICY, 2),
        (2, POLICY, 2),
        (1, POLICY, 1),
        (0, POLICY, 200),  # for the submission to report
        (100, "MaxJobCount limit reached", 90),
        (100, "Invalid job array specification", 100),
        (50, "whatever the job_submit plug-in of a site says", 45),
    ],
)
def test_an_array_is_as_wide_as_slurm_allows_less_some_room_for_other_jobs(command, tmp_path, room, words, width):
    command("sbatch", f'(( ${{2#*=0-}} < {room} )) || {{ echo "allocation failure: {words}" >&2; exit 1; }}')

    assert _width(lambda tasks: QUEUE.objection(tmp_path, {"array": f"0-{tasks - 1}"}, os.environ), 200) == width


@pytest.mark.parametrize(
    "reason",
    [
        "AssocMaxSubmitJobLimit",
        "AssocGrpSubmitJobsLimit",
        "QOSMaxSubmitJobPerUserLimit",
        "QOSGrpSubmitJobsLimit",
        "MaxSubmitJobsPerAccount",
    ],
)
def test_with_no_place_left_the_refusal_names_the_limit(command, tmp_path, reason):
    said = f"sbatch: error: {reason}\nsbatch: error: Batch job submission failed: {POLICY}"
    command("sbatch", f'echo "{said}" >&2; exit 1')

    with pytest.raises(RunpackError) as refusal:
        QUEUE.submit(tmp_path, {}, [], os.environ)

    assert "MaxSubmitJobs" in refusal.value.hint


def test_a_job_is_asked_about_and_cancelled_on_the_cluster_that_took_it(command, tmp_path):
    """The formats are those of src/sbatch/sbatch.c, and of _multi_cluster in src/squeue/squeue.c."""
    command("sbatch", "echo '7;far'")
    command("scontrol", "echo 'ClusterName = near'")
    command("scancel", f'echo "$@" >{tmp_path}/cancelled')
    there, here = f"CLUSTER: far\n7|7|PENDING|Priority|{tmp_path}", "7|7|FAILED|None|/elsewhere"
    command("squeue", f'if [[ $* == *--clusters=far* ]]; then echo "{there}"; else echo "{here}"; fi')
    folder, shape = RunFolder(tmp_path), Shape(nodes=1, gpus_per_node=0, procs_per_node=1)
    facts = {"id": "a1", "name": "a", "bundle": "0" * 64, "created": 0, "runpack_version": "1", "runtime": "any"}
    facts |= {"store": str(tmp_path), "submitter": Submitter(uid=os.getuid(), cluster="near")}
    run = Run(folder, Record(**facts, executor="slurm", flags=Flags(), site=Site(), shape=shape))
    folder.private.mkdir()

    job, cluster = QUEUE.submit(folder.script, {}, [], os.environ)
    events.append(folder, "cluster", cluster)
    events.append(folder, "submitted", job)

    record = Observer().refresh(run).record
    assert (record.state, record.job_id, record.job_cluster) == ("pending", "7", "far")
    cancel(run)
    assert (tmp_path / "cancelled").read_text() == "--clusters=far 7\n"


def test_a_job_that_a_sibling_runs_is_running_whatever_its_revoked_copies_say(command):
    """squeue(1): --federation lists the siblings' jobs, and --all adds those that are revoked."""
    rows = "7|7|REVOKED|None|/a\n7|7|RUNNING|None|/a\n7|7|REVOKED|None|/a"
    command("squeue", f'[[ $* != *--federation* ]] || echo "{rows}"')

    assert QUEUE.states()["7"].state == "running"


@pytest.mark.parametrize("variable", ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"])
def test_the_shells_clusters_count_unless_the_site_names_some(tmp_path, monkeypatch, variable):
    (tmp_path / "plain.yaml").write_text("resources: {account: lab}")
    (tmp_path / "named.yaml").write_text("resources: {sbatch: -M gpu}")
    monkeypatch.setenv(variable, "a,b")

    assert find_home(f"{tmp_path}/plain.yaml").site.resources.options() == {"account": "lab", "clusters": "a,b"}
    assert find_home(f"{tmp_path}/named.yaml").site.resources.options() == {"clusters": "gpu"}
    with pytest.raises(ValueError, match="put it in a site file"):
        sbatch.check_portable({"clusters": "gpu"})
