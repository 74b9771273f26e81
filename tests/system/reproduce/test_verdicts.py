import hashlib
import shutil
from pathlib import Path

import pytest

from tests.stack import tools, wait_for
from tests.stack.workspace import delete_tree
from tests.support.experiments import ReproductionLab, drift, forge, snapshot

ON_EACH_NODE = """
import json, os, pathlib, socket, sys, layers
rank, steps, out = os.environ["RANK"], int(sys.argv[1]), pathlib.Path(os.environ["RUNPACK_OUTPUT"])
os.write(1, f"host={socket.gethostname()} rank={rank} steps={steps}\\n".encode())
if rank == "0":
    (out / "model.pt").write_bytes(bytes(layers.WIDTH * steps))
    (out / "metrics.json").write_text(json.dumps({"test_accuracy": 1 - 1 / steps}))
"""


@pytest.fixture(scope="module")
def finished(_workstation, _new_user, tiny_venv):
    """A lab and a local run in it, which its tests leave as it is. Both its site and a flag moved its data."""
    with _new_user(*_workstation) as user:
        lab = ReproductionLab(user, tiny_venv)
        lab.build_training("--thin")
        user.write("by-site/a.txt", "1")
        user.write("by-flag/a.txt", "2")
        site = user.write("site.yaml", "paths: {data: by-site}")
        yield lab, lab.run("--local", "--site", site, "--path", "data=by-flag")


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


def test_a_seeded_run_is_identical_until_its_data_or_a_parameter_changes(lab):
    lab.build_training("--thin")
    original = lab.run("--set", "rate=0.25")
    model = Path(original["folder"], "output/model.bin").read_bytes()
    assert original["outputs"]["output/model.bin"] == hashlib.sha256(model).hexdigest()
    assert original["metrics"]["loss"] == original["metrics"]["final"] == float(model)
    assert original["inputs"]["data"]["fingerprint"]["files"] == 2
    assert original["hardware"][0]["cpu"] and "apptainer" in original["runtime"]
    untouched = snapshot(original["folder"])

    lab.user.run("touch", "data/a.txt")
    same = lab.ask("reproduce", original["id"])
    assert (same["verdict"], same["drift"]) == ("identical", [])
    assert same["files"] == {"output/metrics.json": "same", "output/model.bin": "same"}
    assert same["metrics"]["loss"]["compared"] == 6

    faster = lab.ask("reproduce", original["id"], "--set", "rate=0.75", code=1)
    assert faster["verdict"] == "different"
    assert list(drift(faster)) == ["params"] and "rate: 0.25 -> 0.75" in drift(faster)["params"]

    lab.user.write("data/b.txt", "6")
    told = lab.user.runpack("reproduce", original["id"], check=False)
    assert told.returncode == 1 and told.stdout.startswith("different")
    assert "changed: b.txt" in told.stdout and "a.txt" not in told.stdout
    assert "The likely cause is the change in: data." in told.stdout
    assert told.stderr.index("changed: b.txt") < told.stderr.index("step=10")
    assert "changed: b.txt" in lab.user.runpack("run", lab.bundle).stderr
    assert snapshot(original["folder"]) == untouched


def test_an_unseeded_program_differs_from_the_step_where_chance_enters_and_first_stops_it_there(lab):
    original = lab.run_training("--set", "seed=none")

    result = lab.ask("reproduce", original["id"], code=1)

    assert (result["verdict"], result["drift"]) == ("different", [])
    assert "look for a missing seed" in result["cause"]
    parting = result["metrics"]["loss"]["first_difference"]
    assert (parting["index"], parting["step"]) == (3, 30) and parting["line"].startswith("step=30 ")
    assert lab.ask("reproduce", original["id"], "--rtol", "1e-3")["verdict"] == "within_tolerance"
    early = lab.ask("reproduce", original["id"], "--first", "3", "--env", "PAUSE=600", code=1)
    assert (early["verdict"], early["state"]) == ("different", "cancelled")


def test_other_weights_with_the_same_metrics_point_to_ranks_that_save_to_one_file(lab):
    program = "import os; os.write(1, b'loss=0.5\\n'); open('model.pt', 'wb').write(os.urandom(8))"
    original = lab.run_project(
        {"train.py": program}, "--launcher", "srun", "--procs-per-node", "2", "--", "python", "train.py"
    )

    result = lab.ask("reproduce", original["id"], code=1)

    assert "look for ranks that save to the same file" in result["cause"]


def test_first_gives_a_verdict_early_and_stops_the_queued_job(slurm_lab):
    original = slurm_lab.run_training("--set", "seed=none")

    result = slurm_lab.ask("reproduce", original["id"], "--first", "2", "--env", "PAUSE=600")

    assert (result["verdict"], result["state"]) == ("identical", "cancelled")
    assert result["metrics"]["loss"]["compared"] == 2
    assert not Path(result["folder"], "output/model.bin").exists()


def test_a_run_that_leaves_only_logs_is_inconclusive_and_a_new_world_size_is_called_out(lab):
    files = {"job.py": "open('job.log', 'w').write('done')"}
    original = lab.run_project(files, "--launcher", "srun", "--procs-per-node", "2", "--", "python", "job.py")

    result = lab.ask("reproduce", original["id"], "--procs-per-node", "1", code=1)

    assert result["verdict"] == "inconclusive" and "nothing to compare" in result["notes"][0]
    assert "world size 2 -> 1" in drift(result)["shape"] and "global batch" in drift(result)["shape"]
    assert "needs a metric from the logs" in lab.refusal("reproduce", original["id"], "--first", "1")


