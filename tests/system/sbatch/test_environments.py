"""What a script activates, loads or starts is frozen, and the job stops rather than run anything live."""

import asyncio
import json

import pytest
import rattler

from tests.stack import tools
from tests.stack.system import call
from tests.support import modules
from tests.support.submitting import Bench
from tests.support.training import record_of
from tests.system.image.builder import Builder

# The freeze would compile and pack these.
UNUSED_OF_CONDA = (
    "include share lib/{tcl,tk,itcl,terminfo,libtcl,libtk,libicu,libsqlite,libpython}* bin/{sqlite,tclsh,wish}* "
    "lib/python3.12/{site-packages/*,lib-dynload/_{sqlite3,tkinter}*,idlelib,lib2to3,pydoc_data,tkinter,turtledemo,"
    "ensurepip,unittest,asyncio,xml,xmlrpc}"
)


@pytest.fixture
def venv(bench):
    def make(path):
        bench.user.run(tools.PYTHON, "-m", "venv", "--without-pip", path)
        return bench.user.dir / path

    return make


def test_the_environment_that_the_script_activates_is_frozen_and_not_the_shells(bench, venv):
    own = venv("home/envs/train")
    run = bench.project("NAME=train\nsource ~/envs/$NAME/bin/activate\nsrun python dump.py").held()
    bench.user.run("rm", "-rf", own)

    assert bench.release(run) == ["completed"], run.log
    assert [dump["prefix"] for dump in bench.dumps()] == [str(own)]


@pytest.mark.parametrize(
    ("place", "line"),
    [
        ("home/other", 'srun "$other/bin/python" dump.py'),
        ("project/.venv", 'source "$other/bin/activate"; python dump.py'),
    ],
)
def test_a_job_that_asks_for_another_environment_stops(bench, venv, place, line):
    bench.project(f"other=$(python -c 'print(input())' <~/which)\n{line}\npython dump.py later")
    bench.user.write("home/which", str(venv(place)))

    run = bench.run()

    assert (record_of(run.folder)["cause"], bench.dumps()) == ("other_environment", [])
    assert f"asks for the environment {bench.user.dir / place}" in run.log and "activate it before" in run.log


@pytest.fixture
def conda(bench):
    """A real conda in home, with an environment `train`."""
    base = bench.user.home / "miniforge"
    virtual = rattler.VirtualPackage.detect()
    for wanted, prefix in (("conda", base), ("python=3.12", base / "envs/train")):
        records = asyncio.run(rattler.solve(["conda-forge"], [wanted], virtual_packages=virtual))
        asyncio.run(rattler.install(records, prefix, cache_dir=bench.user.dir / "packages", show_progress=False))
    call("bash", "-c", f"cd {base}/envs/train && rm -rf {UNUSED_OF_CONDA}")
    owner = bench.user.dir.stat()
    call("chown", "-R", f"{owner.st_uid}:{owner.st_gid}", base)
    bench.user.env |= {"PATH": f"{base}/condabin:{bench.user.env['PATH']}", "CONDA_EXE": f"{base}/bin/conda"}
    return base


def test_each_way_to_activate_a_conda_environment_leads_to_the_frozen_one_with_conda_there_or_gone(bench, conda):
    bench.project("""
        set -e
        (source ~/miniforge/etc/profile.d/conda.sh; conda activate train; python dump.py 1)
        (source "$(conda info --base)/etc/profile.d/conda.sh"; conda activate ~/miniforge/envs/train; python dump.py 2)
        (eval "$(conda shell.bash hook)"; conda activate train; srun python dump.py 3)
        (source ~/miniforge/bin/activate train; python dump.py 4)
        (source ~/miniforge/bin/activate; conda activate train; python dump.py 5)
        conda run -n train python dump.py 6
    """)

    assert record_of(bench.run().folder)["state"] == "completed"
    queued = bench.held()
    bench.user.run("rm", "-rf", conda)
    assert bench.release(queued) == ["completed"], queued.log

    names = ("CONDA_PREFIX", "CONDA_DEFAULT_ENV")
    facts = [(dump["prefix"], *(dump["variables"][name] for name in names)) for dump in bench.dumps()]
    assert facts == [(str(conda / "envs/train"), str(conda / "envs/train"), "train")] * 12
    assert not queued.status()["unfrozen"]


