"""A site with a real slurmdbd: the limits of accounts and QOS, and a second cluster."""

import json
import re

import pytest

from tests.stack import account, accounting, wait_for
from tests.support.direct import await_record, job_of, recorded
from tests.support.jobs import Run, header

pytestmark = pytest.mark.cluster(
    keeps_accounts=True,
    settings={
        "MinJobAge": 2,
        "PartitionName": "main Nodes=ALL Default=YES\n"
        "priced Nodes=ALL DefaultTime=20 TRESBillingWeights=CPU=1,Mem=0.25G,GRES/gpu=2",
    },
)
ACCOUNTS = f"""
add account department GrpTRES=cpu=6,mem=20G
add account lab Parent=department
add account free
add account few MaxSubmitJobs=2
add qos brief MaxWall=5 MaxTRESPU=node=1
add qos minutes MaxTRESMins=cpu=100
add qos budget MaxTRES=billing=14
add user {account.NAME} Account=free,lab,few DefaultAccount=free QOS=normal,brief,minutes,budget
"""
MAIN = """
import os, sys, time
print("on", os.environ["SLURM_CLUSTER_NAME"], flush=True)
while sys.argv[1] == "wait" and not os.path.exists(os.environ["RUNPACK_OUTPUT"] + "/go"):
    time.sleep(0.1)
"""


@pytest.fixture
def lab(slurm_lab, cluster):
    if not (cluster.state / "far").exists():
        cluster.start_neighbour("far")
        for line in ACCOUNTS.strip().splitlines():
            cluster.admin("sacctmgr", "--immediate", *line.split())
    for name in ("testbed", "far"):
        trial = ("sbatch", "--test-only", f"--clusters={name}", "--account=few", "--qos=budget", "--wrap=true")
        wait_for(lambda trial=trial: not slurm_lab.user.run(*trial, check=False).returncode, 60, "the accounts")
    slurm_lab.project("launcher: srun\ncommand: main.py ${{ then }}\nparams: {then: end}", main=MAIN).build()
    return slurm_lab


def test_a_gpu_job_starts_under_each_limit_that_its_whole_share_is_over(lab):
    """Slurm would take the share of 4 CPUs a task and 64000M in each case, and never start it."""
    expected = {
        "--account=lab": ["--cpus-per-task=3", "--mem=20480M"],
        "--sbatch=--qos=minutes --partition=priced": ["--cpus-per-task=2", "--mem=64000M"],
        "--sbatch=--qos=budget --partition=priced": ["--cpus-per-task=4"],
    }
    runs = {flags: lab.submit("--gpus-per-node", "2", *flags.split()) for flags in expected}

    for flags, run in runs.items():
        lines = header((run.folder / "job.sh").read_text())
        assert [line for line in lines if line.startswith(("--cpus", "--mem"))] == expected[flags]
        run.await_log("on testbed")


def test_a_job_over_a_limit_is_refused_or_says_why_it_waits(lab):
    refusal = lab.refusal("--sbatch=--qos=brief", "--time=6")
    assert "could never start" in refusal and "QOSMaxWallDurationPerJobLimit" in refusal and "sacctmgr" in refusal

    run = lab.submit("--account=lab", "--cpus-per-node=7")
    reason = ("squeue", "--noheader", "--format=%r", f"--jobs={job_of(run)}")
    wait_for(lambda: "Limit" in lab.user.run(*reason).stdout, 120, "Slurm to look at the job")
    assert re.search(r"reason +AssocGrpCpuLimit", lab.user.runpack("status", run.folder).stdout)


def test_a_sweep_takes_turns_in_the_room_that_max_submit_jobs_leaves(lab):
    lab.project("command: main.py ${{ then }}\nsweep: {then: [a, b]}", main=MAIN)
    lab.user.run("sbatch", "--account=few", "--hold", "--wrap=true")

    sweep = lab.build_and_submit("--account=few", "--sbatch=--hold")

    assert "take turns in 1 job" in sweep.result.stderr
    assert "MaxSubmitJobs" in lab.refusal("--account=few")
    lab.user.run("scontrol", "release", sweep.status()["job_id"])
    assert [await_record(Run(lab.user, sweep.folder / f"points/{n}"))["state"] for n in (0, 1)] == ["completed"] * 2


