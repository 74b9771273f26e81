"""A run's work/: the times of frozen files, what --from takes over, links, and edits between attempts."""

import os

from tests.support.direct import await_record, job_of, run_project, submit_project
from tests.support.jobs import Run, header

LONG = "deep/" + "é \\n" * 40 + ".txt"
TIMES = {"data.txt": 1_600_000_000_123_456_789, LONG: 1_500_000_000_000_000_001, "../outer.yaml": 86_400_000_000_005}
SHOW_TIMES = f"""
import os, time
print("times", *(os.stat(name).st_mtime_ns for name in {list(TIMES)!r}))
fresh = [os.stat("deep").st_mtime, os.lstat("link").st_mtime, *(os.stat(name).st_atime for name in {list(TIMES)!r})]
print("fresh", time.time() - min(fresh) < 3600)
"""
COUNTS = """
import json, os, sys
state = json.load(open("state.json"))
print("{} at step", state["step"])
json.dump({{"step": state["step"] + 1}}, open("state.json", "w"))
if os.path.exists("todo.txt"):
    os.rename("todo.txt", "done.txt")
    print("took the task")
sys.exit(int(os.environ.get("CODE", 0)))
"""
LINKS = """
import os, sys
here = os.getcwd()
for link, target in [("/runpack/output/last", "/runpack/output/a"), ("exp/last", here + "/exp/b"),
                     ("last", here + "/c"), ("to-output", "/runpack/output/a"),
                     ("/runpack/output/to-work", here + "/c")]:
    if os.path.lexists(link):
        print("found", open(link).read(), os.readlink(link) == target)
    else:
        open(target, "w").write(target[-1])
        os.symlink(target, link)
"""


def counting(lab):
    files = {"state.json": '{"step": 0}', "todo.txt": "", "gone.py": ""}
    return lab.project("command: main.py", main=COUNTS.format("old"), **files)


def edited(lab, **files):
    for name, text in files.items():
        lab.user.write(lab.root / name, text)
    return lab


def test_frozen_files_have_their_times_in_a_run_a_sweep_a_shell_and_by_the_readme(lab):
    user = lab.user
    lab.project("command: main.py ../outer.yaml\nparams: {a: 1}", main=SHOW_TIMES, **{"data.txt": "", LONG: ""})
    user.write("outer.yaml", "a: 1")
    user.write(lab.root / "sweep.yaml", "command: main.py ../outer.yaml\nsweep: {a: [1, 2]}")
    user.run("ln", "-s", "data.txt", "link", cwd=lab.root)
    for name, moment in TIMES.items():
        os.utime(lab.root / name, ns=(0, moment))
    expected = f"times {' '.join(map(str, TIMES.values()))}\nfresh True\n"
    user.runpack("build", "-o", lab.bundle, cwd=lab.root)

    run = lab.run()

    assert run.log == expected
    assert not (run.folder / ".runpack/code").exists()
    assert user.runpack("shell", lab.bundle, "--", "python", "main.py").stdout == expected
    by_hand = "mkdir unpacked && tar -xf bundle.tar -C unpacked && cd unpacked && bash README.txt"
    assert user.run("bash", "-c", by_hand).stdout == expected
    assert run_project(lab, "sweep.yaml").result.stdout == expected * 2


def test_make_and_hand_written_checks_remake_a_shared_cache_only_after_an_edit(lab):
    check = """
    import os, shutil, sys
    cache = sys.argv[1] + "/by-hand"
    if not os.path.exists(cache) or os.path.getmtime("train.txt") > os.path.getmtime(cache):
        shutil.copyfile("train.txt", cache)
        print("remade")
    # As Hugging Face's datasets does it: a file is known by its path and its time.
    keyed = f"{sys.argv[1]}/{os.path.abspath('train.txt').replace('/', '-')}-{os.path.getmtime('train.txt')}"
    if not os.path.exists(keyed):
        shutil.copyfile("train.txt", keyed)
        print("keyed")
    print(open(cache).read(), open(keyed).read())
    """
    lab.project("command: main.py ${{ cache }}\nmounts: {cache: ../cache}", main=check, **{"train.txt": "old"})
    lab.user.write("Makefile", "cache/by-make: $(WORK)/train.txt\n\t@cp $< $@ && echo remade\n")

    def outputs():
        run = run_project(lab)
        made = lab.user.run("make", "--quiet", f"WORK={run.folder}/work/project").stdout
        return run.log.split(), made.split()

    assert outputs() == (["remade", "keyed", "old", "old"], ["remade"])
    assert outputs() == (["old", "old"], [])
    lab.user.write(lab.root / "train.txt", "new")
    assert outputs() == (["remade", "keyed", "new", "new"], ["remade"])


def test_from_with_after_continues_or_stops_at_a_conflict_once_the_parent_has_ended(slurm_lab):
    lab = counting(slurm_lab)
    first = submit_project(lab, "--sbatch=--hold")
    behind = ("--from", first.folder, "--after", first.folder)
    second = submit_project(edited(lab, **{"main.py": COUNTS.format("new")}), *behind)
    third = submit_project(edited(lab, **{"state.json": '{"step": 50}'}), *behind)

    lab.user.run("scontrol", "release", job_of(first))

    assert (await_record(second)["state"], second.log) == ("completed", "new at step 1\n")
    assert await_record(third)["cause"] == "conflict" and "state.json" in third.log


