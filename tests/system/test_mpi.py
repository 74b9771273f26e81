"""MPI programs form one world, on real Slurm with real MPICH and Open MPI, or the run fails and says why."""

import json

import pytest

from tests.stack import tools
from tests.support.jobs import Lab, Run

pytestmark = pytest.mark.early

# The message is large, since small ones do not use the transports that fail between containers.
WORLD = """
import array, json, os, socket
from mpi4py import MPI
world = MPI.COMM_WORLD.Dup()
assert world.Split_type(MPI.COMM_TYPE_SHARED).size == int(os.environ["LOCAL_WORLD_SIZE"]) or "OWN_WORLD" in os.environ
own, total = array.array("d", [world.rank + 1]) * 500_000, array.array("d", [0]) * 500_000
world.Allreduce(own, total)
seen = dict(rank=world.rank, size=world.size, total=total[-1], host=socket.gethostname(), env=dict(os.environ))
with open(f"{os.environ['RUNPACK_OUTPUT']}/probe-main-{world.rank}.json", "w") as file:
    json.dump(seen, file)
"""
SHARDS = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nprint('shard', list(range(8))[world.rank :: world.size])\n"
FOUR_SHARDS = [f"shard [{rank}, {rank + 4}]" for rank in range(4)]
ASKS_SIZE = "from mpi4py import MPI\nprint(f'size {MPI.COMM_WORLD.Get_size()} {MPI.COMM_SELF.Get_rank()}')\n"


def project_with(user, library, command, site="{}", recipe="", **files):
    lab = Lab(user, tools.mpi_venv(library)).project(f"command: {command}\n{recipe}", world=WORLD, **files)
    user.env["RUNPACK_SITE"] = str(lab.site(site))
    return lab


def lab_with(*arguments, **options):
    lab = project_with(*arguments, **options)
    lab.build()
    return lab


def tried(lab, *flags):
    """A run of the bundle, or of the recipe if none is built, that prints its record."""
    folder, bundle = lab.next_folder(), [lab.bundle] if lab.bundle.exists() else []
    words = ("run", *bundle, "--wait", "--json", "--run-dir", folder, *flags)
    return Run(lab.user, folder, lab.user.runpack(*words, cwd=lab.root, check=False))


def record_of(run):
    assert run.result.stdout, run.result.stderr
    return json.loads(run.result.stdout)


def assert_one_world(run, nodes, procs):
    size, ranks = nodes * procs, run.probes()
    assert [(seen["rank"], seen["size"], seen["total"]) for seen in ranks] == [
        (rank, size, size * (size + 1) / 2) for rank in range(size)
    ]
    assert len({seen["host"] for seen in ranks}) == nodes
    for rank, seen in enumerate(ranks):
        assert {seen["env"][name] for name in ("RANK", "OMPI_COMM_WORLD_RANK")} == {str(rank)}
        local_ranks = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
        assert {seen["env"][name] for name in local_ranks} == {str(rank % procs)}


def stopped(run, cause="mpi_world"):
    status = record_of(run)
    assert (status["state"], status["cause"]) == ("failed", cause)
    return status["failure"]["output"]


@pytest.mark.parametrize(("library", "variable", "procs"), [("mpich", "PMI_FD", 2), ("openmpi", "PMIX_NAMESPACE", 1)])
def test_ranks_form_one_world_on_two_nodes_and_on_this_machine(slurm_user, library, variable, procs):
    """The next two tests give each library the other number of ranks a node."""
    lab = lab_with(slurm_user, library, "world.py", recipe="launcher: mpi\nenv: {SEED: '${{ rank }}'}")

    run = lab.run("--nodes", "2", "--procs-per-node", str(procs))
    assert_one_world(run, 2, procs)
    assert all(variable in seen["env"] for seen in run.probes())

    run = lab.run("--local", "--procs-per-node", "3")
    assert_one_world(run, 1, 3)
    assert [seen["env"]["SEED"] for seen in run.probes()] == ["0", "1", "2"]
    assert "warning" not in run.result.stderr
    assert "--nodes 1 --procs-per-node 4" in lab.refusal("--local", "--nodes", "2", "--procs-per-node", "2")


def test_an_mpirun_line_gives_the_shape_and_the_variables(slurm_user):
    slurm_user.env.update(FROM_SHELL="a b", API_TOKEN="s3cr3t-0f-the-sh3ll", UNNAMED="x")
    flags = "-np 4 -npernode 2 --hostfile hosts -x FROM_SHELL -x API_TOKEN -x 'SET=$1 = 2' --mca pml ob1"
    lab = lab_with(slurm_user, "openmpi", f"mpirun {flags} python world.py")
    assert b"s3cr3t" not in lab.bundle.read_bytes()
    del slurm_user.env["FROM_SHELL"]

    run = lab.run()

    assert_one_world(run, 2, 2)
    assert "mpirun" not in run.result.stderr
    for env in (seen["env"] for seen in run.probes()):
        assert [env.get(name) for name in ("FROM_SHELL", "API_TOKEN", "SET", "OMPI_MCA_pml", "UNNAMED")] == [
            *("a b", "s3cr3t-0f-the-sh3ll", "$1 = 2", "ob1", None)
        ]


def test_ranks_form_one_world_inside_an_allocation_and_under_srun_with_the_sites_option(slurm_user):
    lab = lab_with(slurm_user, "mpich", "mpiexec -n 2 -ppn 1 python world.py", site="srun: --mpi=pmi2")
    folder = lab.next_folder()

    slurm_user.run("salloc", "--nodes=2", "runpack", "run", lab.bundle, "--run-dir", folder)

    assert_one_world(Run(slurm_user, folder), 2, 1)
    assert [seen["total"] for seen in lab.run("--launcher", "srun").probes()] == [3, 3]


