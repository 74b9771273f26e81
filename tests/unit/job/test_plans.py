from pathlib import Path

import pytest

import runpack
from runpack.agent import machine
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import library
from runpack.bundle.image import Torch
from runpack.job import preflight
from runpack.job.plan.script import job_script
from runpack.recipe.site import Site
from runpack.schedulers.scheduler import Capacity
from tests.support.jobs import header
from tests.support.planning import load, plan
from tests.system.running.test_values import assert_shellcheck_passes

RECIPE = """
name: reference
command: torchrun train.py --data /data/qa --lr ${{ lr }} --note "it's two words" --out ${{ output }}
params: {lr: 1e-4}
env: {HF_HUB_OFFLINE: 1}
resources: {nodes: 2, gpus_per_node: 8, cpus_per_node: 40, mem: 200G, time: 20:00:00, sbatch: [--exclusive]}
requeue: true
"""
CUDA_TORCH = Torch(version="2.4.0+cu121", cuda="12.1", gpu_architectures=("sm_70", "sm_80"))


class Warnings(Reporter, list):
    warn = list.append


class Everything:
    def is_missing_from_code(self, _path):
        return False


def warnings_for(made):
    said = Warnings()
    preflight.check_plan(made, Everything(), Capacity(), said)
    return " ".join(said)


def test_the_job_script_is_the_reference_one(tmp_path):
    site = Site(setup=("module load singularity",), env={"NCCL_SOCKET_IFNAME": "hsn"})

    script = job_script(plan(load(tmp_path, RECIPE), site=site))

    own_part = script.partition("\n" + library("runpack.job.plan", "log.sh"))[0].replace(runpack.__version__, "VERSION")
    assert own_part == Path(__file__).with_name("reference-job.txt").read_text()
    assert_shellcheck_passes(script)


def test_a_plan_for_1024_nodes_is_no_larger_than_one_for_two(tmp_path):
    small, large = (plan(load(tmp_path, RECIPE), nodes=nodes) for nodes in (2, 1024))

    assert "--nodes=1024" in header(job_script(large))
    assert len(job_script(large)) - len(job_script(small)) < 30
    assert sum(map(len, large.files.values())) - sum(map(len, small.files.values())) < 30


def test_a_gpu_build_of_torch_needs_a_gpu_count_and_zero_is_one(tmp_path):
    recipe = load(tmp_path, "command: torchrun train.py")

    with pytest.raises(RunpackError, match="--gpus-per-node"):
        plan(recipe, CUDA_TORCH)
    assert "--nv" not in job_script(plan(recipe, CUDA_TORCH, gpus_per_node=0))
    site = Site.model_validate({"resources": {"gpus_per_node": 4}})
    assert plan(recipe, CUDA_TORCH, site).request.shape.procs_per_node == 4


def test_processes_follow_the_gpus_or_idle_gpus_are_named(tmp_path):
    matched = load(tmp_path, "command: torchrun --nproc_per_node 8 a.py\nresources: {gpus_per_node: 8}")
    pinned = load(tmp_path, "command: torchrun --nproc_per_node 2 a.py")

    assert plan(matched, gpus_per_node=4).request.shape.procs_per_node == 4
    assert "add --procs-per-node 8" in warnings_for(plan(pinned, CUDA_TORCH, gpus_per_node=8))


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({"resources": {"gpu_type": "h100"}}, "built for sm_70 sm_80, but the site's GPUs are sm_90"),
        ({"gpu_architecture": "gfx90a"}, "built for CUDA, but the site's GPUs are gfx90a"),
        ({"infiniband": True}, "no libibverbs"),
        ({"resources": {"constraint": "a40"}}, ""),
    ],
)
def test_an_image_that_does_not_fit_the_site_gets_a_warning(tmp_path, site, expected):
    made = plan(load(tmp_path, RECIPE), CUDA_TORCH, Site.model_validate({"infiniband": False} | site))

    said = warnings_for(made)

    assert expected in said and bool(said) == bool(expected)


def test_a_variable_that_each_task_sets_anew_is_not_overruled_in_silence(tmp_path):
    made = plan(load(tmp_path, "command: a.py"), env={"MASTER_PORT": "1", "CUDA_VISIBLE_DEVICES": "1"})

    assert "each task gets its own MASTER_PORT, whatever" in warnings_for(made)


def test_a_driver_too_old_for_the_images_cuda_is_named_with_both_versions(tmp_path, monkeypatch):
    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  470.82.01  Wed Oct 27 2021\n")
    monkeypatch.setattr(machine, "_NVIDIA", str(tmp_path))
    driver = machine.describe()["driver"]

    assert "CUDA 12.1 needs driver 525" in machine.driver_warning(driver, "12.1")
    assert "has 470.82.01" in machine.driver_warning(driver, "12.1")
    assert machine.driver_warning(driver, "11.8") is None


@pytest.mark.parametrize(
    ("option", "gres"),
    [("--gres=gpu:3090:2", "gpu:3090:2"), ("--gpus-per-node=3090:2", "gpu:3090:2"), ("--gres=gres/gpu:2", "gpu:2")],
)
def test_gpus_count_in_each_spelling_and_with_a_type_that_is_a_number(tmp_path, option, gres):
    made = plan(load(tmp_path, "command: torchrun a.py"), sbatch=[option])

    assert made.request.shape.procs_per_node == 2
    assert f"--gres={gres}" in header(job_script(made)) and "--nv" in job_script(made)


def test_of_two_types_of_gpu_none_is_dropped_in_silence(tmp_path):
    with pytest.raises(RunpackError, match="gpu:a100:1 and gpu:v100:2"):
        plan(load(tmp_path, "command: torchrun a.py"), sbatch=["--gres=gpu:a100:1,gpu:v100:2"])


@pytest.mark.parametrize(("gres", "has_driver"), [("shard:2", True), ("tmp:9,mps:a100:50", True), ("tmp:9", False)])
def test_a_part_of_a_gpu_brings_the_driver(tmp_path, gres, has_driver):
    made = plan(load(tmp_path, "command: a.py"), CUDA_TORCH, gpus_per_node=0, sbatch=[f"--gres={gres}"])

    assert ("--nv" in job_script(made)) == has_driver
