"""The folders of recipes/ train on two nodes, and their READMEs' full-size commands ask Slurm for the right job."""

import functools
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack.system import CHECKOUT
from tests.support.training import assert_no_warning, build, cache_revision, printed, record_of, run

pytestmark = pytest.mark.early

# One thread, as the nodes claim more CPUs than there are.
TWO_CPU_NODES = ("--nodes", 2, "--gpus-per-node", 0, "--env", "OMP_NUM_THREADS=1")
# What DeepSpeed's op uses of torch. With all of these headers, it would take five times as long to compile.
LEAN_HEADERS = {
    "ATen/ATen.h": "#include <ATen/core/Tensor.h>\n",
    "torch/extension.h": "#include <ATen/ATen.h>\nnamespace torch { using namespace at; }\n",
    "bindings.h": "#include <pybind11/pybind11.h>\n#include <ATen/ops/empty_like.h>\n#include <torch/library.h>\n",
}
QUICK_COMPILER = """#!/bin/sh
case "$*" in *shm_interface.cpp*) set -- -include bindings.h "$@" ;; esac
exec g++ -I {headers} -DAT_PER_OPERATOR_HEADERS "$@" -O0 -g0
"""
WORDS = "? . the a cat dog bird sees follows finds ball tree house".split()
TOKENIZER = {
    "config.json": {"model_type": "gpt2"},
    "tokenizer.json": {
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": {word: number for number, word in enumerate(WORDS)}},
    },
    "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
}
# On a busy machine, the whole budget may pass before anything is learnt.
EDITS = {"accelerate-shards": (b"> deadline:", b"> deadline and step >= 30:")}


@pytest.fixture(scope="module")
def owner(_workstation, _new_user, train_venv):
    """Builds the recipes, on a machine with no Slurm."""
    with _new_user(*_workstation) as user:
        user.activate(train_venv)
        files = {name: json.dumps(content).encode() for name, content in TOKENIZER.items()}
        cache_revision(user, "tests/words", files, "main")
        yield user


@pytest.fixture
def researcher(slurm_user, owner):
    """The same person on the cluster."""
    slurm_user.env |= {name: owner.env[name] for name in ("HOME", "RUNPACK_HOME")}
    return slurm_user


@pytest.fixture(scope="module")
def compile_once(owner):
    """DeepSpeed would compile the same op on each node of each job, and spend long on making it fast."""
    folder = owner.dir / "torch-extensions"  # a program in a cache does not count as unfrozen code
    compiler = owner.write(folder / "g++", QUICK_COMPILER.format(headers=folder / "include"), 0o755)
    for name, text in LEAN_HEADERS.items():
        owner.write(folder / "include" / name, text)
    return ("--env", f"TORCH_EXTENSIONS_DIR={folder}", "--env", f"CXX={compiler}")


@pytest.fixture(scope="module")
def built(owner):
    @functools.cache
    def copy_and_build(name):
        files = {file.name: file.read_bytes() for file in (CHECKOUT / "recipes" / name).iterdir() if file.is_file()}
        if edit := EDITS.get(name):
            assert edit[0] in files["train.py"]
            files["train.py"] = files["train.py"].replace(*edit)
        project = owner.project(files, name)
        if "make_shards.py" in files:
            owner.run("python", "make_shards.py", cwd=project)
        build(owner, project)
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


def test_lightning_trains_with_zero_2_and_a_config_that_follows_the_shape(researcher, built, compile_once):
    project = built("lightning-deepspeed")
    folder = run(researcher, project, *TWO_CPU_NODES, *compile_once)

    assert_no_warning(researcher, folder)
    assert_learnt_on_two_nodes(folder)
    common_weights(printed(folder, "weights"))
    assert [rank["zero_stage"] for rank in printed(folder, "zero_stage")] == ["2"] * 2
    assert json.loads((folder / "config/deepspeed.json").read_text())["train_batch_size"] == 16 * 2
    assert len(list(folder.glob("output/checkpoints/*/checkpoint/*optim_states.pt"))) == 2  # ZeRO splits these