def test_a_run_is_followed_entered_cancelled_and_resumed_on_the_cluster_that_took_it(lab):
    user, far = lab.user, {"env": {"SLURM_CLUSTERS": "far"}}
    run = lab.submit("--nodes", "2", "--set", "then=wait", **far)
    run.await_log("on far", count=2)

    assert (run.status()["state"], run.status()["job_cluster"]) == ("running", "far")
    assert user.runpack("attach", run.folder, "--node", "1", "--", "uname", "-n").stdout == "node2\n"
    assert "that run is on the cluster far" in lab.refusal("--after", run.folder)
    user.runpack("cancel", run.folder)
    assert await_record(run)["state"] == "cancelled"

    (run.folder / "output/go").touch()
    user.runpack("resume", run.folder, "--wait")
    assert run.log.count("on far") == 4
    shell = ("shell", lab.bundle, "--partition=main", "--", "printenv", "SLURM_CLUSTER_NAME")
    assert user.runpack(*shell, **far).stdout == "far\n"


def test_doctor_checks_the_cluster_that_the_shell_names_and_run_trusts_it_there_alone(lab):
    far, flags = {"env": {"SLURM_CLUSTERS": "far"}}, ("--gpus-per-node=0", "--sbatch=--qos=brief")

    report = json.loads(lab.user.runpack("doctor", "--job", "--json", "--yes", *flags, **far).stdout)

    details = {check["name"]: check["detail"] for check in report["checks"]}
    assert "proctrack/linuxproc" in details["Slurm settings"] and re.search(r"on node\d, partition", details["job"])
    assert "cannot see the store" not in lab.user.runpack("run", lab.bundle, "--dry-run", **far).stderr
    assert "cannot see the store" in lab.user.runpack("run", lab.bundle, "--dry-run").stderr


def test_a_run_stays_in_an_allocation_on_another_cluster(lab):
    run = Run(lab.user, lab.next_folder())

    lab.user.run("salloc", "--clusters=far", "--nodes=2", "runpack", "run", lab.bundle, "--run-dir", run.folder)

    record = recorded(run)
    assert (record["executor"], record["job_cluster"], run.log.count("on far")) == ("allocation", "far", 2)


def test_in_a_federation_a_job_that_a_sibling_runs_can_be_entered_and_waited_for(lab, cluster):
    """The clusters stay federated."""
    user = lab.user
    cluster.admin("sacctmgr", "--immediate", "add", "federation", "both", "clusters=testbed,far")
    wait_for(lambda: "Synced:Yes" in cluster.admin("scontrol", "show", "federation"), 180, "the clusters to join")
    cluster.admin("scontrol", "update", "PartitionName=main", "State=DOWN")

    run = lab.submit("--set", "then=wait")
    run.await_log("on far")

    assert run.status()["state"] == "running"
    assert user.runpack("attach", run.folder, "--", "printenv", "SLURM_CLUSTER_NAME").stdout == "far\n"
    later = lab.submit("--after", run.folder, "--sbatch=--clusters=far")
    wait_for(lambda: re.search(r"reason +Dependency", user.runpack("status", later.folder).stdout), 120, "its reason")
    user.runpack("cancel", later.folder, run.folder)
    assert await_record(run)["state"] == "cancelled"


def test_the_accounts_tell_of_jobs_that_never_started_and_an_outage_only_puts_that_off(lab, cluster):
    """It comes last, as a controller may miss a change of the accounts just after an outage."""
    held = lab.submit("--sbatch=--hold")
    later = lab.submit("--after", held.folder)
    lab.project("command: main.py ${{ then }}\nsweep: {then: [a, b]}", main=MAIN)
    sweep = lab.build_and_submit("--sbatch=--hold")
    jobs = [job_of(held), job_of(later), sweep.status()["job_id"]]

    lab.user.run("scancel", jobs[0], jobs[2])
    asked = ("sacct", "-nPX", "--format=State", f"--jobs={','.join(jobs)}")
    wait_for(lambda: cluster.admin(*asked).count("CANCELLED") == 3, 180, "the accounts to know")
    remembered = ("squeue", "--noheader", "--states=all", "--format=%F")
    wait_for(lambda: set(jobs).isdisjoint(cluster.admin(*remembered).split()), 180, "Slurm to forget the jobs")

    with accounting.outage(cluster):
        assert held.status()["state"] == "unknown"
    assert [run.status()["state"] for run in (held, later, sweep)] == ["cancelled"] * 3
