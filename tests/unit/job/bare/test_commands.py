"""`runpack run` of a recipe, and of a bundle that has grown old."""

import json
import os

from tests.support.direct import run_project
from tests.system.running.test_one_command import SHOW


def test_a_recipe_runs_as_it_is_or_with_more_arguments_or_another_command(lab):
    lab = lab.project("command: main.py ${{ lr }}\nparams: {lr: 1}", main=SHOW)

    def log(*words):
        return lab.user.runpack("run", "--wait", *words, cwd=lab.root).stdout

    assert "v1 None  2 --more\n" in log("--set", "lr=2", "--", "--more")
    assert log("runpack.yaml", "--nodes", "2", "--launcher", "node", "--", "echo", "lr=${{ lr }}").count("lr=1\n") == 2
    assert sorted(os.listdir(lab.root)) == [".git", "main.py", "probe.py", "runpack.yaml"]


def test_a_bundle_that_is_older_than_the_work_tree_names_the_files(lab):
    user = lab.project("command: main.py\ncode: {exclude: skipped.py}", main=SHOW, gone="", same="", skipped="").user
    lab.build()

    def said(cwd=lab.root, **options):
        return user.runpack("run", lab.bundle, "--dry-run", "--local", cwd=cwd, **options).stderr

    (lab.root / "same.py").touch()
    user.write(lab.root / "results.json", "{}")
    assert "is older" not in said()

    before = (lab.root / "main.py").stat()
    user.write(lab.root / "main.py", SHOW.replace("v1", "v2"))
    os.utime(lab.root / "main.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    user.write(lab.root / "added.py", "")
    (lab.root / "gone.py").unlink()
    run = lab.run(cwd=lab.root)
    assert "without these edits: gone.py (removed), main.py (changed), added.py (new). Build" in run.result.stderr
    assert "v1" in run.log and "is older" not in said(cwd=user.dir)

    refused = user.runpack("run", lab.bundle, "--input", "a=b", check=False)
    assert refused.returncode == 2 and "--input says what to freeze" in refused.stderr


def test_init_writes_a_recipe_that_builds_and_is_not_overwritten_unasked(lab):
    words = ["probe.py", "two words", "it's", "--out=${{ output }}", "$(id)"]
    lab.project()
    lab.user.runpack("init", "--", "python", *words, cwd=lab.root)

    (probe,) = run_project(lab).probes()
    assert probe["argv"] == ["two words", "it's", f"--out={probe['env']['RUNPACK_OUTPUT']}", "$(id)"]
    assert lab.user.runpack("init", cwd=lab.root, check=False).returncode == 2


def test_an_edit_gives_the_bundle_another_id(lab):
    def built_id():
        return json.loads(lab.build("--json", "--", "probe.py").stdout)["id"]

    lab.project()
    first = built_id()
    assert built_id() == first
    lab.user.write(lab.root / "new.py", "")
    assert built_id() != first
