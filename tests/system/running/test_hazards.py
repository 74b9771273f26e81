"""Misses, unfrozen code and shared results, from the job to `status` and to the next build."""

import os
import shutil
import signal
from pathlib import Path

from runpack.runs import events
from runpack.runs.folder import RunFolder
from tests.stack import wait_for
from tests.support.direct import await_record, job_of, recorded, run_project
from tests.support.jobs import Run, processes_of

MIME_TYPES = "/etc/mime.types"


def test_a_run_names_the_files_that_it_missed_and_only_those(lab):
    user, hidden = lab.user, Path(f"/tmp/runpack-test-{os.getpid()}.txt")
    data, words = user.write("data/pre.pt", "weights"), user.write(user.home / "nltk_data/words", "a b")
    user.write(user.home / ".toolrc", "x")
    lab.project(
        main=f"""
        import os
        paths = [{str(data)[::-1]!r}[::-1], {str(hidden)!r}, os.path.expanduser("~/nltk_data/words"), "added.yaml"]
        others = ["/nowhere/x", "absent.yaml", os.path.expanduser("~/.toolrc"), "made.txt"]
        print([os.path.exists(path) for path in paths + others].count(True), "found")
        open("made.txt", "w").close()
        """,
    ).build("--isolated", "--", "python", "main.py")
    for name in ("added.yaml", "made.txt"):
        user.write(lab.root / name, "x")
    hidden.write_text("x")
    try:
        run = lab.run()
    finally:
        hidden.unlink()

    assert "0 found" in run.log
    missed = {miss["path"] for miss in recorded(run)["missed"]}
    assert missed == set(map(str, (data, hidden, words, lab.root / "added.yaml")))
    for told in (run.result.stderr, user.runpack("status", run.folder).stdout):
        assert all(path in told for path in missed) and "--input" in told and "Build again" in told


def test_a_missed_program_fails_a_script_and_what_follows_it_until_the_next_build_takes_it(slurm_lab):
    lab = slurm_lab
    # The code does not spell the names, or the first build would take the programs.
    script = "echo trained on $($(printf f%s actor) 6)"
    main = f"import mimetypes\nprint('types', len(mimetypes.read_mime_types({MIME_TYPES[::-1]!r}[::-1]) or ''))"
    recipe = (
        "steps: [{name: a, command: python main.py}, {name: b, command: sh go.sh}, {name: c, command: echo went on}]"
    )
    lab.project(recipe, main=main, **{"go.sh": script})
    run = lab.build_and_submit("--sbatch=--hold")
    follower = lab.submit("--after", run.folder)
    lab.user.run("scontrol", "release", job_of(run))
    wait_for(lambda: " ended " in (run.folder / ".runpack/events").read_text(), 180, "the end, with no look by runpack")

    assert f"needed by earlier runs: {MIME_TYPES}, factor" in lab.build().stderr
    behind = await_record(follower)
    assert (await_record(run)["cause"], behind["state"], behind["cause"]) == ("missed", "cancelled", "dependency")
    assert "will never succeed" in lab.refusal("--after", run.folder)
    assert "could not start factor" in run.log and "trained" not in run.log and "went on" not in run.log
    assert "image.with" in lab.user.runpack("status", run.folder).stdout
    again = lab.run()
    assert "trained on 6: 2 3" in again.log and "types 0" not in again.log and recorded(again)["missed"] == []


def test_someone_elses_bundle_teaches_no_build_and_cannot_reach_the_users_register(lab):
    user, outside = lab.user, lab.user.write("lib/helper.py", "")
    main = "import os, sys\nsys.path.append(sys.argv[1])\nimport helper\nopen(sys.argv[1] + '/out', 'w').close()"
    main += "\nprint('sees', len(os.listdir('/runpack/claims/runs')), os.system('$(printf f%s actor) 6') != 0)"
    lab.project(main="import sys\nopen(sys.argv[1], 'w').close()")
    run_project(lab, "--", "python", "main.py", outside.with_name("mine"))
    user.write(lab.root / "main.py", main)
    lab.build("--", "python", "main.py", outside.parent)
    (user.home / ".local/state/runpack/built").unlink()

    run = lab.run()
    assert "sees 1 True" in run.log and recorded(run)["unfrozen"] == [str(outside)]
    assert "earlier runs" not in lab.build("--", "python", "main.py").stderr


def test_a_module_added_after_the_build_is_named_with_the_failure(lab):
    lab.project(main="import helper").build("--", "python", "main.py")
    helper = lab.user.write(lab.root / "helper.py", "")
    assert f"    {helper}\n  Build again" in lab.run(check=False).result.stderr


def test_a_script_that_goes_on_without_a_file_of_the_checkout_fails_the_run(lab):
    recipe = "steps: [{name: first, command: bash go.sh}, {name: second, command: echo went on}]"
    lab.project(recipe, **{"go.sh": "./added.sh\ntrue"}).build()
    lab.user.write(lab.root / "added.sh", "#!/bin/sh\n", 0o755)
    run = lab.run(check=False)
    assert (run.result.returncode, recorded(run)["cause"]) == (127, "missed") and "went on" not in run.log


