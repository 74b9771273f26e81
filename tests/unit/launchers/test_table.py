"""A launcher is one class and one line in the table, and a name that is not there gets a hint."""

import subprocess
import sys

import pytest

from runpack.agent.layout import RANK_PROGRAM
from runpack.base.errors import RunpackError
from runpack.freeze.starter import starter_recipe
from runpack.job.plan.script import job_script
from runpack.launchers import LAUNCHERS
from runpack.launchers.dialect import LauncherDialect
from runpack.launchers.launcher import MASTER_ADDR, Launcher, LaunchSpec
from tests.support.planning import load, plan


class Toy(Launcher):
    entry_points = ("toyrun",)
    process_pattern = "toyrun"
    dialect = LauncherDialect(switches="fast", topology={"n": "procs_per_node"}, plumbing="boss")

    def launch(self, context):
        own = (f"-n={context.shape.procs_per_node}", f"--boss={MASTER_ADDR}")
        return LaunchSpec(
            argv=("toyrun", *own, *context.step.launcher_options, RANK_PROGRAM),
            variables={"TOY": "1"},
            configs={"toy.conf": "quiet"},
            srun_options=("--cpu-bind=none",),
        )

    def check(self, context):
        return ["toys break."]


def test_a_new_launcher_needs_one_line_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setitem(LAUNCHERS, "toy", Toy())

    made = plan(load(tmp_path, "command: toyrun -n 3 --boss me --fast train.py -n 5"), nodes=2)

    group = made.steps[0].group
    assert group.launcher == ["toyrun", "-n=3", "--boss=@{master_addr}", "--fast", RANK_PROGRAM]
    assert (group.command, group.variables["TOY"]) == (["python", "train.py", "-n", "5"], "1")
    assert (group.nodes, group.tasks_per_node, group.procs_per_node) == (2, 1, 3)
    assert made.files[made.point.folder.config / "toy.conf"] == "quiet"
    assert "|toyrun" in made.files[made.point.folder.settings]
    assert "--cpu-bind=none" in job_script(made) and made.warnings == ["toys break."]
    assert plan(load(tmp_path, "command: a.py"), launcher="toy").steps[0].group.launcher[0] == "toyrun"
    assert "node, toy;" in starter_recipe([])


@pytest.mark.parametrize(
    ("recipe", "flags", "where"),
    [
        ("command: a.py\nlauncher: torchrn", {}, "runpack.yaml:2: launcher"),
        ("steps:\n- name: a\n  command: a.py\n  launcher: torchrn", {}, "runpack.yaml:4: steps.0.launcher"),
        ("command: a.py", {"launcher": "torchrn"}, "the command line: launcher"),
    ],
)
def test_a_misspelt_launcher_is_refused_with_its_place_and_a_hint(tmp_path, recipe, flags, where):
    with pytest.raises(RunpackError) as refusal:
        plan(load(tmp_path, recipe), **flags)

    assert refusal.value.message.endswith(f'{where}: unknown launcher "torchrn". Did you mean "torchrun"?')


def test_a_bundle_whose_launcher_this_release_lacks_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setitem(LAUNCHERS, "toy", Toy())
        recipe = load(tmp_path, "command: toyrun train.py")

    with pytest.raises(RunpackError, match=r'steps\.0\.launcher: .*unknown launcher "toy"\. Choose from: accelerate'):
        plan(recipe)


def test_a_second_line_that_starts_with_a_launcher_is_taken_for_a_second_command(tmp_path):
    with pytest.raises(RunpackError, match='starts with "accelerate" looks like a second command'):
        load(tmp_path, "command: |\n  python prepare.py\n  accelerate launch -m train")


def test_the_help_can_list_the_launchers_without_loading_slow_libraries():
    code = "import sys, runpack.launchers as all; print(all.listed(), sys.modules.keys() & {'pydantic', 'yaml'})"

    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout

    assert said.startswith("single, srun, ") and said.endswith(" set()\n")
