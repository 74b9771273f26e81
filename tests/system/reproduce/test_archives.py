"""Bundles and archives in other hands: export, diff, README.txt and thin bundles."""

import json
import subprocess
import tarfile
from pathlib import Path

from runpack.bundle import archive
from tests.stack.workspace import delete_tree
from tests.support.experiments import RECIPE, TRAIN, drift


def test_a_colleague_is_told_what_a_thin_bundle_lacks_and_reproduces_an_archive_with_moved_data(lab):
    lab.build_training("--thin")
    lab.user.write("data/c.txt", "7")  # so the record's listing is not the bundle's
    done = lab.user.runpack("run", lab.bundle, "--wait", "--json", "--set", "rate=0.1")
    assert "added: c.txt" in done.stderr
    original = json.loads(done.stdout)
    lab.user.runpack("export", original["id"], "-o", "paper.tar")
    base, builder = lab.manifest()["image"]["base"]["sha256"], dict(lab.user.env)
    lab.user.run("cp", "-R", "data", "moved")
    for name in ("data", "project", "runpack-home/runs"):
        delete_tree(lab.dir / name)
    lab.become_a_colleague()

    message = lab.refusal("run", lab.bundle, "--path", "data=moved")
    assert base in message and base in lab.ask("verify", lab.bundle, code=1)["problems"][0]
    lab.user.run(*message[message.index("runpack export") :].split(), env=builder)
    assert lab.ask("verify", "full.tar")["sound"]
    assert archive.index(lab.dir / "full.tar").keys() >= {"manifest.json", *lab.manifest()["members"]}

    assert "runpack reproduce paper.tar --path data=" in lab.refusal("reproduce", "paper.tar")
    result = lab.ask("reproduce", "paper.tar", "--path", "data=moved")

    assert (result["verdict"], result["drift"]) == ("identical", [])
    assert lab.ask("verify", "paper.tar")["sound"]
    assert lab.ask("diff", "paper.tar", result["id"])["same"]


def test_the_readme_runs_a_bundle_with_tar_and_singularity_alone(lab):
    lab.build_training()
    lab.user.run("python", "project/train.py", "data", "0.5", "1", env={"RUNPACK_OUTPUT": lab.dir})
    delete_tree(lab.project)
    with tarfile.open(lab.bundle) as tar:
        readme = tar.extractfile("README.txt").read().decode()
    instruction = next(line for line in readme.splitlines() if "tar -xf BUNDLE.tar" in line).lstrip("# ")
    path = ":".join(folder for folder in lab.user.env["PATH"].split(":") if not Path(folder, "runpack").exists())

    done = lab.user.run("bash", "-c", instruction.replace("BUNDLE", "bundle"), env={"PATH": path})

    assert "step=60" in done.stdout
    assert (lab.dir / "unpacked/run/output/model.bin").read_text() == (lab.dir / "model.bin").read_text()


def test_diff_sums_up_first_and_ends_with_a_patch_that_applies(lab):
    config = "configs: {ds.json: {stage: 2}}\nenv: {MODE: a}\n"
    old = lab.run_training(more=config)
    assert lab.user.runpack("diff", lab.bundle, old["bundle"][:8]).stdout == "No differences.\n"
    lab.user.run("cp", "-R", "project", "before")
    lab.user.write("project/train.py", TRAIN.replace("1 - rate", "1 - rate / 2"))
    lab.user.write("project/new file.txt", "no newline")
    lab.user.write(
        "project/runpack.yaml", RECIPE.replace("0.5", "0.4") + config.replace("2", "3").replace(": a", ": b")
    )
    lab.user.write("data/a.txt", "4")
    new = lab.ask("run", "--thin", "-o", lab.bundle, cwd=lab.project)

    found = drift(lab.ask("diff", old["id"], new["id"], code=1))
    text = lab.user.runpack("diff", old["bundle"][:8], lab.bundle, check=False)

    assert set(found) == {"code", "git", "config", "params", "env", "data", "metrics", "outputs"}
    assert "rate: 0.5 -> 0.4" in found["params"] and "MODE: a -> b" in found["env"]
    assert '+  "stage": 3' in found["config"] and "changed: a.txt" in found["data"]
    assert "loss: 4.0 -> 7.2" in found["metrics"]
    assert text.returncode == 1 and text.stdout.index("rate: 0.5 -> 0.4") < text.stdout.index("diff --git")
    lab.user.run("git", "apply", "--exclude=config/*", cwd="before", input=text.stdout)
    subprocess.run(["diff", "-r", "--exclude=.git", lab.dir / "before", lab.project], check=True)
