"""An mpirun line becomes a shape and variables, and srun's --mpi suits the image and the cluster."""

import shlex
from dataclasses import replace

import pytest

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.job.plan.plan import make_plan
from runpack.recipe.site import Site
from runpack.schedulers.mpi_types import in_listing
from tests.support.planning import load, plan

BOTH = ("none", "pmi2", "pmix", "pmix_v4")
MPICH, OPEN_MPI = {"packages": {"mpich": "5.0.2"}}, {"packages": {"openmpi": "5.0.11"}}
OF_DEBIAN = ("ompi_info", "orterun", "mpirun.openmpi")


def replanned(folder, image, offered=BOTH, srun=(), is_own=True, recipe="command: mpirun a.py", **flags):
    first = plan(load(folder, "command: a.py\nlauncher: srun"), site=Site(srun=srun), **({"nodes": 2} | flags))
    manifest = first.request.manifest
    manifest = manifest.model_copy(update={"image": manifest.image.model_copy(update=image)})
    changes = {"manifest": manifest, "recipe": load(folder, recipe), "mpi_interfaces": offered, "is_own": is_own}
    return make_plan(replace(first.request, **changes), first.point)


@pytest.mark.parametrize(
    ("flags", "resources", "shape"),
    [
        ("", "", (None, None)),
        ("-np 4", "", (None, 4)),
        ("-n 8", "nodes: 2", (2, 4)),
        ("-n 8", "procs_per_node: 2", (4, 2)),
        ("--np=8 -N 2", "", (4, 2)),
        ("-ppn 2 -n 6", "", (3, 2)),
        ("-np 2 -npernode 8", "", (None, 2)),
        ("-npernode 3", "", (None, 3)),
        ("-np 2 --pernode", "", (2, 1)),
        ("-np 8 --map-by ppr:4:node:PE=2", "", (2, 4)),
        ("-np 8 -H a:4,b:4", "", (2, 4)),
        ("-H a,a,b,b,c,c", "", (3, 2)),
        ("-np ${{ world_size }} -f hosts", "nodes: 3", (3, None)),
    ],
)
def test_the_counts_give_the_default_shape(tmp_path, flags, resources, shape):
    recipe = load(tmp_path, f"command: mpirun {flags} ./solve -n 9\nresources: {{{resources}}}")

    assert (recipe.resources.nodes, recipe.resources.procs_per_node) == shape
    assert (recipe.steps[0].launcher, recipe.steps[0].command) == ("mpi", ("./solve", "-n", "9"))


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        ("-x A=1 -x B=x=y -x C=", {"A": "1", "B": "x=y", "C": ""}),
        ("-env A -1 -genv B 'x y' -genv C=3 -genvall", {"A": "-1", "B": "x y", "C": "3"}),
        ("-mca btl ^openib --pmixmca gds hash --prtemca a b", {"OMPI_MCA_btl": "^openib", "PMIX_MCA_gds": "hash"}),
        ("--mca mca_base_env_list 'A=1;B' --allow-run-as-root --", {"A": "1"}),
    ],
)
def test_the_flags_that_set_variables_do_so(flags, variables):
    line = launchers.parse(shlex.split(f"/usr/bin/mpiexec {flags} train.py -x D=4"))

    assert (line.variables, line.command) == (variables, ("python", "train.py", "-x", "D=4"))


def test_a_flags_variable_beats_the_recipes_and_stays_under_another_launcher(tmp_path):
    recipe = load(tmp_path, "command: mpirun -x A=flag -x B=flag a.py\nenv: {A: recipe}")

    variables = plan(recipe, launcher="srun", env={"B": "typed"}).steps[0].group.variables

    assert (variables["A"], variables["B"]) == ("flag", "typed")


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("-np 2", "no program"),
        ("-np", "-np lacks its value"),
        ("-env A", "-env lacks its value"),
        ("-np two a.py", "not a number"),
        ("-np 0 a.py", "not a number"),
        ("-np 5 -N 2 a.py", "do not fill nodes"),
        ("-np 3 -H a:2,b:2 a.py", "cannot be spread evenly"),
        ("-np 4 -H a:3,b:1 a.py", "different numbers of slots"),
        ("-np 1 a.py : -np 2 b.py", "several programs"),
        ("-wdir sub a.py", "set `workdir`"),
        ("--unheard-of 1 a.py", "--unheard-of cannot work here"),
        ("--map-by ppr:2:socket a.py", "ppr:N:node"),
        ("-x NCCL_* a.py", "whole name"),
        ("-np 2 torchrun a.py", "launcher torchrun once for each rank"),
        ("-np 2 singularity exec a.sif a.py", "leave out singularity"),
    ],
)
def test_what_srun_cannot_do_in_mpiruns_place_is_refused(tmp_path, typed, reason):
    with pytest.raises(RunpackError, match=reason):
        load(tmp_path, f"command: {['mpirun', *typed.split()]}")


