"""Which steps an attempt runs."""

import re

from tests.support.direct import recorded, run_project
from tests.support.staging import resumed_output
from tests.system.running.test_steps_and_sweeps import NOTE, PIPELINE, notes


def test_a_failed_step_stops_the_rest_and_resume_skips_what_has_finished(lab):
    user = lab.user
    steps = [{"name": name, "command": f"note.py {name}"} for name in ("prepare", "evaluate", "last")]
    lab.project(f"steps: {steps}", note=NOTE)

    run = run_project(lab, "--env", "FAIL=evaluate", check=False)
    assert (run.result.returncode, notes(run.folder)) == (5, ["prepare", "evaluate"])
    assert re.search(r'of step "evaluate" on \S+ failed first', run.result.stderr)

    user.write(run.folder / "work/project/mended", "")
    resumed = user.runpack("resume", run.folder, "--wait")
    assert notes(run.folder) == ["prepare", "evaluate", "evaluate", "last"]
    assert "noted prepare" in run.log and "noted prepare" not in resumed.stdout

    assert "--force" in user.runpack("resume", run.folder, check=False).stderr
    user.runpack("resume", run.folder, "--force", "--wait")
    assert notes(run.folder)[4:] == ["prepare", "evaluate", "last"]


def test_a_step_that_is_asked_for_runs_alone_on_the_nodes_that_it_needs(lab):
    run = run_project(lab.project(PIPELINE, note=NOTE), "--step", "never")

    assert (notes(run.folder), recorded(run)["shape"]["nodes"]) == (["never"], 1)


def test_what_was_used_up_is_not_staged_again(lab):
    assert resumed_output(lab, "tmp", "clean", "use") == ["ran use", "sees"]


def test_what_one_task_staged_on_another_node_is_staged_again(lab):
    steps = ("second-node, launcher: srun", "train, launcher: node", "use, launcher: node")

    said = resumed_output(lab, *steps, flags=("--nodes=2", "--procs-per-node=2"))

    assert said == ["ran second-node", "ran use", "sees empty"]


def test_a_step_whose_results_were_purged_runs_again_unless_a_later_one_used_them_up(lab):
    commands = {
        "a": "touch $RUNPACK_OUTPUT/a",
        "b": "touch $RUNPACK_OUTPUT/b",
        "c": "rm $RUNPACK_OUTPUT/b",
        "d": "false",
    }
    steps = [{"name": name, "command": ["bash", "-c", f"echo ran {name}; {text}"]} for name, text in commands.items()]
    run = run_project(lab.project(f"steps: {steps}"), check=False)
    (run.folder / "output/a").unlink()

    said = lab.user.runpack("resume", run.folder, check=False).stdout

    assert [line for line in said.splitlines() if line.startswith("ran")] == ["ran a", "ran d"]
