"""`runpack run` of a command."""

import json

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
