"""The library sees how a process uses a real MPI of each ABI, and changes nothing for one that has none."""

import pytest

from runpack.agent.watcher.notes import Topic
from tests.stack import tools

IN_C = """
#include <mpi.h>
#include <stdio.h>
int main(int count, char **words) {
    int size, rank, own = 5, gathered = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_SELF, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int turn = 0; turn < 2 && count > 1; turn++)
        MPI_Gather(&own, 1, MPI_INT, &gathered, 1, MPI_INT, 0, MPI_COMM_WORLD);
    printf("%d of %d has %d\\n", rank, size, gathered);
    return MPI_Finalize();
}
"""


def uses(watched):
    return [question.path.rsplit(" ", 2)[0] for question in watched.questions if question.topic == Topic.USES_MPI]


@pytest.mark.parametrize(("library", "wrapper"), [("mpich", "mpicc"), ("mpich", "mpicc_abi"), ("openmpi", "mpicc")])
def test_each_kind_of_use_by_a_c_program_is_told_once(watched, compiled, library, wrapper):
    venv, home = tools.mpi_venv(library), {"HOME": str(watched.own)}
    program = compiled("solver", f"-Wl,-rpath,{venv}/lib", source=IN_C, compiler=(venv / "bin" / wrapper,))

    assert "0 of 1 has 0" in watched.run(program, env=home)
    assert uses(watched) == ["size 0 1"]
    assert "0 of 1 has 5" in watched.run(program, "gather", env=home)
    assert uses(watched)[1:] == ["size 0 1", "part 0 1"]


def test_a_process_with_no_mpi_does_not_find_one_by_name(watched):
    assert watched.python("import ctypes; print(hasattr(ctypes.CDLL(None), 'MPI_Comm_rank'))") == "False\n"


def test_libraries_with_their_own_stubs_of_mpi_each_reach_their_own(watched, compiled):
    caller = "int MPI_Comm_rank(int, int *);\nint get(void) { int rank; MPI_Comm_rank(0, &rank); return rank; }"
    solvers = []
    for number in (3, 4):
        stub = f"int MPI_Comm_rank(int communicator, int *rank) {{ *rank = {number}; return 0; }}"
        needed = compiled(f"libstub{number}.so", "-shared", "-fPIC", source=stub)
        solvers.append(str(compiled(f"libsolver{number}.so", "-shared", "-fPIC", needed, source=caller)))

    printed = watched.python(f"import ctypes; print([ctypes.CDLL(name).get() for name in {solvers} * 2])")

    assert (printed, uses(watched)) == ("[3, 4, 3, 4]\n", [])
