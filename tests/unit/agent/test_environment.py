"""The variables that a program sees follow from the launcher's traits."""

import pytest

from runpack.agent.task_group import LauncherTraits

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.mark.parametrize(
    ("distributed", "tasks_are_ranks", "expected"),
    [(False, True, set()), (True, False, {"WORLD_SIZE"}), (True, True, {"WORLD_SIZE", "RANK", "LOCAL_RANK"})],
)
def test_only_a_group_gets_a_size_and_only_a_rank_gets_a_number(node, distributed, tasks_are_ranks, expected):
    node.plan(SHOW, traits=LauncherTraits(distributed, tasks_are_ranks, False))

    assert node.printed(node.start()).keys() & {"WORLD_SIZE", "RANK", "LOCAL_RANK"} == expected


def test_the_recipe_beats_the_image_and_the_tasks_own_variables_beat_both(node):
    node.plan(
        SHOW,
        image_env={"A": "image", "B": "image", "PATH": "/image/bin"},
        variables={"B": "job @{job_id}", "SLURM_X": "recipe", "PATH": "/recipe/bin"},
    )

    env = node.printed(node.start(own={"SLURM_X": "task"}, env={"https_proxy": "leaked"}))

    assert (env["A"], env["B"], env["SLURM_X"]) == ("image", "job 7", "task")
    assert env["PATH"].startswith("/recipe/bin:/image/bin:")
    assert not env.keys() & {"https_proxy", "RUNPACK_TASK"}


@pytest.mark.parametrize(("replaces", "seen"), [(True, "4,5"), (False, "0,1")])
def test_a_rank_gets_back_the_gpus_that_its_launcher_is_known_to_replace(node, replaces, seen):
    launcher = ["env", "CUDA_VISIBLE_DEVICES=0,1", str(node.root / "agent/rank.sh")]
    node.plan(SHOW, launcher=launcher, traits=LauncherTraits(True, False, replaces))

    assert node.printed(node.start(own={"CUDA_VISIBLE_DEVICES": "4,5"}))["CUDA_VISIBLE_DEVICES"] == seen


def test_the_nodes_of_a_rehearsal_share_out_the_machines_gpus(node):
    node.plan(SHOW, nodes=2, gpus_per_node=2, rehearsal_gpus=2)

    tasks = [node.start(number) for number in range(2)]

    assert [node.printed(task)["CUDA_VISIBLE_DEVICES"] for task in tasks] == ["0,1", "2,3"]
