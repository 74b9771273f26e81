"""The real agent, with one of a run's two processes that a real MPI takes for a whole world."""

import pytest

from runpack.agent.task_group import LauncherTraits
from tests.stack import tools
from tests.unit.agent.conftest import RANKS

TAKES_A_SHARE = "world.rank"
SUMS = "world.Allreduce(MPI.IN_PLACE, array.array('d', [1]))"  # and never asks for its rank
ONE_TASK_A_NODE = LauncherTraits(distributed=True, tasks_are_ranks=False, replaces_visible_gpus=False)
both_libraries = pytest.mark.parametrize("library", ["mpich", "openmpi"])


def run(node, library, use, **changes):
    source = f"import array\nfrom mpi4py import MPI\nworld = MPI.COMM_WORLD\n{use}\nprint('goes on')"
    node.plan(source, command=[str(tools.mpi_venv(library) / "bin/python"), "train.py"], procs_per_node=2, **changes)
    (node.root / "home").mkdir()
    return node.finish(node.start())


@both_libraries
@pytest.mark.parametrize(("use", "traits"), [(TAKES_A_SHARE, RANKS), (TAKES_A_SHARE, ONE_TASK_A_NODE), (SUMS, RANKS)])
def test_a_program_that_relies_on_it_is_stopped_before_it_works(node, library, use, traits):
    code, output = run(node, library, use, traits=traits)

    failure = node.report("main.failure")
    assert (code, failure["cause"]) == (1, "mpi_world") and "goes on" not in output
    assert "size of 1, but the run has 2 processes. Start an MPI program with --launcher mpi" in failure["output"]


@both_libraries
def test_a_program_that_only_asks_for_the_size_goes_on(node, library):
    code, output = run(node, library, "assert (world.Get_size(), MPI.COMM_SELF.Get_rank()) == (1, 0)")

    assert code == 0 and "goes on" in output


def test_the_check_can_be_turned_off(node):
    code, output = run(node, "mpich", SUMS, variables={"RUNPACK_MPI_CHECK": "0"})

    assert code == 0 and "goes on" in output
