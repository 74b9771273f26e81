import json

from tests.support.direct import await_record, job_of, recorded, run_project, submit_project
from tests.support.jobs import Run, header

NOTE = """
import os, sys
with open(os.environ["RUNPACK_OUTPUT"] + "/notes", "a") as file:
    print(*sys.argv[1:], file=file)
print("noted", *sys.argv[1:])
sys.exit(5 if os.environ.get("FAIL") == sys.argv[1] and not os.path.exists("mended") else 0)
"""
PIPELINE = """
params: {evaluate: yes}
resources: {nodes: 2}
steps:
  - {name: prepare, command: note.py prepare}
  - {name: train, command: probe.py, launcher: srun}
  - {name: evaluate, command: note.py evaluate, when: '${{ evaluate }}'}
  - {name: never, command: note.py never, when: nodes > 100}
"""
GRID = """
command: note.py ${{ model.name }}-${{ size }} ${{ model.batch }}
sweep:
  model: [{name: t5, batch: 8}, {name: llama, batch: 4}]
  size: [1k, 10k]
max_parallel: 2
"""


def notes(folder):
    return (folder / "output/notes").read_text().splitlines()


def points(run):
    return [notes(folder) for folder in sorted((run.folder / "points").iterdir())]


def test_steps_run_in_order_in_one_allocation_each_with_its_launcher_and_log(slurm_lab):
    slurm_lab.project(PIPELINE, note=NOTE)

    run = slurm_lab.build_and_run()

    assert notes(run.folder) == ["prepare", "evaluate"]
    assert [(p["host"], p["sum"]) for p in run.probes("train")] == [("node1", 3), ("node2", 3)]
    assert len(recorded(run)["attempts"]) == 1
    assert slurm_lab.user.runpack("logs", run.folder, "--step", "evaluate").stdout == "noted evaluate\n"


def test_a_checkpoint_is_evaluated_by_a_run_queued_behind_its_training(slurm_lab):
    slurm_lab.project(
        """
        outputs: {ckpt: ckpt}
        steps:
          - {name: train, command: [bash, -c, 'echo weights > ckpt/model']}
          - {name: evaluate, command: [bash, -c, 'echo "score of $(cat ckpt/model)"; ! touch ckpt/changed']}
        """
    )
    training = slurm_lab.build_and_submit("--step", "train", "--sbatch=--hold")
    first = recorded(training)

    evaluation = slurm_lab.submit("--step", "evaluate", "--path", f"ckpt={first['id']}", "--after", first["id"])
    assert evaluation.status()["state"] == "pending"
    slurm_lab.user.run("scontrol", "release", job_of(training))

    assert await_record(evaluation)["state"] == "completed"
    assert "score of weights" in evaluation.log


def test_a_sweep_is_one_job_array_whose_points_are_full_runs(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project(GRID, note=NOTE)

    run = run_project(slurm_lab, "--env", "FAIL=llama-1k", check=False)

    assert run.result.returncode == 5
    assert points(run) == [["t5-1k 8"], ["t5-10k 8"], ["llama-1k 4"], ["llama-10k 4"]]
    assert "--array=0-3%2" in header((run.folder / "job.sh").read_text())
    sweep = run.status()
    assert [point["job_id"] for point in sweep["runs"]] == [f"{sweep['job_id']}_{index}" for index in range(4)]
    table = [line.split() for line in user.runpack("status", sweep["id"]).stdout.splitlines()]
    assert [f"{sweep['id']}.1", "t5", "10k", "completed"] in table
    assert user.runpack("logs", f"{sweep['id']}.2").stdout.startswith("noted llama-1k 4")
    assert user.runpack("compare", sweep["id"], "--csv").stdout.count(",llama,") == 2

    user.write(run.folder / "points/2/work/project/mended", "")
    user.runpack("resume", run.folder, "--wait")
    assert [len(lines) for lines in points(run)] == [1, 1, 2, 1]
    assert recorded(run)["state"] == "completed"

    user.runpack("resume", run.folder / "points/1", "--force", "--sbatch=--hold")
    assert "Stop it first" in user.runpack("rm", "--yes", run.folder, check=False).stderr  # with no look in between
    user.runpack("cancel", run.folder)


def test_hundreds_of_points_cost_one_submission_and_no_copy(slurm_lab):
    user = slurm_lab.user
    axis = list(range(6))
    recipe = {"command": "probe.py ${{ a }} ${{ b }} ${{ c }}", "sweep": {"a": axis, "b": axis, "c": axis}}
    slurm_lab.project(**{"runpack.yaml": json.dumps(recipe), "big.txt": "x" * 1_000_000})
    user.write("spy/sbatch", f'#!/bin/sh\necho "$1" >> {user.dir}/calls\nexec /usr/bin/sbatch "$@"', 0o755)

    run = submit_project(slurm_lab, "--sbatch=--hold", env={"PATH": f"{user.dir}/spy:{user.env['PATH']}"})

    assert (user.dir / "calls").read_text() == "--test-only\n--parsable\n"
    job = Run(user, run.folder / "points/215").status()["job_id"].partition("_")[0]
    assert len(user.run("squeue", "-h", "-r", "-j", job).stdout.splitlines()) == 216
    assert sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file()) < 216 * 100_000
    user.runpack("cancel", run.folder)
    assert run.status()["state"] == "cancelled"


def test_glob_is_sorted_recorded_only_folders_after_a_slash_and_an_error_without_a_match(lab):
    user = lab.user
    for name in ("b/1.bin", "a/2.bin", "a/1.bin", "notes.txt"):
        user.write(f"shards/{name}", "")
    lab.project(
        "command: probe.py ${{ glob(data ~ pattern) }} ${{ glob('conf/*.txt') }} "
        "${{ glob(data ~ '/*/') | map('basename') }} ${{ glob('conf/*/') }}\n"
        "params: {pattern: /*/*.bin}\ninputs: {data: ../shards}",
        **{"conf/x.txt": "", "conf/model/y.txt": ""},
    ).build()
    user.run("mv", "shards", "moved")
    user.write(lab.root / "conf/added-later.txt", "")

    run = lab.run("--path", "data=moved")

    shards = [f"{user.dir}/shards/{name}" for name in ("a/1.bin", "a/2.bin", "b/1.bin")]
    assert run.probes()[0]["argv"] == [*shards, "conf/x.txt", "a", "b", "conf/model/"]
    assert recorded(run)["globs"][f"{user.dir}/shards/*/*.bin"] == shards
    assert "nothing matches" in lab.refusal("--path", "data=moved", "--set", "pattern=/*.arrow")


def test_following_the_first_step_prints_it_once(slurm_lab):
    slurm_lab.project("steps: [{name: a, command: sh -c 'echo first; sleep 3'}, {name: b, command: sleep 1}]")
    run = submit_project(slurm_lab)

    assert slurm_lab.user.runpack("logs", "-f", "--step", "a", run.folder).stdout.split().count("first") == 1
