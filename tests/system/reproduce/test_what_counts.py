"""`identical` covers all that a run produced, wherever it put it and however much it is."""

import json
import zipfile
from pathlib import Path

from runpack.runs.results.clocks import Occasion
from runpack.runs.results.values import value_digest
from tests.stack import wait_for
from tests.support.experiments import snapshot
from tests.support.jobs import PROGRAMS

START = """\
import json, os, random, sys, time
x = float(os.environ.get("X") or random.random())
out = os.environ["RUNPACK_OUTPUT"]
def write(path, content):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "w").write(content if isinstance(content, str) else json.dumps(content))
write(out + "/args.json", {"lr": 0.1})
"""
OVER_AN_OLD_FILE = "write(sys.argv[2], {'score': x})"
EVERYWHERE = r"""
sys.stdout.write(f"final accuracy {x}\n")
sys.stderr.write(f"{dict(loss=x)}\n")
write("logs/train.log", f"{time.time()} loss={x}")
write(sys.argv[1] + "/mounted.bin", repr(x))
write(os.path.expanduser("~/results/at-home.bin"), repr(x))
write(out + "/metrics.json", {"train_runtime": random.random(), "best": f"is {x}", "mae_trip_duration": 0.5})
write(out + "/named-like-a-clock.json", {"mae_trip_duration": x})
write(os.environ["XDG_CACHE_HOME"] + "/in-own-scratch.bin", repr(x))
write(os.environ["TORCH_HOME"] + "/in-shared-scratch.bin", repr(x))
write(os.environ["TORCH_HOME"] + "/hub/only-cached.bin", repr(random.random()))
frozen = os.stat("job.py")
write("./job.py", repr(x)[:9].ljust(frozen.st_size))
os.utime("job.py", ns=(frozen.st_atime_ns, frozen.st_mtime_ns))
"""
LEFT_TO_CHANCE = "train.log mounted.bin at-home.bin metrics.json named-like-a-clock.json scores.json job.py".split()
LEFT_TO_CHANCE += ["in-own-scratch.bin", "in-shared-scratch.bin"]  # though cache variables point there
RECIPE = "command: python job.py ${{ shared }} ../res/scores.json\nmounts: {shared: ../shared}\n"


def files(lab, program, more=""):
    lab.user.write("res/scores.json", '{"score": "old"}')
    return {"job.py": START + program, "runpack.yaml": RECIPE + more}


def build(lab, program, more=""):
    lab.build(files(lab, program, more), "--thin")


def test_each_result_that_is_left_to_chance_is_different_and_fixed_ones_are_identical(lab):
    def reproduced(original, code):
        before = snapshot(lab.dir / "shared") | snapshot(lab.dir / "res")
        result = lab.ask("reproduce", original["id"], code=code)
        assert snapshot(lab.dir / "shared") | snapshot(lab.dir / "res") == before
        return result

    own, shared = (lab.user.write(f"scratch/{name}/x", "").parent for name in (lab.user.env["USER"], "lab"))
    lab.user.env |= {"XDG_CACHE_HOME": own, "TORCH_HOME": shared}
    by_chance = reproduced(lab.run_project(files(lab, EVERYWHERE + OVER_AN_OLD_FILE)), code=1)
    fixed = reproduced(lab.run("--env", "X=0.25"), code=0)

    assert (by_chance["verdict"], by_chance["drift"]) == ("different", [])
    assert {Path(name).name for name, how in by_chance["files"].items() if how == "changed"} == set(LEFT_TO_CHANCE)
    assert [by_chance["metrics"][name]["verdict"] for name in ("final accuracy", "loss")] == ["different"] * 2
    assert (fixed["verdict"], fixed["drift"]) == ("identical", [])
    assert fixed["metrics"]["mae_trip_duration"]["compared"] == 1


def test_a_result_written_over_an_old_file_reaches_it_and_keeps_the_old_one_and_a_silent_metric_is_named(lab):
    build(lab, OVER_AN_OLD_FILE, "metrics: {f1: 'f1=(\\S+)'}")
    lab.user.write("res/scores.json", "edited since")

    told = lab.user.runpack("run", lab.bundle, "--run-dir", "first", "--env", "X=0.25").stderr

    assert json.loads((lab.dir / "res/scores.json").read_text()) == {"score": 0.25}
    assert [file.read_text() for file in (lab.dir / "first").rglob("scores.json")] == ["edited since"]
    assert "gave no value for f1." in told


