"""A new runtime is one class and one line in the table, even one that is nothing but options of srun."""

import base64
import subprocess

import pytest

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.base.shell import ScriptPath, library
from runpack.job.placement import place
from runpack.job.plan.script import job_script, own_lines
from runpack.recipe.site import Site
from runpack.runs.record import Flags
from runpack.runtimes import table
from runpack.runtimes.checks import Check
from runpack.runtimes.runtime import Invocation, Runtime
from runpack.schedulers.local import Local
from tests.support.planning import BLOB, load, plan


class Toy(Runtime):
    title = "Toy"

    def check(self):
        return [Check(self.title, False, "not installed")]

    def prepare(self, bundle, *, dry_run, reporter):
        return "toy 1.0"

    def invoke(self, container):
        image = ScriptPath("store", container.image.base.member).within("--toy-image=", "")
        return Invocation(container.agent, srun_options=[image], setup=["on_each_node toy-warm-up"])


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(table.RUNTIMES, "toy", Toy)


def test_a_runtime_can_be_options_of_srun_with_the_nodes_set_up_beforehand(tmp_path):
    made = plan(load(tmp_path, "command: python train.py"), runtime="toy")

    rows = own_lines(made)

    assert rows[-1].startswith("run_step main srun ")
    assert rows[-1].endswith(f' "--toy-image=$store/{BLOB.member}" "${{task[@]}}" "${{container[@]}}"')
    assert rows.index("on_each_node toy-warm-up") < rows.index("prepare_nodes")
    assert "singularity exec" not in job_script(made)


def test_nodes_that_are_set_up_beforehand_have_their_folders_before_a_task_gets_its_variables(tmp_path):
    libraries = "".join(library("runpack.job.plan", name) for name in ("network.sh", "node.sh", "job.sh"))
    script = f"""
        main() {{
            attempt=$1 tmp=$1/node nodes=1
            mount_point "$1" made/here
            prepare_nodes
            [[ -d $tmp/var-tmp && -d $1/made/here ]] && "${{task[@]}}" printenv RUNPACK_TASK
        }}
        {Local().shell_functions()}{libraries}"""
    env = {"PATH": "/usr/bin:/bin", "SLURM_NODEID": "3"}

    packed = subprocess.check_output(["bash", "-c", script, "job", tmp_path], env=env)

    assert b"RUNPACK_NODE=3" in base64.b64decode(packed).split(b"\0")


def test_such_a_runtime_is_refused_where_there_is_no_srun_to_start_the_container(tmp_path):
    with pytest.raises(RunpackError, match="only through srun"):
        plan(load(tmp_path, "command: python train.py"), executor="local", runtime="toy")


@pytest.mark.parametrize(("name", "required"), [("toy", True), (None, False)])
def test_doctor_insists_on_a_runtime_only_if_the_site_names_it(monkeypatch, name, required):
    monkeypatch.delitem(table.RUNTIMES, "docker")
    site = Site(runtime=name, install_image="true")  # with that key, no trial container is started

    assert table.examine(site)[-1] == Check("Toy", False, "not installed", required=required)


def test_docker_makes_a_run_local_even_with_submit():
    placement = place(Flags(submit=True), Site(runtime="docker"), dry_run=True, reporter=Reporter())

    assert placement.scheduler.name == "local"


def test_any_other_name_is_a_program_of_the_singularity_family(tmp_path):
    assert " /opt/bin/apptainer exec " in job_script(
        plan(load(tmp_path, "command: python a.py"), runtime="/opt/bin/apptainer")
    )
