"""A run sees all of its data, and says when that is not what it was."""

import json

from tests.stack import account
from tests.support.direct import job_of, run_project, submit_project

COUNT = "import glob, sys; print('read', sum(len(open(name).read()) for name in glob.glob(sys.argv[1] + '/*/*')))"


def test_every_symlink_of_an_input_resolves_though_they_are_more_than_can_be_mounted(lab):
    for folder in range(10):
        raw, view = (account.make_folder(lab.user.dir / name) for name in (f"raw-{folder}/images", f"view/{folder}"))
        for number in range(60):
            (raw / str(number)).write_text("x")
            (view / str(number)).symlink_to(raw / str(number))
    far = lab.user.write("far/file", "x")
    (account.make_folder(lab.user.dir / "between") / "link").symlink_to(far)
    (lab.user.dir / "view/linked").symlink_to("../between")
    lab.project(main=COUNT)

    run = run_project(lab, "--isolated", "--input", "data=../view", "--", "main.py", "${{ data }}")

    assert "read 601" in run.log


def test_data_that_changes_while_the_job_is_queued_shows_in_status_before_and_after(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    for name in "abc":
        user.write(f"data/all/{name}", "x")
    lab.project(main=COUNT)
    run = submit_project(lab, "--sbatch=--hold", "--input", "data=../data", "--", "main.py", "${{ data }}")
    user.run("sh", "-c", "cp -a data new && echo y >new/all/a && touch -d 2020-01-01 new/all/a && rm new/all/b")
    user.run("sh", "-c", "mv data old && mv new data")

    assert "changed: all/a" in user.runpack("status", run.folder).stdout
    user.run("scontrol", "release", job_of(run))
    assert run.await_end()["inputs"]["data"]["since_submission"]["first"] == {"all/a": "changed", "all/b": "removed"}
    assert "differs in 2 files since the submission" in user.runpack("status", run.folder).stdout


def test_resume_names_data_that_has_changed_and_not_what_the_run_wrote_itself(lab):
    user = lab.user
    user.write("data/rows", "old"), user.write("out/earlier", "")
    lab.project(
        main="import sys; open(sys.argv[2] + '/ckpt', 'a').write('x'); sys.exit(open(sys.argv[1]).read() == 'old')"
    )
    run = run_project(lab, "--input", "data=../data", "--", "main.py", "${{ data }}/rows", "../out", check=False)
    user.write("data/rows", "new")

    told = user.runpack("resume", run.folder).stderr

    assert "changed: rows" in told and "ckpt" not in told.partition("Its folder")[0]
    assert "changed: rows" in user.runpack("status", run.folder).stdout


def test_a_run_says_that_it_uses_the_frozen_config_and_mounts_what_that_one_names(lab):
    rows = lab.user.write("frozen-data/rows", "as frozen")
    program = "import json, sys; print(open(json.load(open(sys.argv[2]))['data']).read())"
    lab.project(main=program, **{"a.json": json.dumps({"data": str(rows)})}).build("--", "main.py")
    assert "warning" not in lab.submit("--dry-run", "--local", "--", "--config", "a.json").result.stderr
    lab.user.write(lab.root / "a.json", "{}")

    run = lab.run("--isolated", "--", "--config", "a.json")

    assert "a.json has changed since the build, and the run gets the frozen one" in run.result.stderr
    assert "as frozen" in run.log


def test_ignored_files_are_read_in_place_beside_a_frozen_one_and_private_ones_are_not_even_hashed(lab):
    program = """
    import os
    print(open('token.json').read(), open('.env').read())
    print(open('data/labels.csv').read(), len(os.listdir('data')))
    """
    lab.project(main=program, **{".gitignore": "token.json\n.env\n*.png\n", "data/labels.csv": "frozen"})
    lab.user.write(lab.root / "token.json", "mine", 0o600), lab.user.write(lab.root / ".env", "BATCH=64")
    for number in range(150):
        lab.user.write(lab.root / f"data/{number}.png", "")
    lab.build("--", "main.py")
    lab.user.write(lab.root / "data/labels.csv", "edited")

    paths = json.loads(lab.user.runpack("inspect", "--json", lab.bundle).stdout)["paths"]

    assert [path["fingerprint"] for path in paths if path["private"]] == [None] * 2
    assert "mine BATCH=64\nfrozen 151" in lab.run().log