def test_a_sweep_point_is_repeated_with_its_own_values_and_globs_and_keeps_its_other_axes_when_one_is_set(lab):
    data = lab.user.write("data/a.txt", "")
    recipe = """
    command: python job.py ${{ model }} ${{ rate }} ${{ glob(data ~ '/*') }}
    inputs: {data: ../data}
    sweep: {model: [a, b], rate: [1e-3, 1e-4]}
    """
    job = "import sys; open('seen', 'w').write(' '.join(sys.argv[1:]))"
    sweep = lab.run_project({"job.py": job, "runpack.yaml": recipe})["id"]
    lab.user.write("data/b.txt", "")

    result = lab.ask("reproduce", f"{sweep}.1")

    assert result["files"] == {"work/project/seen": "same"}
    assert Path(result["folder"], "work/project/seen").read_text() == f"a 1e-4 {data}"
    assert list(drift(result)) == ["data"] and "added: b.txt" in drift(result)["data"]
    for point, change, seen in ((1, "rate=3", "a 3"), (3, "rate=3", "b 3"), (1, "model=c", "c 1e-4")):
        result = lab.ask("reproduce", f"{sweep}.{point}", "--set", change, code=1)
        assert Path(result["folder"], "work/project/seen").read_text() == f"{seen} {data}"
    assert "takes one value" in lab.refusal("reproduce", f"{sweep}.0", "--set", "rate=[3, 4]")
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


def test_other_hardware_is_listed_as_drift(finished):
    lab, original = finished
    lab.user.runpack("export", original["id"], "-o", "here.tar")
    elsewhere = forge(
        lab.dir / "here.tar",
        lab.dir / "elsewhere.tar",
        record=lambda record: record["hardware"][0].update(gpus=["NVIDIA A100"], driver="535.104"),
    )

    hardware = drift(lab.ask("diff", elsewhere, original["id"], code=1))["hardware"]

    assert "gpus: NVIDIA A100 -> (none)" in hardware and "driver: 535.104 -> (none)" in hardware


def test_an_edit_before_the_first_look_is_not_taken_for_the_runs_result(slurm_lab):
    lab = slurm_lab
    lab.build_training("--thin")
    original = lab.ask("run", lab.bundle)
    folder = Path(original["folder"])
    wait_for(lambda: " ended " in (folder / ".runpack/events").read_text(), 300, "the job to end")
    wait_for(lambda: _touched(folder / "output/model.bin") > _time(folder / ".runpack/events"), 60, "a tick")
    (folder / "output/model.bin").write_text("tuned by hand")

    result = lab.ask("reproduce", original["id"], code=1)

    assert result["verdict"] == "inconclusive"
    assert result["files"] == {"output/metrics.json": "same", "output/model.bin": "unknown"}
    assert "after run" in result["notes"][0]


def test_python_can_reproduce_and_the_originals_path_flag_beats_the_site_again(finished):
    lab, original = finished
    python = Path(shutil.which("runpack", path=lab.user.env["PATH"])).read_text().splitlines()[0].removeprefix("#!")
    call = f"import runpack; result = runpack.reproduce({original['id']!r}); print(result.verdict, list(result.drift))"
    assert lab.user.run(python, "-c", call).stdout == "identical []\n"


def _time(path):
    return path.stat().st_mtime_ns


def _touched(path):
    path.touch()
    return _time(path)


def test_results_are_taken_later_if_need_be_and_outlast_a_refused_resume_and_a_hold_is_not_repeated(slurm_lab):
    lab = slurm_lab
    lab.build_training("--thin")
    run = lab.ask("run", lab.bundle, "--sbatch=--hold")
    lab.user.run("scontrol", "release", run["job_id"])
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
    assert lab.ask("reproduce", run["id"])["verdict"] == "identical"


def test_diff_tells_a_run_that_failed_from_one_that_completed(lab):
    lab.build(
        {"job.py": "import os, sys; sys.exit(os.path.exists(sys.argv[1] + '/x'))"},
        "--thin",
        "--mount",
        "m=.m",
        "--",
        "job.py",
        ".m",
    )
    good = lab.run()
    lab.user.write(lab.project / ".m/x", "")
    bad = lab.run(code=1)

    assert drift(lab.ask("diff", good["id"], bad["id"], code=1))["ending"].startswith("state: completed -> failed")


def test_gc_keeps_the_listing_of_an_input_that_a_sweep_waited_for(slurm_lab):
    lab = slurm_lab
    lab.user.use_own_store()
    lab.build_training("--thin")
    first = lab.ask("run", lab.bundle, "--sbatch=--hold")
    lab.user.write(lab.project / "sweep.yaml", "command: ls ${{ data }}\ninputs: {data: ../data}\nsweep: {a: [1]}")
    lab.rebuild("sweep.yaml", "--thin")
    lab.user.run("ln", "-s", lab.dir / "runpack-home", "linked")
    env = {"RUNPACK_HOME": lab.dir / "linked"}
    sweep = lab.ask("run", lab.bundle, "--after", first["id"], "--path", f"data={first['id']}", env=env)
    lab.user.run("scontrol", "release", first["job_id"])
    lab.user.runpack("logs", "-f", f"{sweep['id']}.0")
    assert lab.ask("status", f"{sweep['id']}.0")["inputs"]["data"]["fingerprint"]["files"] == 4

    lab.user.runpack("gc", "--yes")

    lab.user.runpack("export", f"{sweep['id']}.0", "-o", "point.tar")


def test_submit_beats_the_originals_local_and_the_two_together_are_refused(finished):
    lab, original = finished

    assert "#SBATCH" in lab.user.runpack("reproduce", original["id"], "--submit", "--dry-run").stdout
    assert "Leave out one" in lab.user.runpack("run", lab.bundle, "--local", "--submit", check=False).stderr
