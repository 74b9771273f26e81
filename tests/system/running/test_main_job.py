"""The main job, end to end, as someone who has just installed runpack."""

import json
import re
import shlex
from pathlib import Path

from tests.stack.system import CHECKOUT
from tests.support.jobs import Run
from tests.support.training import copy_torch

QUICKSTART = CHECKOUT / "recipes/quickstart"
READS_ITS_DATA = "import sys\nprint('data:', open(sys.argv.pop() + '/rows').read())\nsys.argv.pop()\n"


def own_python_with_torch(user, train_venv):
    """A base Python and a venv that can both be deleted."""
    library = next(train_venv.glob("lib/python3*"))
    user.run("mkdir", "-p", "python/bin", "python/lib")
    user.run("cp", "-L", "/usr/bin/python3", "python/bin/python3")
    user.run("cp", "-rL", "--preserve=timestamps", f"/usr/lib/{library.name}", "python/lib")
    user.run("python/bin/python3", "-m", "venv", "--without-pip", "venv")
    return copy_torch(user, train_venv, user.dir / "venv")


def test_a_bundle_trains_on_two_nodes_after_all_that_it_was_made_of_is_deleted(slurm_user, train_venv):
    user = slurm_user
    user.use_own_store()
    user.activate(own_python_with_torch(user, train_venv))
    data = user.write("data/rows", "rows").parent
    files = {
        "quickstart.py": (QUICKSTART / "train.py").read_text(),
        "train.py": READS_ITS_DATA + "import runpy\nrunpy.run_path('quickstart.py', run_name='__main__')",
        "runpack.yaml": (QUICKSTART / "runpack.yaml").read_text().replace("\nparams:", f" --data {data}\nparams:"),
    }
    project = user.project(files)

    user.runpack("build", cwd=project)
    user.run("mv", project / "bundle.tar", ".")
    user.run("rm", "-rf", project, "venv", "python", user.env["RUNPACK_HOME"])
    done = user.runpack("run", "bundle.tar", "--nodes", "2", "--wait", "--env", "OMP_NUM_THREADS=1")

    assert sorted(re.findall(r"host=.*", done.stdout)) == [
        "host=node1 rank=0 world_size=2 all_reduce=3",
        "host=node2 rank=1 world_size=2 all_reduce=3",
    ]
    losses = [float(loss) for loss in re.findall(r" loss=(\S+)", done.stdout)]
    weights = re.findall(r"weights=(\w+)", done.stdout)
    assert losses[-1] < losses[0] / 10 and len(weights) == 2 and weights[0] == weights[1]
    assert done.stdout.count("data: rows") == 2
    [folder] = Path(user.env["RUNPACK_HOME"], "runs").glob("[0-9a-f]*")
    assert {file.name for file in (folder / "output").iterdir()} == {"model.pt", "metrics.json"}
    assert json.loads((folder / "run.json").read_text())["state"] == "completed"

    members = user.run("tar", "-tf", "bundle.tar").stdout.split()
    assert members[:5] == ["manifest.json", "recipe.json", "recipe.yaml", "requirements.txt", "README.txt"]
    inspected = json.loads(user.runpack("inspect", "bundle.tar", "--json").stdout)
    assert inspected["id"] == user.run("sh", "-c", "tar -xOf bundle.tar manifest.json | sha256sum").stdout.split()[0]
    assert any(line.startswith("torch==") for line in inspected["requirements"])


def test_python_can_build_and_run(lab):
    lab.project()
    program = """
import runpack
bundle = runpack.build(command=["probe.py", "${{ nodes }}"], launcher="srun", thin=True)
run = runpack.run(bundle, nodes=2, run_dir="../run")
print(run.record.state, run.record.exit_code, run.record.bundle == bundle.id)
"""

    done = lab.user.run(lab.runpack_python, "-c", program, cwd=lab.root)

    assert done.stdout == "completed 0 True\n"
    assert [(p["argv"], p["sum"]) for p in Run(lab.user, lab.user.dir / "run").probes()] == [(["2"], 3)] * 2


def test_doctor_reports_what_works_and_the_fix_for_what_does_not(slurm_user, apptainer):
    checks = {check["name"]: check for check in json.loads(slurm_user.runpack("doctor", "--json").stdout)}
    path = slurm_user.env["PATH"].replace(f"{apptainer.program.parent}:", "")
    without = slurm_user.runpack("doctor", env={"PATH": path}, check=False)

    assert checks["Slurm"]["ok"] and "free" in checks["store"]["detail"]
    assert "compute nodes probably cannot see it" in checks["runs"]["detail"]
    assert without.returncode == 1 and "runpack setup" in without.stdout


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(lab):
    lab.project()
    build = ["runpack", "build", "-v", "-o", str(lab.bundle), "--", "probe.py"]
    piped = lab.user.run(*build, cwd=lab.root).stderr

    on_terminal = lab.user.run("script", "-qec", shlex.join(build), "/dev/null", cwd=lab.root, env={"TERM": "xterm"})

    assert f"Writing {lab.bundle}\n" in piped and "\x1b" not in piped
    assert "\x1b[" in on_terminal.stdout and "Writing" in on_terminal.stdout
