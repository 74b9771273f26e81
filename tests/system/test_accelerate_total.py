"""The real accelerate reads the command of a plan, and would start as many processes as the user wrote."""

import json
import subprocess

from tests.support.accelerated import CONFIGURED, TYPED, planned

# What `accelerate launch` does, up to the point at which it hands over to torchrun.
READ = """
import json, sys
from accelerate.commands import launch
from accelerate.utils import prepare_multi_gpu_env

for words in json.loads(sys.argv[1]):
    args, _, _ = launch._validate_launch_command(launch.launch_command_parser().parse_args(words))
    prepare_multi_gpu_env(args)
    print(args.nnodes, args.nproc_per_node)
"""
PLACE = {"@{node_rank}": "1", "@{master_addr}": "127.0.0.1", "@{master_port}": "29500"}


def test_accelerate_divides_the_users_total_over_two_nodes(tmp_path, train_venv):
    lines = [planned(tmp_path, recipe, nodes=2).steps[0].group.launcher[2:] for recipe in (TYPED, CONFIGURED)]
    text = json.dumps(lines)
    for placeholder, value in PLACE.items():
        text = text.replace(placeholder, value)

    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output([train_venv / "bin/python", "-c", READ, text], cwd=tmp_path, env=env, text=True)

    assert printed.splitlines() == ["2 4", "2 4"]
