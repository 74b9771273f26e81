"""What a GPU job and its steps get of their nodes, on each release of Slurm.

A job with a node's share takes the whole of it, so these tests have a cluster to themselves.
"""

import json

import pytest

from runpack.schedulers.slurm_queue import QUEUE
from tests.stack import wait_for
from tests.stack.cluster import ADDRESSES, NODES
from tests.support.jobs import Run, header

NODE = "CPUs=8 RealMemory=64000 MemSpecLimit=4000 Gres=gpu:a100:2"
GRES = "gpu Type=a100 File=/run/gpu[0-1]"
SETTINGS = {
    "NodeName": "\n".join(f"{name} NodeAddr={ADDRESSES[name]} {NODE}" for name in NODES),
    "PartitionName": """main Nodes=ALL Default=YES
        tuned Nodes=ALL DefCpuPerGPU=3 DefMemPerGPU=9000
        capped Nodes=ALL MaxCPUsPerNode=4 MaxMemPerCPU=2000
        whole Nodes=ALL OverSubscribe=EXCLUSIVE""".replace("        ", ""),
}
STEPS = """
steps:
  - {name: first, command: main.py}
  - {name: second, command: main.py}
  - {name: third, command: main.py}
  - {name: ranks, launcher: srun, command: main.py}
"""
FILTER = """
function slurm_job_submit(job)
    local cpus = job.cpus_per_task ~= slurm.NO_VAL16 and job.cpus_per_task
    if job.account == "strict" and (job.min_mem_per_node or (cpus or 1) > 2) then return slurm.ERROR end
    if job.account == "routed" then job.partition = "capped" end
    if job.account == "provided" and not cpus then job.cpus_per_task, job.min_cpus = 3, 3 end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
MAIN = """
import json, os
names = ("SLURMD_NODENAME", "SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES")
with open(os.path.expandvars("$RUNPACK_OUTPUT/$RUNPACK_STEP-$SLURM_PROCID"), "w") as file:
    json.dump([os.environ.get(name) for name in names], file)
"""


def on(*releases):
    marks = (pytest.mark.cluster(slurm=r, settings=SETTINGS, gres={"Name": GRES}) for r in releases)
    return [pytest.param(release, marks=mark) for release, mark in zip(releases, marks, strict=True)]


def seen(run):
    return {file.name: json.loads(file.read_text()) for file in (run.folder / "output").iterdir()}


@pytest.mark.parametrize("release", on("22.05", "newest", "24.11"))
def test_a_gpu_job_has_its_share_in_the_queue_and_all_that_it_holds_in_an_allocation(slurm_lab, cluster, release):
    slurm_lab.project(STEPS, main=MAIN)

    check_the_queue(slurm_lab)
    check_allocations(slurm_lab)
    if release == "22.05":
        check_a_step_beside_another(slurm_lab)
    if release == "newest":
        check_the_words_for_a_cancel(slurm_lab.user, cluster)


@pytest.mark.cluster(settings=SETTINGS, gres={"Name": GRES})
def test_the_share_heeds_the_partition_and_a_submit_filter(slurm_lab, cluster):
    slurm_lab.project(STEPS, main=MAIN).build()

    check_partitions(slurm_lab)
    check_a_submit_filter(slurm_lab, cluster)


def check_the_queue(lab):
    run = lab.build_and_run("--nodes", "2", "--gpus-per-node", "2")

    assert "Asking for 8 CPUs and 60000M of memory a node, the share of 2 GPUs." in run.result.stderr
    alone = {f"{step}-0": ["node1", "8", "8", "0,1"] for step in ("first", "second", "third")}
    assert seen(run) == alone | {f"ranks-{rank}": [NODES[rank // 2], "8", "4", "0,1"] for rank in range(4)}
    assert "srun:" not in run.log


def check_allocations(lab):
    def inside(*request):
        folder = lab.next_folder()
        command = ("runpack", "run", lab.bundle, "--step", "ranks", "--run-dir", folder)
        run = Run(lab.user, folder, lab.user.run("salloc", *request, *command))
        assert "singularity exec --nv" in (folder / "job.sh").read_text()
        return sorted((node, gpus) for node, _, _, gpus in seen(run).values()), run.result.stderr

    ranks, said = inside("--gres=gpu:2")
    assert [gpus for _, gpus in ranks] == ["0,1"] * 2 and "has 1 CPU a node for 2 GPUs" in said
    ranks, said = inside("--nodes=1", "--ntasks=2", "--gpus-per-task=a100:1")
    assert [gpus for _, gpus in ranks] == ["0,1"] * 2 and "the allocation has" not in said
    ranks, said = inside("--nodes=2", "--gpus=3")
    assert ranks == [("node1", "0"), ("node2", "0")] and "1 more that a run cannot use" in said


def added(lab, flag):
    lines = header(lab.script("--step", "first", "--gpus-per-node", "1", flag))
    return [line for line in lines if line.startswith(("--cpus", "--mem"))]


def check_partitions(lab):
    assert added(lab, "--partition=tuned") == []
    assert added(lab, "--partition=main,capped") == ["--cpus-per-task=2", "--mem=4000M"]
    assert added(lab, "--partition=whole") == ["--mem=60000M"]
    shell = ("shell", lab.bundle, "--gpus-per-node", "1", "--", "printenv", "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE")
    assert lab.user.runpack(*shell).stdout.split() == ["4", "30000"]


def check_a_submit_filter(lab, cluster):
    cluster.stop_controller()
    (cluster.state / "job_submit.lua").write_text(FILTER)
    with (cluster.state / "slurm.conf").open("a") as settings:
        settings.write("JobSubmitPlugins=lua\nDebugFlags=NO_CONF_HASH\n")
    cluster.start_controller()
    for name in NODES:
        cluster.start_node(name)

    assert added(lab, "--account=strict") == ["--cpus-per-task=2"]
    assert added(lab, "--account=routed") == ["--cpus-per-task=2", "--mem=4000M"]
    assert added(lab, "--account=provided") == ["--mem=30000M"]


def check_a_step_beside_another(lab):
    """The job's own look at its nodes, while a step holds all of its memory."""
    script = lab.script("--step", "first")
    functions = script[script.index("job_number()") : script.index("job_id()")]
    lab.user.write(
        "beside.sh",
        f"#!/bin/bash\nnodes=1\n{functions}\nmkfifo started\nsrun sh -c 'echo >started; exec sleep 600' &\n"
        "read -r <started\ntry_each_node true && on_each_node true\n",
    )
    lab.user.run("sbatch", "--wait", "--mem-per-cpu=100", "beside.sh")


def check_the_words_for_a_cancel(user, cluster):
    log = user.dir / "job.log"
    job = user.run("sbatch", "--parsable", f"--output={log}", "--wrap=echo started; sleep 600").stdout.strip()
    wait_for(lambda: log.exists() and "started" in log.read_text(), 60, "the job's start")

    user.run("scancel", job)

    wait_for(lambda: cluster.job_state(job) == "CANCELLED", 60, "the job's end")
    assert QUEUE.outcome_in(log.read_text()) == "cancelled"