def test_run_warns_of_each_flag_that_it_does_not_follow(tmp_path):
    command = "command: mpirun -np 4 --bind-to core --map-by slot -x GONE -x PATH -x GIVEN a.py"

    warnings = replanned(tmp_path, MPICH, recipe=command, procs_per_node=4, env={"GIVEN": "1"}).warnings

    assert len(warnings) == 3
    assert "size of 4, but this run has 8" in warnings[0] and "For 4, add --procs-per-node 2" in warnings[0]
    assert warnings[1].startswith("mpirun's --bind-to core has no effect") and "pass on GONE, which" in warnings[2]


@pytest.mark.parametrize(
    ("image", "offered", "srun", "chosen"),
    [
        (MPICH, BOTH, (), ["--mpi=pmi2"]),
        (MPICH, (), (), ["--mpi=pmi2"]),
        (OPEN_MPI, BOTH, (), ["--mpi=pmix"]),
        (OPEN_MPI, BOTH, ("--mpi=pmix_v4",), ["--mpi=pmix_v4"]),
        (MPICH, BOTH, ("--mpi", "pmix"), ["--mpi"]),
        ({"programs": OF_DEBIAN}, BOTH, (), ["--mpi=pmix"]),
        ({"programs": OF_DEBIAN}, ("pmi2",), (), ["--mpi=pmi2"]),
        ({"programs": (*OF_DEBIAN, "mpichversion")}, BOTH, (), ["--mpi=pmi2"]),
        ({"programs": OF_DEBIAN} | MPICH, BOTH, (), ["--mpi=pmi2"]),
        ({}, ("none", "pmi2"), (), ["--mpi=pmi2"]),
    ],
)
def test_srun_gets_the_interface_of_the_images_mpi_unless_the_site_has_one(tmp_path, image, offered, srun, chosen):
    starter = replanned(tmp_path, image, offered, srun).steps[0].starter

    assert [word for word in starter if word.startswith("--mpi")] == chosen


@pytest.mark.parametrize(
    ("image", "more", "reason"),
    [
        (OPEN_MPI, {"offered": ("none", "pmi2")}, "needs srun's --mpi=pmix, but this cluster offers none, pmi2"),
        (MPICH, {"srun": ("--mpi=pmix_v3",)}, "--mpi=pmix_v3, but this cluster offers"),
        (MPICH, {"is_own": False}, "not built by you"),
        (MPICH, {"executor": "local", "nodes": 1}, "mpiexec starts the ranks, and it has none"),
    ],
)
def test_what_cannot_be_one_frozen_world_is_refused_before_the_queue(tmp_path, image, more, reason):
    with pytest.raises(RunpackError, match=reason):
        replanned(tmp_path, image, **more)


@pytest.mark.parametrize(
    "listing",
    [
        "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\nspecific pmix plugin versions available: pmix_v4\n",
        "srun: MPI types are...\nsrun: none\nsrun: pmi2\nsrun: pmix\nsrun: pmix_v4\n",
    ],
)
def test_the_listings_of_old_and_new_releases_of_slurm_are_read(listing):
    assert in_listing(listing) == BOTH


def test_an_interface_whose_library_slurm_cannot_load_is_not_offered():
    error = "srun: error:  mpi/pmix_v4: init: can not load PMIx library\nsrun: error: no context for mpi/pmix_v4\n"

    assert in_listing(f"{error}MPI plugin types are...\n\tnone\n\tpmi2\n") == ("none", "pmi2")
