"""A command that begins with a launcher is taken apart as that launcher would read it."""

import shlex

import pytest

from runpack import launchers
from runpack.recipe.command import script_of


def parse(command):
    return launchers.parse(shlex.split(command))


@pytest.mark.parametrize(
    ("typed", "launcher", "program"),
    [
        ("train.py --lr 1", None, "python train.py --lr 1"),
        ("python -m pkg.train", None, "python -m pkg.train"),
        ("accelerate env", None, "accelerate env"),
        ("torchrun --standalone train.py --nnodes 9", "torchrun", "python train.py --nnodes 9"),
        ("/opt/env/bin/torchrun -m pkg.train a", "torchrun", "python -m pkg.train a"),
        ("torchrun --no-python ./train a", "torchrun", "./train a"),
        ("python3 -u -W ignore -m torch.distributed.run train.py", "torchrun", "python train.py"),
        ("python -um torch.distributed.launch --module pkg.train", "torchrun", "python -m pkg.train"),
        ("accelerate launch --multi_gpu -m pkg.train --cpu", "accelerate", "python -m pkg.train --cpu"),
        ("accelerate-launch --use-fsdp train.py", "accelerate", "python train.py"),
        ("python -m accelerate.commands.launch train.py", "accelerate", "python train.py"),
        ("deepspeed --num_gpus -1 --module pkg.train", "deepspeed", "python -m pkg.train"),
        ("deepspeed train.py --deepspeed ds.json", "deepspeed", "python train.py --deepspeed ds.json"),
    ],
)
def test_the_launcher_is_found_and_the_program_keeps_all_of_its_arguments(typed, launcher, program):
    line = parse(typed)
    assert (line.launcher, line.command) == (launcher, tuple(program.split()))


@pytest.mark.parametrize(
    ("typed", "topology", "kept"),
    [
        (
            "torchrun --nnodes=2 --nproc-per-node 8 --rdzv_backend c10d --rdzv-endpoint a:1 --max-restarts 3 -t 3",
            {"nodes": "2", "procs_per_node": "8"},
            "--max-restarts=3 -t 3",
        ),
        (
            "accelerate launch --config_file a.yaml --num_machines 2 --num_processes 16 --machine_rank 0 --debug",
            {"nodes": "2", "world_size": "16"},
            "--config_file=a.yaml --debug",
        ),
        (
            "deepspeed -H hosts --launcher pdsh --master_port 1 --num_nodes 2 --num_gpus 4 --save_pid",
            {"nodes": "2", "procs_per_node": "4"},
            "--save_pid",
        ),
        ("deepspeed --include localhost:2,3", {"nodes": "1", "procs_per_node": "2"}, ""),
        ("deepspeed --num_gpus -1", {"procs_per_node": "-1"}, ""),
    ],
)
def test_counts_become_defaults_addresses_are_dropped_and_other_flags_stay(typed, topology, kept):
    line = parse(f"{typed} train.py")
    assert (line.topology, line.options, line.command) == (topology, tuple(kept.split()), ("python", "train.py"))


@pytest.mark.parametrize(
    ("typed", "passes"),
    [
        ("python -m torch.distributed.launch", True),
        ("python -m torch.distributed.launch --use-env", False),
        ("torchrun", False),
        ("deepspeed", True),
        ("deepspeed --no_local_rank", False),
    ],
)
def test_the_program_gets_a_local_rank_argument_where_it_would_without_runpack(typed, passes):
    assert parse(f"{typed} train.py").passes_local_rank == passes


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("srun python train.py", "leave out srun"),
        ("torchrun --nnodes 2", "no program"),
        ("accelerate launch --tpu train.py", "--tpu cannot work here"),
        ("deepspeed --exclude a:0 train.py", "--exclude cannot work here"),
        ("deepspeed --include a:0@b:0,1 train.py", "different numbers of GPUs"),
    ],
)
def test_what_slurm_cannot_give_is_refused(typed, reason):
    with pytest.raises(ValueError, match=reason):
        parse(typed)


@pytest.mark.parametrize(
    ("typed", "script"),
    [
        ("python -u train.py --lr 1", "train.py"),
        ("env A=b python train.py", "train.py"),
        ("env -C tools A=b bash run.sh", "tools/run.sh"),
        ("env -C tools python /abs/train.py", "/abs/train.py"),
        ("env -C tools python -m pkg", None),
        ("env A=b", None),
    ],
)
def test_the_script_of_a_command_is_found_behind_env(typed, script):
    assert script_of(shlex.split(typed)) == script
