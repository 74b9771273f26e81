"""The CPUs and memory that go with a job's GPUs.

The listings have the formats of Slurm's src/api/{node,partition,config}_info.c and src/sacctmgr/, at 24.11.
"""

import os

import pytest

from runpack.base.report import Reporter
from runpack.job.plan.script import job_script
from runpack.recipe.site import Site
from runpack.schedulers.allocation import Allocation
from runpack.schedulers.scheduler import Capacity
from runpack.schedulers.slurm import Slurm
from runpack.schedulers.slurm_billing import Billing
from tests.support.jobs import header
from tests.support.planning import load, plan

STAND_IN = """#!/bin/bash
echo "${0##*/} $*" >>"${0%/*}/calls"
columns=${*: -1}
table() { # the file has a line of COLUMN:VALUE words for each row
    while read -r row; do
        for column in $(tr , ' ' <<<"${columns#format=}"); do
            [[ " $row" =~ \\ $column:([^ ]*) ]]
            echo "${BASH_REMATCH[1]}"
        done | paste -sd '|'
    done <"${0%/*}/$1"
}
case "${0##*/} $*" in
sbatch*) . "${0%/*}/filter" ;;
*"show config") cat "${0%/*}/config" ;;
*"show partitions") cat "${0%/*}/partitions" ;;
*"show nodes") cat "${0%/*}/nodes" ;;
*"show job"*) cat "${0%/*}/job" ;;
*"show assoc user= "*) table accounts ;;
*"show assoc"*) table assoc ;;
*"show user"*) table user ;;
*"show qos"*) table qos ;;
esac
"""
CONFIG = {"SelectType": "select/cons_tres", "SelectTypeParameters": "CR_CORE_MEMORY", "DefMemPerCPU": 1000}


def node(name="g1", cpus=64, memory=512000, gres="gpu:a100:8(S:0-1)", features="(null)", partitions="gpu", more=""):
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket={cpus // 4}  CPUAlloc=0 {more} CPUTot={cpus} CPULoad=0.01 "
        f"AvailableFeatures={features} ActiveFeatures={features} Gres={gres} OS=Linux 5.14 #1 SMP  RealMemory={memory} "
        f"AllocMem=0 FreeMem=1 Sockets=2 Boards=1 State=IDLE ThreadsPerCore=2 Partitions={partitions}  CfgTRES=cpu=1"
    )


def partition(name="gpu", **changes):
    usual = {"Default": "YES" if name == "gpu" else "NO", "QoS": "N/A", "MaxCPUsPerNode": "UNLIMITED"}
    usual |= {"OverSubscribe": "NO", "SelectTypeParameters": "NONE", "JobDefaults": "(null)"}
    return " ".join(f"{key}={value}" for key, value in ({"PartitionName": name} | usual | changes).items())


def accepts(cpus=1, name="gpu"):
    return f"echo 'sbatch: Job 7 to start at 2026-01-01T00:00:00 using {cpus} processors on nodes g1 in partition {name}' >&2"  # noqa: E501


def refuses(pattern):
    return f"[[ ! $* =~ {pattern} ]] || {{ echo 'sbatch: error: not here' >&2; exit 1; }}"