def test_trainer_trains_with_zero_3_and_a_cached_tokenizer(researcher, owner, built, compile_once):
    project = built("trainer-zero3")
    one_pass = ("--set", "micro_batch=8", "--set", "accumulation=1")  # the same batch, with half of the collectives
    folder = run(researcher, project, *TWO_CPU_NODES, "--set", "tokenizer=tests/words", *one_pass, *compile_once)

    assert_no_warning(researcher, folder)
    assert_learnt_on_two_nodes(folder)
    ranks = printed(folder, "weights")
    common_weights(ranks)
    assert [int(rank["holds"]) / int(rank["of"]) for rank in ranks] == [0.5, 0.5]
    assert (folder / "output/model.safetensors").stat().st_size > 4 * int(ranks[0]["of"])
    commit = next(owner.home.glob(".cache/huggingface/hub/*/refs/main")).read_text()
    assert record_of(folder)["hub_revisions"] == {"tests/words": [commit]}


def test_an_unchanged_wrapper_trains_with_tensor_pipeline_and_data_parallel_groups(researcher, built):
    folder = run(researcher, built("parallel-wrapper"), *TWO_CPU_NODES, "--procs-per-node", 4)

    assert_no_warning(researcher, folder)
    assert_learnt_on_two_nodes(folder, procs_per_node=4)
    ranks = printed(folder, "weights")
    parts = [[rank for rank in ranks if (rank["pp"], rank["tp"]) == (pp, tp)] for pp in "01" for tp in "01"]
    assert len({common_weights(replicas) for replicas in parts}) == 4
    assert len(list(folder.glob("output/stage?-part?.pt"))) == 4
    assert "rank=7 pp=1" in (folder / "logs/ranks/main.7.log").read_text()


def test_a_point_of_a_sweep_preprocesses_trains_and_infers_with_its_own_batch_size(researcher, built):
    chosen = ("--set", "model=wide", "--set", "examples=200")
    sweep = run(researcher, built("sweep-pipeline"), *TWO_CPU_NODES, *chosen)

    assert_no_warning(researcher, sweep)
    (point,) = sweep.glob("points/*")
    assert_learnt_on_two_nodes(point)
    assert float(printed(point, "accuracy", "step-infer.log")[0]["accuracy"]) > 0.7
    common_weights(printed(point, "weights"))
    assert [(rank["batch"], rank["accumulation"]) for rank in printed(point, "batch")] == [("8", "2")] * 2
    assert len(json.loads((point / "output/train.json").read_text())["labels"]) == 200
    assert (point / "output/baseline.jsonl").exists()


def test_accelerate_trains_on_globbed_shards_until_its_time_budget_ends(researcher, built):
    project = built("accelerate-shards")
    budget = ("--time", "10:00", "--set", "reserve=595", "--set", "steps=1000000000")
    folder = run(researcher, project, *TWO_CPU_NODES, *budget)

    assert_no_warning(researcher, folder)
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
def test_flags_alone_scale_a_recipe_to_its_full_size(owner, built, name):
    project = built(name)
    command = re.search(r"## At full size\s+```sh\nrunpack (.*?)```", (project / "README.md").read_text(), re.S)[1]
    script = owner.runpack(*shlex.split(command.replace("\\\n", "")), "--dry-run", cwd=project).stdout

    options, words = FULL_SIZE[name]
    header = set(re.findall(r"^#SBATCH (.*)", script, re.MULTILINE))
    own = {option for option in header if re.match(r"--(job-name|chdir|output|open-mode|export)=", option)}
    assert header - own == {*options.split(), "--no-requeue"}
    flowing = " ".join(script.replace("\\\n", "").split())
    assert [word for word in [*words, "exec --nv"] if word not in flowing] == []
    shellcheck = Path(sys.executable).with_name("shellcheck")
    assert subprocess.run([shellcheck, "-"], input=script, text=True).returncode == 0
