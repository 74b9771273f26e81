"""A finished step runs again when, and only when, a later one may need what it left in a temporary folder."""

import re

from tests.support.direct import run_project

STEP = """
import os, pathlib, sys
name, tmp = sys.argv[1], os.environ["TMPDIR"]
shared = f"/dev/shm/{os.environ['RUNPACK_RUN_ID']}"
staged = {"tmp": f"{tmp}/cache/shard", "var": "/var/tmp/shard", "shm": shared}
print("ran", name)
if name in staged:
    pathlib.Path(staged[name]).write_text("x")
if name == "second-node" and os.environ["RANK"] == "3":
    pathlib.Path("/tmp/shard").write_text("x")
if name == "train":
    for folder in (os.environ["TRITON_CACHE_DIR"], f"{tmp}/torchelastic_abc", f"{tmp}/made"):
        os.makedirs(folder, exist_ok=True)
    for file in (os.environ["TRITON_CACHE_DIR"] + "/kernel", f"{tmp}/torchelastic_abc/error.json"):
        pathlib.Path(file).write_text("x")
    pathlib.Path(f"{tmp}/made/ready").touch()
if name == "clean":
    os.unlink(staged["tmp"])
if name == "use":
    wanted = staged | {"empty": f"{tmp}/made/ready"}
    print("sees", *sorted(key for key, path in wanted.items() if os.path.exists(path)))
    pathlib.Path(shared).unlink(missing_ok=True)
    sys.exit(not os.path.exists("mended"))
"""
# What srun says if Slurm has not yet freed the step before.
SRUN_WAITS = r"srun: (Job \d+ step creation|Step created)"


def resumed_output(lab, *steps, flags=()):
    """A step is its name, and perhaps more keys after a comma."""
    listed = ", ".join(f"{{name: {step.partition(',')[0]}, command: step.py {step}}}" for step in steps)
    lab.project(f"steps: [{listed}]", step=STEP)
    run = run_project(lab, *flags, check=False)
    assert run.result.returncode == 1
    lab.user.write(run.folder / "work/project/mended", "")
    lines = lab.user.runpack("resume", run.folder, "--wait").stdout.splitlines()
    return list(dict.fromkeys(line for line in lines if not re.match(f"runpack:|{SRUN_WAITS}", line)))


def test_resume_stages_again_and_does_not_train_again(lab):
    said = resumed_output(lab, "tmp", "var", "shm", "train", "use")

    assert said == ["ran tmp", "ran var", "ran shm", "ran use", "sees empty shm tmp var"]


def test_what_was_used_up_is_not_staged_again(lab):
    assert resumed_output(lab, "tmp", "clean", "use") == ["ran use", "sees"]


def test_what_one_task_staged_on_another_node_is_staged_again(slurm_lab):
    steps = ("second-node, launcher: srun", "train, launcher: node", "use, launcher: node")

    said = resumed_output(slurm_lab, *steps, flags=("--nodes=2", "--procs-per-node=2"))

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