class Said(Reporter):
    text = ""

    def note(self, message):
        self.text += message

    warn = note


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Commands that describe a cluster with hardware that is not here. Returns what a job would add to its options."""
    for name in ("scontrol", "sbatch", "sacctmgr"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def added(wishes="", nodes=(node(),), partitions=(partition(),), config=CONFIG, srun=(), **files):  # noqa: B008
        files |= {"nodes": "\n".join(nodes), "partitions": "\n".join(partitions), "calls": ""}
        files["config"] = "".join(f"{key:23} = {value}\n" for key, value in config.items())
        for name, text in ({"filter": "", "accounts": "", "user": ""} | files).items():
            (tmp_path / name).write_text(text)
        words = (word.partition("=") for word in f"nodes=1 ntasks-per-node=1 gres=gpu:2 {wishes}".split())
        said = Said()
        options = Slurm().defaults({name: value or None for name, _, value in words}, srun, said)
        added.said, added.calls = said.text, (tmp_path / "calls").read_text().splitlines()
        return " ".join(map(str, options.values()))

    return added


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ("", "16 128000M"),
        ("gres= gpus-per-node=A100:8 ntasks-per-node=8 nodes=4", "8 512000M"),
        ("ntasks-per-node=3", "5 128000M"),
        ("ntasks-per-node=20", "128000M"),
        ("cpus-per-task=2", "128000M"),
        ("cpus-per-gpu=2", "128000M"),
        ("mem=0", "16"),
        ("mem-per-gpu=4G", "16"),
        ("mem-per-cpu=30G", "4"),
        ("hint=nomultithread", "8 128000M"),
        ("exclusive", "512000M"),
        ("exclusive=user", "16 128000M"),
        ("gres=gpu:9", ""),
        ("partition=nowhere", ""),
    ],
)
def test_the_share_fills_in_what_the_job_leaves_open(slurm, wishes, expected):
    assert slurm(wishes) == expected
    assert slurm.said.startswith("Asking for") == bool(expected) and len(slurm.calls) <= 5


@pytest.mark.parametrize("wishes", ["gres=", "gres=lscratch:10", "cpus-per-task=2 mem=1G"])
def test_slurm_is_not_asked_where_nothing_is_open(slurm, wishes):
    assert (slurm(wishes), slurm.calls) == ("", [])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"JobDefaults": "DefCpuPerGPU=4"}, "128000M"),
        ({"JobDefaults": "DefMemPerGPU=100"}, "16"),
        ({"JobDefaults": "DefCpuPerGPU=8", "DefMemPerCPU": 7000}, ""),
        ({"DefMemPerCPU": 7000}, "16"),
        ({"DefMemPerCPU": 9000}, "16 128000M"),  # or a job with all GPUs would need more than the node has
        ({"DefMemPerNode": 4000}, "16 128000M"),
        ({"DefMemPerNode": 200000}, "16"),
        ({"MaxMemPerCPU": 3000}, "16 48000M"),
        ({"MaxMemPerNode": 50000}, "16 50000M"),
        ({"MaxCPUsPerNode": 44}, "10 128000M"),
        ({"SelectTypeParameters": "CR_CORE"}, "16"),
        ({"OverSubscribe": "EXCLUSIVE", "DefMemPerCPU": 8000}, ""),
        ({"Exclusive": "NODE"}, "512000M"),
    ],
)
def test_a_partitions_own_defaults_and_limits_count(slurm, changes, expected):
    assert slurm(partitions=[partition(**changes)]) == expected


def test_the_clusters_settings_count_where_the_partition_has_none(slurm):
    assert slurm(config=CONFIG | {"JobDefaults": "DefCpuPerGPU=2,DefMemPerGPU=500"}) == ""
    assert slurm(config=CONFIG | {"SelectTypeParameters": "CR_CPU"}) == "16"
    unlimited = {"SelectTypeParameters": "CR_CPU_MEMORY", "DefMemPerNode": "UNLIMITED"}
    assert (slurm(config=unlimited), slurm("exclusive", config=unlimited)) == ("16 128000M", "")
    assert (slurm(config={}), slurm.said) == ("", "")


@pytest.mark.parametrize("kept", ["CPUEfctv=56 MemSpecLimit=12000", "CoreSpecCount=4 MemSpecLimit=12000"])
def test_what_a_nodes_system_keeps_is_not_shared(slurm, kept):
    assert slurm(nodes=[node(more=kept)]) == "14 125000M"


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ("", "8 64000M"),
        ("gres=gpu:a100:2", "16 128000M"),
        ("gres=gpu:5", "40 320000M"),
        ("constraint=new", "16 128000M"),
        ("constraint=new&ib", "16 128000M"),
        ("constraint=[new*1|old*1]", "8 64000M"),
        ("exclude=v[1-2]", "16 128000M"),
        ("nodelist=g1", "16 128000M"),
        ("nodelist=g1 nodes=2", "8 64000M"),
        ("partition=big", "64 1000000M"),
        ("partition=big,gpu", "8 64000M"),
    ],
)
def test_among_mixed_nodes_the_share_fits_each_that_the_job_can_get(slurm, wishes, expected):
    nodes = [
        node(features="new,ib"),
        node("v1", 16, 128000, "gpu:v100:4(S:0,1),shard:v100:16", "old,ib"),
        node("h1", 128, 2000000, "gpu:h100:4", partitions="big"),
        node("c1", 4, 1000, "(null)"),
    ]
    assert slurm(wishes, nodes, [partition(), partition("big")]) == expected


def test_the_partition_may_come_from_the_shell_or_from_a_submit_filter(slurm, monkeypatch):
    cluster = {"nodes": [node(), node("h1", 128, partitions="big")], "partitions": [partition(), partition("big")]}
    assert slurm(**cluster, filter=accepts(name="big")) == "32 128000M"
    monkeypatch.setenv("SBATCH_PARTITION", "big")
    assert slurm(**cluster) == "32 128000M"


@pytest.mark.parametrize(
    ("rule", "expected", "said"),
    [
        (accepts(cpus=6), "128000M", "Asking for 128000M of memory a node, the share of 2 GPUs. To choose: --mem"),
        (refuses("--mem"), "16", "16 CPUs a node, what Slurm allows of the share"),
        (refuses("task=(16|8)"), "4 32000M", "4 CPUs and 32000M"),
        (refuses("--(mem|cpus)"), "", "Slurm refuses its GPUs' share (not here). Name what the site allows"),
        (refuses("gres"), "16 128000M", "the share of"),
    ],
    ids=["sets CPUs", "takes no memory", "takes few CPUs", "takes neither", "has another reason"],
)
def test_a_submit_filter_has_the_last_word(slurm, rule, expected, said):
    assert slurm("hold", filter=rule) == expected and said in slurm.said
    assert all("--test-only" in call and "--hold" not in call for call in slurm.calls if call.startswith("sbatch"))


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ("account=lab", "12 128000M"),
        ("account=lab nodes=2", "6 128000M"),
        ("account=lab qos=long", "8 98304M"),
        ("account=other", "16 10240M"),
        ("", "12 10240M"),
    ],
)
def test_the_share_stays_within_the_limits_of_the_account_and_the_qos(slurm, wishes, expected):
    config = CONFIG | {"AccountingStorageEnforce": "associations,limits,qos", "ClusterName": "c"}
    assoc = "Account:lab QOS:long,normal\nAccount:other DefaultQOS:wide QOS:wide MaxTRESPN:mem=10G\n"
    qos = "Name:normal MaxTRES:cpu=12\nName:long MaxTRESPU:cpu=128,gres/gpu=32,mem=1.50T\nName:wide\n"
    assert slurm(wishes, config=config, assoc=assoc, qos=qos) == expected


def test_with_no_account_named_only_the_default_one_limits_the_share(slurm):
    config = CONFIG | {"AccountingStorageEnforce": "limits", "ClusterName": "c"}
    assoc = "Account:lab GrpTRES:cpu=12\nAccount:old GrpTRES:cpu=1,mem=100M\n"
    assert slurm(config=config, assoc=assoc, qos="", user="DefaultAccount:lab\n") == "12 128000M"


@pytest.mark.parametrize(
    ("wishes", "settings", "limit", "expected"),
    [
        ("time=1:00:00", {}, "GrpTRESRunMins:cpu=600", "10 128000M"),
        ("", {"DefaultTime": "NONE", "MaxTime": "1-00:00:00"}, "GrpTRESRunMins:cpu=7200", "4 128000M"),
        ("", {"MaxTime": "UNLIMITED"}, "GrpTRESRunMins:cpu=600", "16 128000M"),
        ("nodes=2", {}, "GrpTRES:billing=20", "8 64000M"),
        ("", {"TRESBillingWeights": "cpu=1,mem=.125G,gres/gpu:A100=8"}, "GrpTRES:billing=47", "16 128000M"),
        ("", {"TRESBillingWeights": "cpu=1,mem=.125G,gres/gpu:A100=8"}, "GrpTRES:billing=46", "16"),
        ("mem=0", {"TRESBillingWeights": "CPU=1,Mem=0.001"}, "GrpTRES:billing=520", "8"),
    ],
)
def test_the_share_stays_within_a_parent_accounts_minutes_and_billing(slurm, wishes, settings, limit, expected):
    config = CONFIG | {"AccountingStorageEnforce": "limits", "ClusterName": "c"}
    accounts = f"Account:lab ParentName:school\nAccount:school {limit}\nAccount:other GrpTRES:cpu=2\n"
    tables = {"assoc": "Account:lab\n", "accounts": accounts}

    assert slurm(wishes, partitions=[partition(**settings)], config=config, qos="", **tables) == expected


@pytest.mark.parametrize(
    ("flags", "expected"), [("", 16), ("SMALL_RELATIVE_TO_TIME,MAX_TRES", 8), ("MAX_TRES_GRES", 14)]
)
def test_billing_is_counted_as_the_clusters_flags_say(flags, expected):
    """As in assoc_mgr_tres_weighted of src/common/assoc_mgr.c."""
    assert Billing("CPU=0.5,Mem=0.25G,GRES/gpu=3", flags).of_node(16, 8192, 2, ["a100"]) == expected


@pytest.mark.parametrize(
    ("assoc", "qos", "expected"),
    [
        ("", "MaxWall:00:30:00 MaxTRESMins:cpu=120", "4 128000M"),
        ("MaxWall:00:30:00 GrpTRESRunMins:cpu=120", "", "4 128000M"),
        ("GrpTRES:cpu=12", "LimitFactor:0.500000", "6 128000M"),
        ("Partition:gpu\nAccount:lab Partition:cpu MaxTRES:cpu=2", "", "16 128000M"),
    ],
)
def test_limits_count_as_slurm_combines_them(slurm, assoc, qos, expected):
    config = CONFIG | {"AccountingStorageEnforce": "limits", "ClusterName": "c"}
    tables = {"assoc": f"Account:lab QOS:normal {assoc}\n", "qos": f"Name:normal {qos}\n"}

    assert slurm(partitions=[partition(MaxTime="10:00:00")], config=config, **tables) == expected


def test_limits_that_cannot_be_read_draw_a_warning(slurm):
    assert slurm(config=CONFIG | {"AccountingStorageEnforce": "limits"}) == "16 128000M"
    assert "sacctmgr does not answer" in slurm.said


def test_a_job_that_names_its_cpus_gets_as_much_of_the_memory_as_a_filter_takes(slurm):
    assert slurm("cpus-per-task=4", filter=refuses("mem=128000M")) == "64000M"


def test_a_future_node_does_not_lower_the_share(slurm):
    assert slurm(nodes=[node(), node("g2", cpus=4, memory=1).replace("IDLE", "FUTURE")]) == "16 128000M"


def test_a_cluster_that_hides_its_nodes_gets_a_warning_unless_it_refuses_the_job(slurm):
    assert slurm(nodes=[]) == "" and "may give it one CPU" in slurm.said
    assert (slurm(nodes=[], filter=refuses("gres")), slurm.said) == ("", "")


def test_the_share_is_that_of_the_cluster_that_the_job_goes_to(slurm):
    assert slurm("clusters=far") == "16 128000M" and all("--clusters=far" in call for call in slurm.calls)
    assert slurm("clusters=far,near") == "" and "several clusters" in slurm.said


def test_a_site_whose_steps_take_one_thread_a_core_gets_a_job_that_is_counted_so(slurm):
    assert slurm(srun=["--hint=nomultithread"]) == "8 nomultithread 128000M"


def test_the_share_reaches_the_header_and_each_step(tmp_path):
    steps = "steps: [{name: a, command: a.py}, {name: b, launcher: srun, command: b.py}]"
    script = job_script(plan(load(tmp_path, steps), gpus_per_node=4, defaults={"cpus-per-task": "8", "mem": "9M"}))

    assert {"--ntasks-per-node=4", "--cpus-per-task=8", "--mem=9M"} <= set(header(script))
    a, b = (line for line in script.splitlines() if line.startswith("run_step "))
    assert "--cpus-per-task=32" in a and "--cpus-per-task=8" in b


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["g[1-2] CPU_IDs=0-7 Mem=8 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic:1(IDX:0)"], Capacity(2, 3, 4)),
        (["g1 CPU_IDs=0 Mem=8 GRES=gpu:1g.10gb:4(IDX:0-3)", "g2 CPU_IDs=0 Mem=8 GRES="], Capacity(2, 0, 4, 4)),
        (["g[1-2] CPU_IDs=0 Mem=0 GRES=shard:2(2/4,0/4)"], Capacity(2, 0, 4)),
    ],
)
def test_an_allocation_has_the_gpus_that_its_nodes_were_given(slurm, tmp_path, monkeypatch, given, expected):
    own = "JobId=7 JobState=RUNNING NumNodes=2 NumCPUs=12" + "".join(f"   Nodes={text}" for text in given)
    (tmp_path / "job").write_text(f"JobId=70 JobState=RUNNING NumNodes=9 \n{own} MinCPUsNode=1\n")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "8,4")

    assert Allocation().capacity() == expected


def test_a_step_in_an_allocation_takes_its_gpus_whatever_type_the_site_prefers(tmp_path):
    site = Site.model_validate({"resources": {"gpu_type": "a100"}})
    [step] = plan(load(tmp_path, "command: a.py"), site=site, executor="allocation", capacity=Capacity(2, 2, 8)).steps

    assert {"--gres=gpu:2", '--nodelist="$(nodes_from 0 1)"'} <= set(step.starter)


@pytest.mark.parametrize(
    ("wishes", "default", "expected"),
    [
        ("", {"DefMemPerNode": 200000}, "16"),
        ("cpus-per-task=16", {"DefMemPerCPU": 12000}, ""),
        ("exclusive", {"DefMemPerCPU": 8000}, ""),
        ("cpus-per-task=64", {"DefMemPerCPU": 8000}, "1000000M"),
        ("mem=1000G", {}, "64"),
    ],
)
def test_a_small_node_neither_cuts_the_default_memory_nor_counts_if_it_is_too_small(slurm, wishes, default, expected):
    nodes = [node("small", 32, 256000, "gpu:4"), node("big", 128, 2000000, "gpu:4")]

    assert slurm(wishes, nodes, [partition(**default)]) == expected
