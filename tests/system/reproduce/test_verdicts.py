import hashlib
import json
import shutil
from pathlib import Path

from tests.stack import tools, wait_for
from tests.stack.workspace import delete_tree
from tests.support.experiments import drift, snapshot
from tests.support.training import record_of

ON_EACH_NODE = """
import json, os, pathlib, socket, sys, layers
rank, steps, out = os.environ["RANK"], int(sys.argv[1]), pathlib.Path(os.environ["RUNPACK_OUTPUT"])
os.write(1, f"host={socket.gethostname()} rank={rank} steps={steps}\\n".encode())
if rank == "0":
    (out / "model.pt").write_bytes(bytes(layers.WIDTH * steps))
    (out / "metrics.json").write_text(json.dumps({"test_accuracy": 1 - 1 / steps}))
"""
FROM_PYTHON = """
import json, runpack, sys
result = runpack.reproduce(sys.argv[1])
found = result.comparison
print(json.dumps([result.verdict, list(result.drift), found.files, found.metrics["loss"].compared]))
"""


def test_a_run_on_two_nodes_comes_out_identical_from_its_archive_alone(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    user.run(tools.PYTHON, "-m", "venv", "--without-pip", "venv")
    user.write(next(user.dir.glob("venv/lib/*/site-packages")) / "layers.py", "WIDTH = 16")
    user.activate(user.dir / "venv")
    recipe = "launcher: srun\ncommand: train.py ${{ steps }}\nparams: {steps: 200}"
    original = lab.run_project({"train.py": ON_EACH_NODE, "runpack.yaml": recipe}, "--nodes", "2", "--set", "steps=40")
    user.runpack("export", original["id"], "-o", "paper.tar")
    for name in ("project", "venv", "runpack-home", "bundle.tar"):
        delete_tree(user.dir / name)
    lab.become_a_colleague()

    result = lab.ask("reproduce", "paper.tar")

    assert result["verdict"] == "identical"
    assert result["files"] == {"output/metrics.json": "same", "output/model.pt": "same"}
    assert result["metrics"]["test_accuracy"]["compared"] == 1
    log = Path(result["folder"], "logs/job.log").read_text()
    assert "host=node1 rank=0 steps=40" in log and "host=node2 rank=1 steps=40" in log


def test_a_seeded_run_is_identical_by_its_own_path_flag_until_its_data_changes(lab):
    lab.build_training("--thin")
    lab.user.run("mv", "data", "by-flag")
    lab.user.write("by-site/a.txt", "1")
    site = lab.user.write("site.yaml", "paths: {data: by-site}")
    original = lab.run("--set", "rate=0.25", "--site", site, "--path", "data=by-flag")
    model = Path(original["folder"], "output/model.bin").read_bytes()
    assert original["outputs"]["output/model.bin"] == hashlib.sha256(model).hexdigest()
    assert original["metrics"]["loss"] == original["metrics"]["final"] == float(model)
    assert original["inputs"]["data"]["fingerprint"]["files"] == 2
    assert original["hardware"][0]["cpu"] and "apptainer" in original["runtime"]
    untouched = snapshot(original["folder"])

    lab.user.run("touch", "by-flag/a.txt")
    python = Path(shutil.which("runpack", path=lab.user.env["PATH"])).read_text().splitlines()[0].removeprefix("#!")
    same = json.loads(lab.user.run(python, "-c", FROM_PYTHON, original["id"]).stdout)
    assert same == ["identical", [], {"output/metrics.json": "same", "output/model.bin": "same"}, 6]

    lab.user.write("by-flag/b.txt", "6")
    told = lab.user.runpack("reproduce", original["id"], check=False)
    assert told.returncode == 1 and told.stdout.startswith("different")
    assert "changed: b.txt" in told.stdout and "a.txt" not in told.stdout
    assert "The likely cause is the change in: data." in told.stdout
    assert told.stderr.index("changed: b.txt") < told.stderr.index("step=10")
    assert snapshot(original["folder"]) == untouched


def test_an_unseeded_program_differs_where_chance_enters_and_first_stops_it_here_or_in_the_queue(
    slurm_lab,
):
    lab = slurm_lab
    original = lab.run_training("--local", "--set", "seed=none")

    result = lab.ask("reproduce", original["id"], code=1)

    assert (result["verdict"], result["drift"]) == ("different", [])
    assert "look for a missing seed" in result["cause"]
    parting = result["metrics"]["loss"]["first_difference"]
    assert (parting["index"], parting["step"]) == (3, 30) and parting["line"].startswith("step=30 ")
    assert lab.ask("reproduce", original["id"], "--rtol", "1e-3")["verdict"] == "within_tolerance"
    early = lab.ask("reproduce", original["id"], "--first", "3", "--env", "PAUSE=600", code=1)
    assert (early["verdict"], early["state"]) == ("different", "cancelled")

    queued = lab.ask("reproduce", original["id"], "--submit", "--first", "2", "--env", "PAUSE=600")
    assert (queued["verdict"], queued["state"], queued["metrics"]["loss"]["compared"]) == ("identical", "cancelled", 2)
    assert not Path(queued["folder"], "output/model.bin").exists()
    assert [record_of(Path(run["folder"]))["executor"] for run in (early, queued)] == ["local", "slurm"]
    assert "#SBATCH" in lab.user.runpack("reproduce", original["id"], "--submit", "--dry-run").stdout
    assert "Leave out one" in lab.user.runpack("run", lab.bundle, "--local", "--submit", check=False).stderr


def test_a_sweep_point_is_repeated_with_its_own_values_and_globs_and_keeps_its_other_axes_when_one_is_set(lab):
    data = lab.user.write("data/a.txt", "")
    recipe = """
    command: python job.py ${{ model }} ${{ rate }} ${{ glob(data ~ '/*') }}
    inputs: {data: ../data}
    sweep: {model: [a, b], rate: [1e-4]}
    """
    job = "import sys; open('seen', 'w').write(' '.join(sys.argv[1:]))"
    sweep = lab.run_project({"job.py": job, "runpack.yaml": recipe})["id"]
    lab.user.write("data/b.txt", "")

    result = lab.ask("reproduce", f"{sweep}.1")

    assert result["files"] == {"work/project/seen": "same"}
    assert Path(result["folder"], "work/project/seen").read_text() == f"b 1e-4 {data}"
    assert list(drift(result)) == ["data"] and "added: b.txt" in drift(result)["data"]
    changed = lab.ask("reproduce", f"{sweep}.1", "--set", "rate=3", code=1)
    assert Path(changed["folder"], "work/project/seen").read_text() == f"b 3 {data}"
    assert changed["verdict"] == "different" and list(drift(changed)) == ["params", "data"]
    assert "rate: 1e-4 -> 3" in drift(changed)["params"]
    assert "needs a metric from the logs" in lab.refusal("reproduce", f"{sweep}.1", "--first", "1")
    assert "is a sweep" in lab.refusal("reproduce", sweep)
    assert "is a sweep" in lab.refusal("diff", sweep, sweep)


def test_a_run_that_continued_another_is_repeated_from_the_same_checkpoint(slurm_lab):
    lab = slurm_lab
    job = """
import os, pathlib
file = pathlib.Path(os.environ["RUNPACK_OUTPUT"], "steps")
file.write_text((file.read_text() if file.exists() else "") + "x")
"""
    lab.build({"job.py": job}, "--thin", "--", "python", "job.py")
    first = lab.ask("run", lab.bundle, "--sbatch=--hold")
    second = lab.ask("run", lab.bundle, "--from", first["id"], "--after", first["id"])
    lab.user.run("scontrol", "release", first["job_id"])
    lab.user.runpack("logs", "-f", second["id"])

    result = lab.ask("reproduce", second["id"])

    assert (result["verdict"], result["drift"]) == ("identical", [])
    assert Path(result["folder"], "output/steps").read_text() == "xx"
    assert Path(first["folder"], "output/steps").read_text() == "x"
    lab.user.runpack("export", second["id"], "-o", "second.tar")
    assert "--from RUN" in lab.refusal("reproduce", "second.tar")
    assert lab.ask("reproduce", "second.tar", "--from", first["id"])["verdict"] == "identical"


def test_an_edit_before_the_first_look_is_not_taken_for_the_runs_result_and_a_hold_is_not_repeated(slurm_lab):
    lab = slurm_lab
    lab.build_training("--thin")
    original = lab.ask("run", lab.bundle, "--sbatch=--hold")
    lab.user.run("scontrol", "release", original["job_id"])
    folder = Path(original["folder"])
    wait_for(lambda: " ended " in (folder / ".runpack/events").read_text(), 300, "the job to end")
    wait_for(lambda: _touched(folder / "output/model.bin") > _time(folder / ".runpack/events"), 60, "a tick")
    (folder / "output/model.bin").write_text("tuned by hand")

    result = lab.ask("reproduce", original["id"], code=1)

    assert result["verdict"] == "inconclusive"
    assert result["files"] == {"output/metrics.json": "same", "output/model.bin": "unknown"}
    assert "after run" in result["notes"][0]


def _time(path):
    return path.stat().st_mtime_ns


def _touched(path):
    path.touch()
    return _time(path)


def test_results_are_taken_later_if_need_be_and_outlast_a_refused_resume(slurm_lab):
    lab = slurm_lab
    lab.build_training("--thin")
    run = lab.ask("run", lab.bundle)
    wait_for(lambda: " ended " in Path(run["folder"], ".runpack/events").read_text(), 300, "the end of the job")
    lab.user.run("mv", lab.store, "away")
    assert lab.ask("status", run["id"])["results_error"]
    lab.user.run("mv", "away", lab.store)
    lab.user.runpack("logs", "-f", run["id"])
    outputs = lab.ask("status", run["id"])["outputs"]
    assert "output/model.bin" in outputs
    lab.user.write(Path(run["folder"], "output/model.bin"), "edited")

    lab.refusal("resume", run["id"], "--force", "--sbatch=--partition=none")

    assert lab.ask("status", run["id"])["outputs"] == outputs
    assert lab.ask("diff", run["id"], run["id"])["verdict"] == "identical"  # so the edit casts no doubt on them