def test_worlds_of_one_are_stopped_before_they_work(slurm_user):
    lab = project_with(slurm_user, "mpich", "shards.py", recipe="launcher: srun", shards=SHARDS)

    run = tried(lab, "--nodes", "2")

    assert "size of 1, but the run has 2 processes. Start an MPI program with --launcher mpi" in stopped(run)
    assert "shard [" not in run.log


def test_an_mpi_that_does_not_speak_the_sites_interface_fails_with_the_other_one_named(slurm_user):
    lab = project_with(slurm_user, "mpich", "mpiexec python asks.py", site="srun: --mpi=none", asks=ASKS_SIZE)

    assert "--mpi=none. Try `srun: --mpi=pmi2`" in stopped(tried(lab, "--nodes", "2"))


def test_open_mpi_is_refused_before_the_queue_where_the_site_asks_for_pmi2(slurm_user):
    lab = lab_with(slurm_user, "openmpi", "mpirun world.py", site="srun: --mpi=pmi2")

    assert "works only with PMIx" in lab.refusal("--nodes", "2")
    assert "size of 1" in stopped(tried(lab, "--nodes", "2", "--launcher", "srun"))


def test_a_scripts_own_mpiexec_is_one_world_on_one_node_and_is_stopped_on_two(slurm_user):
    files = {"run.sh": "OWN_WORLD=1 mpiexec -launcher fork -hosts localhost -n 2 python world.py"}
    lab = lab_with(slurm_user, "mpich", "bash run.sh", recipe="launcher: node", **files)

    assert [seen["total"] for seen in lab.run("--procs-per-node", "2").probes()] == [3, 3]
    assert "several MPI worlds of size 2" in stopped(tried(lab, "--nodes", "2"))


def test_ranks_cannot_be_spawned_outside_the_container(slurm_user):
    program = "from mpi4py import MPI\nMPI.COMM_SELF.Spawn('/bin/true')"
    lab = project_with(slurm_user, "mpich", "mpiexec -n 1 python spawns.py", spawns=program)

    assert "MPI_Comm_spawn" in stopped(tried(lab), "mpi_spawn")


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_the_rank_that_aborts_is_named_with_its_traceback(slurm_user, library):
    program = "from mpi4py import MPI\nassert MPI.COMM_WORLD.rank != 1, 'no mesh'\nMPI.COMM_WORLD.Barrier()"
    lab = project_with(slurm_user, library, "mpirun -n 2 -N 1 python -m mpi4py fails.py", fails=program)

    status = record_of(tried(lab))

    assert (status["exit_code"], status["failure"]["rank"]) == (1, 1)
    assert status["failure"]["output"].endswith("AssertionError: no mesh")


def test_an_mpi_that_refuses_the_sites_interface_gets_advice(slurm_user):
    lab = project_with(slurm_user, "mpich", "mpiexec python world.py", site="srun: --mpi=pmix")

    assert "unsupported PMI version" in stopped(tried(lab, "--nodes", "2"), "mpi_interface")


def test_under_torchrun_lightning_may_look_for_mpi_but_a_program_may_not_rely_on_it(slurm_user, train_venv):
    mpich = tools.mpi_venv("mpich")
    packages = next(mpich.glob("lib/python*/site-packages"))
    recipe = f"command: torchrun looks.py\nimage: {{from: host, with: [{mpich}]}}"
    program = f"""
        import os, sys
        sys.path.append("{packages}")
        os.environ["MPI4PY_LIBMPI"] = "{mpich}/lib/libmpi.so.12"
        if os.environ["RANK"] == "1":
            from lightning.fabric.plugins.environments import MPIEnvironment
            with open(os.environ["RUNPACK_OUTPUT"] + "/detected", "w") as file:
                print(MPIEnvironment.detect(), "mpi4py.MPI" in sys.modules, file=file)
            import shards
    """
    lab = Lab(slurm_user, train_venv).project(recipe, looks=program, shards=SHARDS)

    run = tried(lab, "--site", lab.site("srun: --mpi=pmi2"), "--gpus-per-node", "0", "--procs-per-node", "2")

    assert (run.folder / "output/detected").read_text() == "False True\n"
    assert "size of 1, but the run has 2" in stopped(run)


def run_script(user, library, *starts):
    lines = ["#!/bin/bash", "#SBATCH -N 2 --ntasks-per-node=2", *(f"{start} python shards.py" for start in starts)]
    lab = Lab(user, tools.mpi_venv(library)).project(shards=SHARDS, **{"job.slurm": "\n".join(lines)})
    lab.build("--script", "job.slurm")
    return tried(lab)


def test_a_launch_script_makes_one_world_of_open_mpi(slurm_user):
    run = run_script(slurm_user, "openmpi", "srun --mpi=pmix")

    said = [line for line in run.log.splitlines() if " UCX " not in line]  # it takes these nodes for one machine
    assert sorted(said) == FOUR_SHARDS


def test_a_launch_script_makes_one_world_of_mpich_by_srun_and_by_mpiexec_or_is_stopped(slurm_user):
    run = run_script(slurm_user, "mpich", "srun --mpi=pmi2", "mpiexec", "srun")

    said = [line for line in run.log.splitlines() if line.startswith("shard [")]
    assert sorted(said) == sorted(FOUR_SHARDS * 2)
    assert "the step has 4 tasks" in stopped(run)