def test_absolute_links_resolve_on_the_host_and_in_the_runs_that_come_after(lab):
    user = lab.user
    lab.project("command: main.py\noutputs: {exp: exp}", main=LINKS)
    user.write(lab.root / "c", "the checkout's")
    first = lab.build_and_run()
    user.run("mv", first.folder, "moved")
    moved = Run(user, user.dir / "moved")
    names = ["output/last", "output/exp/last", "work/project/last", "work/project/to-output", "output/to-work"]
    found = [f"found {text} True" for text in "abcac"]

    assert [(moved.folder / name).read_text() for name in names] == list("abcac")
    second = lab.run("--from", moved.folder)
    assert second.log.splitlines() == found
    assert all((second.folder / name).resolve().is_relative_to(second.folder) for name in names)
    assert user.runpack("resume", moved.folder, "--force").stdout.splitlines() == found

    user.write(lab.root / "read.yaml", "command: cat ${{ given }}/last ${{ given }}/to-work\ninputs: {given: ../in}")
    user.write("in/empty", "")
    assert run_project(lab, "read.yaml", "--path", f"given={moved.folder}").log == "ac"
    reader = ("cat", "/runpack/output/last", "/runpack/output/to-work")
    assert run_project(lab, "--path", f"output={moved.folder}", "--", *reader).log == "ac"


def test_a_purge_or_an_edit_while_the_next_attempt_is_queued_is_noticed(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    lab.project(main=COUNTS.format("old"), **{"state.json": '{"step": 0}', "a.yaml": "a: 1"})
    run = run_project(lab, "--env", "CODE=1", "--", "main.py", check=False)
    work = run.folder / "work/project"

    assert "does not exist" in user.runpack("resume", run.folder, "--sbatch=-pnope", check=False).stderr
    assert run.status()["state"] == "failed"

    def resumed_after(change):
        user.runpack("resume", run.folder, "--sbatch=--hold", "--time", "7")
        change()
        user.run("scontrol", "release", job_of(run))
        return await_record(run)

    assert resumed_after((work / "a.yaml").unlink)["cause"] == "purged"
    ended = resumed_after(lambda: user.write(work / "a.yaml", "a: 2"))
    assert ended["code_changes"]["first"] == {"work/project/a.yaml": "changed"}
    assert "--time=7" in header((run.folder / "job.sh").read_text())


def test_runs_that_append_to_one_frozen_file_keep_each_others_lines(lab):
    table = lab.user.write("results.json", "old\n")
    lab.project(main="import os, sys; open(sys.argv[1], os.environ['MODE']).write(os.environ['LINE'] + '\\n')")
    lab.build_and_run("--env", "MODE=a", "--env", "LINE=a", "--", "main.py", table)
    lab.run("--env", "LINE=b")
    assert table.read_text() == "old\na\nb\n"

    run = lab.run("--env", "MODE=w", "--env", "LINE=new")

    (kept,) = run.folder.glob(f".runpack/**/replaced{table}")
    assert (table.read_text(), kept.read_text()) == ("new\n", "old\na\nb\n")
    assert str(kept) in run.log + run.result.stdout + run.result.stderr


def purge(user):
    """By modification time alone, in all that runpack has written. Returns the names that it took."""
    places = [user.env["RUNPACK_HOME"], *user.dir.glob("run-*"), user.dir / "bundle.tar"]
    find = ("find", *places, "-ignore_readdir_race")  # a live run's temporary files come and go
    return user.run(*find, "-mtime", "+30", "-delete", "-printf", "%f ").stdout.split()


def test_a_purge_by_modification_time_never_lets_a_run_complete_without_a_file(lab):
    program = """
    import glob, os, time
    if os.path.exists("used-up.txt"):
        os.remove("used-up.txt")
    print("is running")
    while not os.path.exists("/runpack/output/go"):
        time.sleep(0.05)
    print("shards", *sorted(glob.glob("*.shard")), *(open(name).read() for name in glob.glob("checkpoints/*")))
    """
    user, files = lab.user, {"old.shard": "", "new.shard": "", "used-up.txt": "", ".gitignore": "checkpoints"}
    user.use_own_store()
    user.env["RUNPACK_SITE"] = str(lab.site("node_cache_gb: 0"))  # as by default on a scratch disk
    lab.project(main=program, **files)
    lent = user.write(lab.root / "checkpoints/a.pt", "lent")
    last = lent.with_name("last.pt")
    user.run("ln", "-s", "a.pt", last)
    user.run("touch", "-h", "-d", "2001-01-01", "old.shard", "used-up.txt", "main.py", lent, last, cwd=lab.root)
    lab.build("--", "main.py")
    assert purge(user) == []
    run = Run(user, lab.next_folder())
    running = user.start("runpack", "run", lab.bundle, "--run-dir", run.folder)
    run.await_log("is running")

    assert "old.shard" in purge(user)
    user.write(run.folder / "output/go", "")

    assert running.wait() and run.status()["cause"] == "purged"
    assert user.runpack("resume", run.folder).stdout.endswith("shards new.shard old.shard lent lent\n")

    finished = run.status()
    assert sorted(purge(user)) == ["last.pt", "main.py", "old.shard"]
    assert run.status() == finished and finished["state"] == "completed"
    user.runpack("checkout", run.folder, "again")
    assert {*files, "main.py"} <= {path.name for path in (user.dir / "again").rglob("*")}
    assert user.runpack("resume", run.folder, "--force").stdout.endswith("shards new.shard old.shard lent lent\n")
