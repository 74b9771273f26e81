"""`runpack run` of a command or a recipe, and of a bundle that has grown old."""

import json
import os

SHOW = "import os, sys; print('v1', os.environ.get('MODE'), os.environ.get('API_TOKEN', '')[:3], *sys.argv[1:])\n"


def test_a_command_is_frozen_and_run_with_a_short_report_and_no_file_in_the_checkout(lab):
    user = lab.project(main=SHOW).user
    user.use_own_store()
    data = user.write("data/rows.txt", "1").parent
    flags = ["--env", "MODE=fast", "--env", "API_TOKEN=s3cr3t-0123456789", "--input", f"rows={data}"]
    first = user.runpack("run", *flags, "--", "python", "main.py", "${{ rows }}", cwd=lab.root)
    assert f"v1 fast s3c {data}\n" in first.stdout
    assert user.run("git", "status", "--porcelain", "--ignored", cwd=lab.root).stdout == ""
    report = [line.split()[0] for line in first.stderr.partition("Run ")[0].splitlines()]
    assert report == ["Packing", "code:", "image:", "data"]

    user.write(lab.root / "main.py", SHOW.replace("v1", "v2"))
    second = user.runpack("run", "-v", *flags, "--", "main.py", cwd=lab.root)
    assert "v2 fast" in second.stdout and "Packing" not in second.stderr
    assert f"path rows: {data} (input, read-only)" in second.stderr

    store = user.dir / "runpack-home/store"
    for run in json.loads(user.runpack("ls", "--json", cwd=lab.root).stdout):
        user.runpack("gc", "--yes")
        assert (store / f"bundles/{run['bundle']}.json").exists()
        user.runpack("rm", "--yes", run["id"])
    user.runpack("gc", "--yes")
    assert not list(store.glob("blobs/sha256/*"))


def test_a_script_that_is_run_as_a_bundle_is_told_which_variables_it_lacks(lab):
    root = lab.user.project({"job.sh": "#!/bin/bash\ntrue\n"})

    done = lab.user.runpack("run", "--script", "job.sh", "--dry-run", cwd=root, env={"MKL_CBWR": "AUTO"})

    assert "variables MKL_CBWR: left out" in done.stderr


def test_a_recipe_runs_as_it_is_or_with_more_arguments_or_another_command(slurm_lab):
    lab = slurm_lab.project("command: main.py ${{ lr }}\nparams: {lr: 1}", main=SHOW)

    def log(*words):
        return lab.user.runpack("run", "--wait", *words, cwd=lab.root).stdout

    assert "v1 None  2 --more\n" in log("--set", "lr=2", "--", "--more")
    assert log("runpack.yaml", "--nodes", "2", "--launcher", "node", "--", "echo", "lr=${{ lr }}").count("lr=1\n") == 2
    assert "#SBATCH --nodes=2" in log("--dry-run", "--nodes", "2", "--launcher", "node")
    assert sorted(os.listdir(lab.root)) == [".git", "main.py", "probe.py", "runpack.yaml"]


def test_a_bundle_that_is_older_than_the_work_tree_names_the_files(lab):
    user = lab.project("command: main.py\ncode: {exclude: skipped.py}", main=SHOW, gone="", same="", skipped="").user
    lab.build()

    def said(cwd=lab.root, **options):
        return user.runpack("run", lab.bundle, "--dry-run", cwd=cwd, **options).stderr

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