def test_a_large_result_is_hashed_in_full_by_status_and_not_by_ls(slurm_lab):
    lab = slurm_lab
    build(lab, "f = open(out + '/model.bin', 'wb'); f.truncate(2_100_000_000); f.seek(10**8); f.write(b'weights')")
    original = lab.ask("run", lab.bundle)
    wait_for(lambda: " ended " in Path(original["folder"], ".runpack/events").read_text(), 300, "the program to end")
    wait_for(lambda: lab.ask("ls")[0]["state"] == "completed", 120, "the job to end")
    assert json.loads(Path(original["folder"], "run.json").read_text())["results_due"]

    status = lab.user.runpack("status", "--json", original["id"])

    assert "Hashing the results" in status.stderr
    digest = "36c21bf1e42918c21c75d0e4058b3142a75df2537c5879ad67a307d1858dc500"  # by sha256sum
    assert json.loads(status.stdout)["outputs"]["output/model.bin"] == digest
    assert lab.ask("diff", original["id"], original["id"])["verdict"] == "identical"  # so the digest counts as whole


def test_each_of_many_outputs_is_compared_by_name_also_from_an_archive(lab):
    """More than a record holds, and more than are hashed in passing."""
    program = "for n in range(10_100): write(f'{out}/{n:05}.txt', repr(x * (n == 10_050)))"
    lab.user.runpack("export", lab.run_project(files(lab, program))["id"], "-o", "paper.tar")

    result = lab.ask("reproduce", "paper.tar", code=1)

    assert {name: how for name, how in result["files"].items() if how != "same"} == {"output/10050.txt": "changed"}
    assert len(result["files"]) > 10_100


def test_a_long_log_is_streamed_by_every_command(lab):
    """It has 47 MB, and a command starts with over 30 MB, so none can hold all of it within the limit."""
    build(
        lab,
        "for n in range(25): print(''.join(f'step={n * 5000 + k} loss={k / 7} {\"-\" * 343}\\n' for k in range(5000)))",
    )
    peak = "import resource, sys; from runpack.cli import main\ntry: main()\nfinally: "
    peak += "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    python = Path(lab.user.run("which", "runpack").stdout.strip()).read_text().splitlines()[0].removeprefix("#!")

    for command in (f"run {lab.bundle} --run-dir run", "status run", "reproduce run", "export run -o paper.tar"):
        last = lab.user.run("bash", "-c", f'set -o pipefail; "$0" -c "$1" {command} 2>&1 | tail -n 1', python, peak)
        assert int(last.stdout) < 75_000, command
    assert lab.ask("diff", "run", "paper.tar")["verdict"] == "identical"


def has_weights_in_its_digest(checkpoint, copy):
    """Lightning's checkpoint is compared by its values, since it also holds clocks."""
    with zipfile.ZipFile(checkpoint) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weights = next(name for name in members if name.endswith("/data/0"))
    digests = []
    for content in (members[weights], bytes(len(members[weights]))):
        with zipfile.ZipFile(copy, "w") as archive:
            for name, member in (members | {weights: content}).items():
                archive.writestr(name, member)
        digests.append(value_digest(copy, Occasion()))
    return None not in digests and digests[0] != digests[1]


def test_seeded_stock_trainings_are_identical_by_their_metrics_and_weights(slurm_lab, train_venv, tmp_path):
    lab = slurm_lab
    lab.user.activate(train_venv)
    programs = {name: (PROGRAMS / name).read_text() for name in ("stock_lightning.py", "stock_trainer.py")}
    lab.build(programs | {"job.py": "import stock_lightning, stock_trainer"}, "--thin", "--", "python", "job.py")
    original = lab.run("--gpus-per-node", "0", "--env", "SEED=1", "--env", "OMP_WAIT_POLICY=passive")

    result = lab.ask("reproduce", original["id"])

    assert result["verdict"] == "identical"
    compared = " ".join(name for name, found in result["metrics"].items() if found["compared"])
    assert "eval_loss" in compared  # the Trainer's
    assert "val_loss" in compared or "test_loss" in compared  # Lightning's
    weights = {Path(name).suffix: Path(original["folder"], name) for name in result["files"]}
    assert value_digest(weights[".safetensors"], Occasion()) is None  # so every byte counts
    assert has_weights_in_its_digest(weights[".ckpt"], tmp_path / "copy.ckpt")
