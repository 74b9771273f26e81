"""The folders of recipes/ train on two nodes, and their READMEs' full-size commands ask Slurm for the right job."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack import account
from tests.stack.system import CHECKOUT
from tests.support.training import assert_no_warning, build, cache_revision, printed, record_of, run

# One thread, as the nodes claim more CPUs than there are.
TWO_CPU_NODES = ("--nodes", 2, "--gpus-per-node", 0, "--env", "OMP_NUM_THREADS=1")
# What DeepSpeed's op uses of torch/extension.h. The rest, torch's C++ front end, would double the time to compile it.
LEAN_HEADER = """
#include <ATen/ATen.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
namespace torch { using namespace at; }
"""


@pytest.fixture(scope="module")
def compile_once(_session_folder):
    """DeepSpeed would compile the same op on each node of each job, and spend long on making it fast."""
    folder = account.make_folder(_session_folder / "torch-extensions")
    headers = account.make_folder(folder / "include")
    header = account.make_folder(headers / "torch") / "extension.h"
    header.write_text(LEAN_HEADER)
    account.give(header)
    compiler = folder / "g++"  # a program in a cache does not count as unfrozen code
    compiler.write_text(f'#!/bin/sh\nexec g++ -I {headers} "$@" -O0 -g0\n')
    compiler.chmod(0o755)
    account.give(compiler)
    return ("--env", f"TORCH_EXTENSIONS_DIR={folder}", "--env", f"CXX={compiler}")


@pytest.fixture
def built(train_venv):
    def copy_and_build(user, name, edit=None):
        files = {file.name: file.read_bytes() for file in (CHECKOUT / "recipes" / name).iterdir() if file.is_file()}
        if edit:
            assert edit[0] in files["train.py"]
            files["train.py"] = files["train.py"].replace(*edit)
        project = user.project(files, name)
        user.activate(train_venv)
        if "make_shards.py" in files:
            user.run("python", "make_shards.py", cwd=project)
        build(user, project)
        return project

    return copy_and_build


def assert_learnt_on_two_nodes(folder, procs_per_node=1):
    ranks = printed(folder, "host")
    assert [rank["host"] for rank in ranks] == ["node1"] * procs_per_node + ["node2"] * procs_per_node
    assert [(int(rank["rank"]), int(rank["world_size"])) for rank in ranks] == [
        (rank, 2 * procs_per_node) for rank in range(2 * procs_per_node)
    ]
    losses = [float(line["loss"]) for line in printed(folder, "loss")]
    assert losses[-1] < losses[0] / 2


def common_weights(ranks):
    first, *others = (rank["weights"] for rank in ranks)
    assert set(others) == {first}
    return first


def test_lightning_trains_with_zero_2_and_a_config_that_follows_the_shape(slurm_user, built, compile_once):
    project = built(slurm_user, "lightning-deepspeed")
    folder = run(slurm_user, project, *TWO_CPU_NODES, "--procs-per-node", 2, *compile_once)

    assert_no_warning(slurm_user, folder)
    assert_learnt_on_two_nodes(folder, procs_per_node=2)
    common_weights(printed(folder, "weights"))
    assert [rank["zero_stage"] for rank in printed(folder, "zero_stage")] == ["2"] * 4
    assert json.loads((folder / "config/deepspeed.json").read_text())["train_batch_size"] == 16 * 4
    assert len(list(folder.glob("output/checkpoints/*/checkpoint/*optim_states.pt"))) == 4  # ZeRO splits these


def test_trainer_trains_with_zero_3_and_a_cached_tokenizer(slurm_user, built, compile_once):
    words = "? . the a cat dog bird sees follows finds ball tree house".split()
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {word: number for number, word in enumerate(words)}}
    files = {
        "config.json": {"model_type": "gpt2"},
        "tokenizer.json": {"added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    commit = cache_revision(slurm_user, "tests/words", {n: json.dumps(c).encode() for n, c in files.items()}, "main")
    project = built(slurm_user, "trainer-zero3")
    one_pass = ("--set", "micro_batch=8", "--set", "accumulation=1")  # the same batch, with half of the collectives
    folder = run(slurm_user, project, *TWO_CPU_NODES, "--set", "tokenizer=tests/words", *one_pass, *compile_once)

    assert_no_warning(slurm_user, folder)
    assert_learnt_on_two_nodes(folder)
    ranks = printed(folder, "weights")
    common_weights(ranks)
    assert [int(rank["holds"]) / int(rank["of"]) for rank in ranks] == [0.5, 0.5]
    assert (folder / "output/model.safetensors").stat().st_size > 4 * int(ranks[0]["of"])
    assert record_of(folder)["hub_revisions"] == {"tests/words": [commit]}


def test_an_unchanged_wrapper_trains_with_tensor_pipeline_and_data_parallel_groups(slurm_user, built):
    folder = run(slurm_user, built(slurm_user, "parallel-wrapper"), *TWO_CPU_NODES, "--procs-per-node", 4)

    assert_no_warning(slurm_user, folder)
    assert_learnt_on_two_nodes(folder, procs_per_node=4)
    ranks = printed(folder, "weights")
    parts = [[rank for rank in ranks if (rank["pp"], rank["tp"]) == (pp, tp)] for pp in "01" for tp in "01"]
    assert len({common_weights(replicas) for replicas in parts}) == 4
    assert len(list(folder.glob("output/stage?-part?.pt"))) == 4
    assert "rank=7 pp=1" in (folder / "logs/ranks/main.7.log").read_text()


def test_each_point_of_a_sweep_preprocesses_trains_and_infers_with_its_own_batch_size(slurm_user, built):
    sweep = run(slurm_user, built(slurm_user, "sweep-pipeline"), *TWO_CPU_NODES, "--set", "examples=200")

    assert_no_warning(slurm_user, sweep)
    points = sorted(sweep.glob("points/*"))
    for point in points:
        assert_learnt_on_two_nodes(point)
        assert float(printed(point, "accuracy", "step-infer.log")[0]["accuracy"]) > 0.7
    assert len({common_weights(printed(point, "weights")) for point in points}) == 2
    assert [printed(point, "batch")[0]["batch"] for point in points] == ["16", "8"]
    assert [len(json.loads((p / "output/train.json").read_text())["labels"]) for p in points] == [200] * 2
    assert [(point / "output/baseline.jsonl").exists() for point in points] == [True] * 2


def test_accelerate_trains_on_globbed_shards_until_its_time_budget_ends(slurm_user, built):
    # On a busy machine, the whole budget may pass before anything is learnt.
    project = built(slurm_user, "accelerate-shards", (b"> deadline:", b"> deadline and step >= 30:"))
    budget = ("--time", "10:00", "--set", "reserve=595", "--set", "steps=1000000000")
    folder = run(slurm_user, project, *TWO_CPU_NODES, *budget)

    assert_no_warning(slurm_user, folder)
    assert_learnt_on_two_nodes(folder)
    common_weights(printed(folder, "weights"))
    assert [(rank["train_shards"], rank["seconds"]) for rank in printed(folder, "seconds")] == [("6", "5")] * 2
    first, second = printed(folder, "stopped_at")
    assert (first["stopped_at"], first["out_of"]) == (second["stopped_at"], "time")
    assert (folder / "output/checkpoint/model.safetensors").is_file()
    shards = sorted(map(str, project.glob("data/*/train/*.jsonl")))
    assert record_of(folder)["globs"][f"{project}/data/*/train/*.jsonl"] == shards


CPUS = "--cpus-per-task=40 --hint=nomultithread --constraint=v100-32g --account=my-project --mail-type=ALL"
FULL_SIZE = {  # what the header asks for, and words of the steps
    "lightning-deepspeed": (
        "--nodes=2 --ntasks-per-node=8 --gres=gpu:8 --exclude=gpu[03,07]",
        ["--ntasks=16", "--num-nodes 2", "--devices 8", "--precision 16-mixed"],
    ),
    "trainer-zero3": (
        f"--nodes=32 --ntasks-per-node=1 --gres=gpu:8 --time=50:00:00 --qos=long {CPUS}",
        ["--ntasks=32", "--nnodes=32", "--nproc_per_node=8", "--fp16 true"],
    ),
    "parallel-wrapper": (
        "--nodes=4 --ntasks-per-node=1 --gres=gpu:8",
        ["--ntasks=4", "--nodes 4", "--gpus 8", "--tp 8", "--pp 2"],
    ),
    "sweep-pipeline": (
        "--nodes=2 --ntasks-per-node=1 --gres=gpu:8 --array=0-5%2",
        ["--nnodes=2", "--nproc_per_node=8", "GLOO_SOCKET_IFNAME=eth0"],
    ),
    "accelerate-shards": (
        f"--nodes=2 --ntasks-per-node=1 --gres=gpu:4 --time=20:00:00 --mail-user=me@example.org {CPUS}",
        ["--num_machines=2", "--num_processes=8", "--mixed_precision=fp16", "--seconds 71100"],
    ),
}


@pytest.mark.parametrize("name", FULL_SIZE)
def test_flags_alone_scale_a_recipe_to_its_full_size(user, built, name):
    project = built(user, name)
    command = re.search(r"## At full size\s+```sh\nrunpack (.*?)```", (project / "README.md").read_text(), re.S)[1]
    script = user.runpack(*shlex.split(command.replace("\\\n", "")), "--dry-run", cwd=project).stdout

    options, words = FULL_SIZE[name]
    header = set(re.findall(r"^#SBATCH (.*)", script, re.MULTILINE))
    own = {option for option in header if re.match(r"--(job-name|chdir|output|open-mode|export)=", option)}
    assert header - own == {*options.split(), "--no-requeue"}
    flowing = " ".join(script.replace("\\\n", "").split())
    assert [word for word in [*words, "exec --nv"] if word not in flowing] == []
    shellcheck = Path(sys.executable).with_name("shellcheck")
    assert subprocess.run([shellcheck, "-"], input=script, text=True).returncode == 0
