"""What a run takes over from its parent or its last attempt."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.direct import recorded, run_project
from tests.support.jobs import Run
from tests.system.running.test_work import COUNTS, counting, edited


def test_from_takes_what_the_parent_changed_never_its_old_code_and_refuses_a_file_that_both_changed(lab):
    first = run_project(counting(lab))
    lab.user.run("cp", "-R", first.folder, "copy")
    os.utime(lab.user.dir / "copy/work/project/state.json", (1, 1))
    (lab.root / "gone.py").unlink()

    second = run_project(edited(lab, **{"main.py": COUNTS.format("new")}), "--from", lab.user.dir / "copy")

    work = second.folder / "work/project"
    assert second.log == "new at step 1\n"
    assert (work / "done.txt").exists() and not (work / "gone.py").exists()
    assert (work / "probe.py").stat().st_mtime_ns == (lab.root / "probe.py").stat().st_mtime_ns
    assert recorded(second)["code_changes"]["count"] == 0

    edited(lab, **{"state.json": '{"step": 50}'}).build()
    refusal = lab.refusal("--from", first.folder)

    assert f"{first.folder}/work/project/state.json" in refusal and "move that run's out" in refusal
    (first.folder / "work/project/state.json").unlink()
    assert lab.run("--from", first.folder).log == "new at step 50\n"


def test_from_copies_nothing_through_a_link_that_took_a_folders_place(lab):
    user = lab.user
    lab.project(main="open('sub/new', 'w').write('x')", **{"sub/kept.txt": ""})
    first = run_project(lab, "--", "main.py")
    user.run("sh", "-c", "git rm -qr sub && mkdir ../elsewhere && ln -s $PWD/../elsewhere sub", cwd=lab.root)

    second = run_project(edited(lab, **{"main.py": ""}), "--from", first.folder, "--", "main.py", check=False)

    assert recorded(second)["cause"] == "conflict"
    assert not list((user.dir / "elsewhere").iterdir())


def test_resume_records_an_edit_but_not_the_programs_own_writes_and_puts_back_what_was_purged(lab):
    user = lab.user
    lab.project(main=COUNTS.format("old"), **{"state.json": '{"step": 0}', "todo.txt": "", "conf/a.yaml": "a: 1"})
    run = run_project(lab, "--env", "CODE=1", "--", "main.py", check=False)
    work = run.folder / "work/project"
    (work / "main.py").unlink()
    shutil.rmtree(work / "conf")

    said = user.runpack("resume", run.folder, check=False)

    assert said.stdout == "old at step 1\n" and "Put back 2 frozen files" in said.stderr
    assert (work / "main.py").stat().st_mtime_ns == (lab.root / "main.py").stat().st_mtime_ns
    assert recorded(run)["code_changes"]["count"] == 0

    user.write(work / "conf/a.yaml", "a: 2")
    assert "changed: work/project/conf/a.yaml" in user.runpack("resume", run.folder, check=False).stderr
    assert recorded(run)["code_changes"] == {"count": 1, "first": {"work/project/conf/a.yaml": "changed"}}
    assert "work/project/conf/a.yaml" in user.runpack("status", run.folder).stdout


@pytest.mark.parametrize("run_dir", [[], ["--run-dir", "../apart"]])
def test_results_are_taken_and_a_run_resumed_after_its_home_was_moved(lab, run_dir):
    user, home = lab.user, Path(lab.user.env["RUNPACK_HOME"])
    lab.project(main=COUNTS.format("old"), **{"state.json": '{"step": 0}'})
    user.runpack("run", "--env", "CODE=1", *run_dir, "--", "main.py", cwd=lab.root, check=False)
    (entry,) = (home / "runs").iterdir()
    record = entry / "run.json"  # as if nobody had looked since the job ended
    record.write_text(record.read_text().replace('"state": "failed"', '"state": "running"'))
    user.run("mv", home, "new-home")
    user.env["RUNPACK_HOME"] = str(user.dir / "new-home")

    status = Run(user, entry.name).status()

    assert (status["state"], status["results_error"]) == ("failed", None)
    assert user.runpack("resume", entry.name, check=False).stdout == "old at step 1\n"


def test_source_that_was_purged_during_an_attempt_is_put_back(lab):
    lab.project(main="import os, sys, helper; print('ran'); os.remove(helper.__file__); sys.exit(1)", helper="")
    run = run_project(lab, "--", "main.py", check=False)

    assert lab.user.runpack("resume", run.folder, check=False).stdout == "ran\n"


def test_a_run_that_continues_another_has_its_own_commit(lab):
    first = run_project(lab.project(main=""), "--", "git", "status", "--short")
    lab.user.run("git", "commit", "--allow-empty", "-m", "second", cwd=lab.root)

    assert run_project(lab, "--from", first.folder, "--", "git", "log", "-1", "--format=%s").log == "second\n"
