"""accelerate, deepspeed and torch.distributed.launch, typed as people type them, on the real libraries."""

import json
from contextlib import nullcontext

import pytest

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.bundle.image import Image, Torch
from runpack.launchers import batch_size
from runpack.launchers.launcher import LaunchContext
from runpack.recipe.frozen import Step
from runpack.runs.record import Shape


def step_of(command):
    line = launchers.parse(command.split())
    return Step(name="main", launcher=line.launcher, command=line.command, passes_local_rank=line.passes_local_rank)


@pytest.mark.parametrize(
    ("config", "arguments", "fits"),
    [
        ({"train_batch_size": 64}, "", True),
        ({"train_batch_size": 60}, "", False),
        ({"train_batch_size": "auto", "train_micro_batch_size_per_gpu": 7}, "", True),
        ({"train_batch_size": 16, "train_micro_batch_size_per_gpu": 4}, "", False),
        ({"train_batch_size": 16, "train_micro_batch_size_per_gpu": 4}, "--tensor-model-parallel-size 2", True),
        ({"train_batch_size": 16, "train_micro_batch_size_per_gpu": 4, "pipeline": {}}, "", True),
        ({"train_batch_size": 18, "train_micro_batch_size_per_gpu": 4, "pipeline": {}}, "", False),
    ],
)
def test_sizes_that_deepspeed_would_work_out_or_share_among_model_parallel_ranks_fit(config, arguments, fits):
    with nullcontext() if fits else pytest.raises(RunpackError, match="world size 8"):
        batch_size.check("ds.json", json.dumps(config), step_of(f"deepspeed train.py {arguments}"), 8, True)


@pytest.mark.parametrize("command", ["deepspeed a.py --deepspeed_config=ds.json", "torchrun a.py --deepspeed ds.json"])
def test_the_sizes_in_a_file_that_the_command_names_are_checked_against_the_shape(command):
    sizes = {"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
    step, image = step_of(command), Image.model_construct(packages={"deepspeed": "0.20.3"})

    def check(procs):
        shape = Shape(nodes=2, gpus_per_node=0, procs_per_node=procs)
        files = {"ds.json": json.dumps(sizes)}
        return launchers.named(step.launcher).check(LaunchContext(step, shape, image, "", files.get))

    assert check(2) == []
    with pytest.raises(RunpackError, match=r"ds\.json: train_batch_size 32 is not .* x world size 2 = 16"):
        check(1)


@pytest.mark.parametrize(
    ("command", "torch", "deepspeed", "start"),
    [
        ("python -m torch.distributed.launch", "1.4.0", None, "python -m torch.distributed.launch --use_env"),
        ("python -m torch.distributed.launch", "1.9.1", None, "python -m torch.distributed.run"),
        ("deepspeed", "2.1.0", "0.12.6", "python -m torch.distributed.run"),
    ],
)
def test_an_old_image_is_started_by_what_it_has(command, torch, deepspeed, start):
    image = Image.model_construct(
        packages={"torch": torch, "deepspeed": deepspeed}, torch=Torch(version=torch, has_torchrun=torch != "1.4.0")
    )
    step = step_of(f"{command} train.py")
    launcher = launchers.named(step.launcher)
    launch = launcher.launch(LaunchContext(step, Shape(nodes=2, gpus_per_node=4, procs_per_node=4), image, "", {}.get))

    assert " ".join(launch.argv).startswith(f"{start} --nnodes=2 --nproc_per_node=4 --node_rank=")
    assert launcher.rank_command(step, image)[2].startswith("--local_rank=")