def test_modules_are_loaded_and_swapped_as_on_the_host_after_they_are_gone(bench):
    user = bench.user
    for version in "12":
        modules.install(
            user, f"tool/{version}", {"bin/tool": modules.says(version)}, f'setenv("TOOL_MODE", "m{version}")'
        )
    modules.install(user, "other/1", {"bin/other": modules.says("other")}, 'setenv("OTHER_MODE", "on")')
    modules.load(user, "other")
    bench.project(f"""
        python dump.py 0 "$OTHER_MODE" "$TOOL_MODE"
        source {tools.lmod()}
        module purge
        export PATH=$PWD:$PATH
        module load tool/1
        python dump.py 1 "$(tool)" "$OTHER_MODE" "$TOOL_MODE" "$(command -v task.sh)"
        module swap tool/1 tool/2
        srun bash -c 'python dump.py 2 "$(tool)" "$TOOL_MODE" "$LOADEDMODULES"'
    """)

    direct, frozen = bench.both_ways("job.slurm", meanwhile=lambda: user.run("rm", "-rf", "sw", "modules"))

    assert [dump["arguments"] for dump in frozen] == [dump["arguments"] for dump in direct]
    assert frozen[2]["arguments"] == ["2", "2", "m2", "tool/2"]


def test_a_module_that_could_not_be_read_stops_the_job_unless_it_was_loaded(bench):
    for name in ("first", "second"):
        modules.install(bench.user, f"{name}/1", {f"bin/{name}": modules.says(name)})
    modules.load(bench.user, "first")

    run = bench.project("""
        module purge
        module load $(python -c "print('first')")
        python dump.py $(first)
        module load $(python -c "print('second')")
        python dump.py later
    """).run()

    assert [dump["arguments"] for dump in bench.dumps()] == [["first"]]
    assert record_of(run.folder)["cause"] == "other_environment" and "module load second" in run.log


def test_the_scripts_own_image_is_frozen_by_content_and_runs_the_frozen_code(slurm_user, tiny_venv):
    user, builder = slurm_user, Builder(slurm_user)
    plain = dict(user.env)
    user.activate(tiny_venv)
    user.run("cp", builder.path(builder.freeze().image.base), "python.sif")
    user.env = plain
    data = user.write("data/rows.json", "[1]").parent
    bench = Bench(user).project(f"""
        #SBATCH -N 2 --ntasks-per-node=1
        IMAGE={user.dir}/python.sif
        export CMD="dump.py /mnt/rows.json" SINGULARITYENV_INSIDE=yes
        srun singularity exec -B {user.dir} -B {data}:/mnt:ro $IMAGE bash -c 'python3 $CMD'
        printf 'a\\nb\\n' | while read -r name; do
            apptainer exec --bind "$PWD:/srv,$DUMPS" --pwd /srv --env NAME=$name $IMAGE python3 dump.py $name
        done
        singularity exec $IMAGE bash -c '[ -e /usr/share/perl ] || true'
    """)

    direct, frozen = bench.both_ways("job.slurm", meanwhile=lambda: user.run("rm", "-f", "python.sif"))
    assert not bench.frozen.status()["missed"]  # only the host has that

    def facts(dumps):
        names = ("INSIDE", "NAME", "SLURM_PROCID", "CMD")
        return [{**dump, "variables": [dump["variables"].get(name) for name in names]} for dump in dumps]

    assert len(direct) == 4
    for ours, theirs in zip(facts(frozen), facts(direct), strict=True):
        assert ours == theirs
    assert str(data / "rows.json") in json.dumps(
        json.loads(user.runpack("files", "--json", bench.frozen.folder).stdout)
    )
