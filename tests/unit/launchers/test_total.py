"""A launcher's count of all processes stays the size of a run, or the run says that it has another."""

import json

import pytest

from runpack.base.errors import RunpackError
from runpack.bundle.manifest import parse_saved
from runpack.launchers import total
from runpack.recipe.frozen import Recipe
from runpack.recipe.resources import Resources
from runpack.recipe.site import Site
from runpack.runs.record import Shape
from runpack.schedulers.scheduler import Capacity
from tests.support.accelerated import CONFIGURED, TYPED, planned
from tests.support.planning import load, plan

ON_TWO = "command: accelerate launch --num_machines 2 --num_processes 8 train.py\n"
BESIDE_A_SERVER = """
steps:
  - {name: reward, command: serve.py, background: true, nodes: 1}
  - {name: train, command: accelerate launch --num_processes 8 train.py}
"""
BEFORE_TORCHRUN = """
steps:
  - {name: train, command: accelerate launch --num_processes 8 train.py}
  - {name: test, command: torchrun --nproc_per_node 8 test.py}
"""


@pytest.mark.parametrize(
    ("recipe", "options", "each"),
    [
        (TYPED, {}, 8),
        (TYPED, {"nodes": 2}, 4),
        (TYPED, {"nodes": 2, "gpus_per_node": 8}, 4),
        (TYPED, {"nodes": 2, "gpus_per_node": 2}, 4),
        (TYPED, {"nodes": 2, "launcher": "torchrun"}, 4),
        (TYPED, {"site": Site(resources=Resources(nodes=4))}, 2),
        (TYPED, {"executor": "allocation", "capacity": Capacity(2, 8)}, 4),
        (TYPED + "resources: {gpus_per_node: 8}", {"nodes": 2}, 4),
        (CONFIGURED, {"nodes": 2}, 4),
        (CONFIGURED, {"nodes": 2, "gpus_per_node": 0}, 4),
        (CONFIGURED + "resources: {nodes: 2}", {}, 4),
        (ON_TWO, {"nodes": 1}, 8),
        (BESIDE_A_SERVER, {"nodes": 3}, 4),
        ("command: mpirun -np 8 a.py", {"nodes": 2}, 4),
    ],
)
def test_the_total_is_divided_over_the_nodes(tmp_path, recipe, options, each):
    made = planned(tmp_path, recipe, **options)

    assert (made.request.shape.procs_per_node, made.warnings) == (each, [])


@pytest.mark.parametrize(
    ("recipe", "options", "size"),
    [
        (TYPED, {"nodes": 2, "procs_per_node": 8}, 16),
        (TYPED, {"nodes": 3, "procs_per_node": 1}, 3),
        (TYPED + "resources: {procs_per_node: 8}", {"nodes": 2}, 16),
        (TYPED + "resources: {gpus_per_node: 8}", {"gpus_per_node": 2}, 2),
        (CONFIGURED, {"nodes": 4, "gpus_per_node": 8}, 32),
        (CONFIGURED + "resources: {gpus_per_node: 8}", {"nodes": 2}, 16),
        (ON_TWO, {"nodes": 1, "gpus_per_node": 4}, 4),
        (BEFORE_TORCHRUN, {"nodes": 2}, 16),
        ("command: mpirun -np 8 -N 4 a.py", {"nodes": 4}, 16),
    ],
)
def test_another_size_that_was_asked_for_is_stated(tmp_path, recipe, options, size):
    made = planned(tmp_path, recipe, **options)

    (warning,) = made.warnings
    assert made.request.shape.world_size == size
    assert f"a world size of 8, but this run has {size}." in warning


@pytest.mark.parametrize("recipe", [TYPED, CONFIGURED])
def test_nodes_that_cannot_share_the_total_are_refused(tmp_path, recipe):
    with pytest.raises(RunpackError, match=r"(?s)size of 8, which 3 nodes cannot share.*--procs-per-node"):
        planned(tmp_path, recipe, nodes=3)


@pytest.mark.parametrize("flag", ["", "--num_processes ${{ world_size }}"])
def test_with_no_total_the_size_follows_the_nodes_and_gpus(tmp_path, flag):
    made = planned(tmp_path, f"command: accelerate launch {flag} train.py", nodes=3, gpus_per_node=4)

    assert (made.request.shape.world_size, made.warnings) == (12, [])


@pytest.mark.parametrize(
    ("old", "flags", "each"),
    [
        ((1, 8), {"nodes": 2}, 4),
        ((1, 8), {"nodes": 2, "procs_per_node": 8}, 8),
        ((2, 4), {"nodes": 1}, None),
        ((2, 4), {"nodes": 1, "gpus_per_node": 8}, 8),
        ((1, 2), {"nodes": 2}, None),
    ],
)
def test_a_reproduction_on_other_nodes_keeps_the_total_that_its_gpus_allow(tmp_path, old, flags, each):
    shape = Shape(nodes=old[0], gpus_per_node=old[1], procs_per_node=old[1])

    assert total.repeated(load(tmp_path, TYPED).steps, shape, Resources(**flags)).procs_per_node == each


def test_a_recipe_that_was_saved_with_no_total_keeps_its_processes_a_node(tmp_path):
    saved = json.loads(load(tmp_path, TYPED).to_json())
    del saved["steps"][0]["total"]
    recipe = parse_saved(Recipe, json.dumps(saved).encode(), "recipe.json")

    assert plan(recipe, nodes=2, launcher="srun").request.shape.world_size == 16