def test_unfrozen_code_is_named_stops_a_job_once_it_is_edited_and_is_frozen_by_the_next_build(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    names = ("lib/flat.py", "lib/package/__init__.py", "home/tools/x.sh", "project/models/net.py")
    lab.project(
        main=f"""
        import os, subprocess, sys
        sys.path.append({str(user.dir / "lib")[::-1]!r}[::-1])
        import flat, package, models.net
        subprocess.run("bash ~/tools/x.sh; . ~/login.sh", shell=True)
        """,
        **{"models/net.py": ""},
    )

    def write_all(word):
        for name in names:
            user.write(user.dir / name, f"echo {word}" if name.endswith(".sh") else f"print('{word}')")

    write_all("old")
    login = user.write(user.home / "login.sh", "export DB_PASSWORD=" + "correct-horse-" + "battery9\n")
    build = ("--mount", "m=models", "--", "python", "main.py")
    first = lab.build_and_run(*build)
    assert recorded(first)["unfrozen"] == sorted([*(str(user.dir / name) for name in names), str(login)])
    assert str(user.dir / names[0]) in user.runpack("status", first.folder).stdout
    assert (first.folder / f".runpack/unfrozen{user.dir / names[0]}").read_text() == "print('old')"

    held = lab.submit("--sbatch=--hold")
    write_all("fresh")
    user.run("scontrol", "release", job_of(held))
    assert await_record(held)["cause"] == "unfrozen_code" and "fresh" not in held.log

    assert f"{login}, which may hold a credential" in lab.build(*build).stderr
    write_all("edited")
    shutil.rmtree(user.dir / "lib/package")
    last = lab.run()
    assert last.log.split().count("fresh") == len(names) and recorded(last)["unfrozen"] == [str(login)]


def test_the_next_build_freezes_another_venv_and_a_whole_prefix_whose_programs_a_run_started(lab):
    user, venv, prefix = lab.user, lab.user.dir / "scoring", lab.user.dir / "tool"
    user.write(prefix / "share/table", "its table\n")
    user.write(prefix / "lib/libnothing.a", "")
    tool = user.write(prefix / "bin/tool", f"#!/bin/sh\ncat {prefix}/share/table", 0o755)
    user.run("python", "-m", "venv", "--without-pip", venv)
    module = user.write(next(venv.glob("lib/*/site-packages")) / "scorer.py", "print('old score')")
    user.write(venv / "bin/score", f"#!{venv}/bin/python\nimport scorer", 0o755)
    programs = f"{venv}/bin/score; {tool}"
    lab.project(main=f"import os\nos.system({programs[::-1]!r}[::-1])")
    first = run_project(lab, "--", "python", "main.py")
    assert recorded(first)["unfrozen"] == [str(venv / "bin/score"), str(module), str(tool)]

    lab.build("--", "python", "main.py")
    shutil.rmtree(venv)
    shutil.rmtree(prefix)
    run = lab.run()
    assert "old score\nits table" in run.log and "warning" not in run.result.stderr


SAVES = """
import sys
for path in sys.argv[2:]:
    with open(path, "w") as file:
        file.write(sys.argv[1])
"""


def test_points_of_a_sweep_and_a_child_stop_before_they_replace_a_result(slurm_lab):
    lab, user, place = slurm_lab, slurm_lab.user, "models/best.pt"
    recipe = "sweep: {lr: [1, 2]}\ncommand: python main.py ${{ lr }}"
    lab.project(recipe, main=SAVES.replace("sys.argv[2:]", repr([place])), **{".gitignore": "models/\n"})
    result = user.write(lab.root / place, "earlier")
    sweep = lab.build_and_run(check=False)

    points = sweep.status()["runs"]
    [winner] = [point for point in points if point["state"] == "completed"]
    assert sorted(point["cause"] or "" for point in points) == ["", "shared_result"]
    assert "--output NAME=FOLDER" in sweep.result.stderr and str(result) in sweep.result.stderr
    child = lab.run("--from", winner["folder"], "--set", "lr=4", check=False)
    assert "which this run continues" in child.result.stderr
    assert result.read_text() == str(winner["point"]["lr"])

    lab.run("--set", "lr=5")
    assert result.read_text() == "5"


def test_a_live_run_keeps_its_file_until_it_is_killed_and_rm_and_gc_drop_the_claims(lab):
    lab.user.use_own_store()
    user, result = lab.user, lab.user.home / "model.bin"
    main = "import os, sys, time\nopen(os.path.expanduser('~/model.bin'), 'w').write(sys.argv[1])\n"
    main += "print('saved by', os.getpid(), end='.\\n')\n"
    lab.project(main=main + "time.sleep(600 * (sys.argv[1] == 'first'))").build("--", "python", "main.py")
    first = Run(user, lab.next_folder())
    process = user.start("runpack", "run", lab.bundle, "--run-dir", first.folder, "--", "first")
    first.await_log(".\n")
    second = lab.run("--", "second", check=False)
    assert (recorded(second)["cause"], result.read_text()) == ("shared_result", "first")

    job_script = events.read(RunFolder(first.folder)).owner.pid
    for pid in (job_script, int(first.log.split()[-1].rstrip("."))):
        os.kill(pid, signal.SIGKILL)
    process.wait()
    third = lab.run("--", "third")
    assert result.read_text() == "third"

    wait_for(lambda: not processes_of(first.folder), 60, "the killed run's agent to write its last report")
    user.runpack("rm", "--yes", first.folder, second.folder)
    shutil.rmtree(third.folder)
    register = Path(user.env["RUNPACK_HOME"], "writers/own")
    assert len(list(register.glob("open/runs/*"))) == 1
    user.runpack("gc")
    assert [*register.glob("open/*/*"), *register.glob("ended/*")] == []


def test_runs_that_rewrite_one_frozen_loose_file_each_keep_their_own(lab):
    scores = lab.user.write("res/scores.json", "{}")
    lab.project(f"sweep: {{lr: [1, 2]}}\ncommand: python main.py ${{{{ lr }}}} {scores}", main=SAVES)
    sweep = run_project(lab)
    own = sweep.folder / "points/1/work/.files/0"
    assert (scores.read_text(), own.read_text()) == ("1", "2") and str(own) in sweep.result.stdout
