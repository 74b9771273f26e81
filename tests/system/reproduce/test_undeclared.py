"""What a run read and wrote where nobody declared it: the record, the verdict, and the reproduction's view."""

import json
import shutil
from pathlib import Path

import pytest

from runpack.agent.watcher.folding import fold
from runpack.agent.watcher.watch import budget_for
from runpack.runs import notes
from runpack.runs.folder import RunFolder
from tests.stack import wait_for
from tests.support.experiments import drift, snapshot

# Everything that it finds goes into a result, so a reproduction that sees anything else comes out different.
EVERYDAY = """\
import contextlib, os, pathlib, random, shutil, sqlite3, tempfile
home = pathlib.Path.home()
scratch = home.parent / "scratch"
x = random.random() if os.environ.get("UNSEEDED") else 0.5
found = [sorted(os.listdir(scratch / "data")), (scratch / "latest/a.txt").read_text()]
found += [(scratch / name).resolve().name for name in ("latest", "shortcut")]
found += [(home / "labels.csv").read_text(), (home / ".toolrc").read_text(), len((home / "big.bin").read_bytes())]
found += [(scratch / name).exists() for name in ("pre.pt", "data/later.txt", "marker", "res/scores.json")]
found += [open("checkpoints/last.ckpt").read(), os.path.exists("checkpoints/best.ckpt")]
found += sqlite3.connect(scratch / "study/b.db").execute("select * from t").fetchall()
found += [os.readlink(scratch / "links/best"), shutil.disk_usage(scratch / "disk").total > 0]
found += [max((scratch / "logs").glob("exp_*"), key=os.path.getmtime).name]
for take in (lambda: os.mkdir(scratch / "taken/folder"), lambda: open(scratch / "taken/file", "x")):
    with contextlib.suppress(FileExistsError):
        found.append(take())
start = os.getcwd()
os.chdir(scratch / "entered"), os.chdir(start)
with tempfile.TemporaryDirectory(dir=scratch / "staging"):
    pass

cache = home / ".cache/tool/index"
found.append(cache.exists())
cache.parent.mkdir(parents=True, exist_ok=True)
cache.write_text(str(random.random()))

version = scratch / "logs" / f"version_{len(os.listdir(scratch / 'logs')) - 3}"
os.mkdir(f"{version}.tmp")
open(f"{version}.tmp/found.bin", "w").write(repr(found))
shutil.rmtree(version, ignore_errors=True)
os.rename(f"{version}.tmp", version)
(scratch / "logs/old.ckpt").unlink(missing_ok=True)
(home / "results").mkdir(exist_ok=True)
(home / "results/model.bin").write_text(repr(x))
(scratch / "res/scores.json").write_text(repr(x))
open(scratch / "all.bin", "a").write("one more")
open("args.json", "w").write("{}")
"""
RESULTS = [
    "files{scratch}/all.bin",
    "files{scratch}/logs/old.ckpt",
    "files{scratch}/logs/version_1/found.bin",
    "files{scratch}/res/scores.json",
    "home/results/model.bin",
    "work/project/args.json",
]


def lay_out(lab):
    write, scratch = lab.user.write, lab.dir / "scratch"
    for name in ("data/a.txt", "data/b.txt", "marker", "res/scores.json", "all.bin", "logs/old.ckpt", "staging/x"):
        write(scratch / name, name)
    lab.user.run("ln", "-s", "data", scratch / "latest")
    lab.user.run("ln", "-s", "staging/x", scratch / "shortcut")
    lab.user.run("mkdir", "-p", "study", "links", "disk", "entered", "taken/folder", cwd=scratch)
    lab.user.run(
        "sh", "-c", "touch taken/file; ln -s ../staging links/best; mkdir logs/exp_a logs/exp_b logs/exp_c", cwd=scratch
    )
    lab.user.run("touch", "-d", "2020-01-01", "logs/exp_b", "logs/exp_c", cwd=scratch)
    make = "import sqlite3; sqlite3.connect('scratch/study/b.db').executescript('create table t as select 7')"
    lab.user.run("python", "-c", make)
    for name, content in (("labels.csv", "cat"), (".toolrc", "fast"), ("big.bin", "b" * 100_000)):
        write(lab.user.home / name, content)
    lab.build({"job.py": EVERYDAY, ".gitignore": "checkpoints/\n"}, "--thin", "--", "python", "job.py")
    write(lab.project / "checkpoints/last.ckpt", "step 3")
    return scratch


def host_files(lab):
    return {
        path: state
        for folder in (lab.dir / "scratch", lab.user.home)
        for path, state in snapshot(folder).items()
        if not {".local", ".apptainer", "runpack"} & set(path.relative_to(folder).parts)
    }


def assert_files_are_listed(lab, scratch, original):
    listed = lab.ask("files", cwd=lab.project)
    read, wrote = ({found["path"]: found["how"] for found in listed[key]} for key in ("read", "wrote"))
    assert (
        read.items()
        >= {
            f"{scratch}/data": "listed",
            f"{scratch}/data/a.txt": "read",
            f"{scratch}/marker": "found",
            f"{lab.user.home}/labels.csv": "read",
            f"{lab.project}/checkpoints/last.ckpt": "read",
        }.items()
    )
    assert wrote == {
        f"{scratch}/all.bin": "appended",
        f"{scratch}/logs/old.ckpt": "removed",
        f"{scratch}/logs/version_1/found.bin": "wrote",
        f"{scratch}/res/scores.json": "wrote",
        f"{lab.user.home}/results/model.bin": "wrote",
        f"{lab.user.home}/.cache/tool/index": "wrote",
        f"{original['folder']}/work/project/args.json": "wrote",
    }


@pytest.mark.parametrize("runtime", ["apptainer", "old_singularity", "docker_engine"])
def test_a_reproduction_finds_the_host_as_the_original_did_and_changes_none_of_it(lab, runtime, request):
    scratch = lay_out(lab)
    if runtime == "docker_engine":
        lab.user.env["DOCKER_HOST"] = request.getfixturevalue(runtime).address
    if runtime == "old_singularity":
        lab.user.env["PATH"] = f"{request.getfixturevalue(runtime)}:{lab.user.env['PATH']}"
    original = lab.run(*(["--runtime", "docker"] if runtime == "docker_engine" else []))
    results = {name.format(scratch=scratch): "same" for name in RESULTS}
    assert sorted(original["outputs"]) == sorted(results)
    assert_files_are_listed(lab, scratch, original)

    # Life goes on: other runs leave their files, a link moves, and the checkout is deleted but for its results.
    for name in ("logs/version_2/found.bin", "pre.pt", "other/a.txt", "../project/checkpoints/best.ckpt"):
        lab.user.write(scratch / name, "later")
    lab.user.run("ln", "-sfn", "other", scratch / "latest")
    lab.user.run("rm", "-rf", scratch / "marker", lab.project / ".git", lab.project / "job.py")
    before = host_files(lab)

    result = lab.ask("reproduce", original["id"])

    assert (result["verdict"], result["files"], result["drift"], result["notes"]) == ("identical", results, [], [])
    if runtime == "apptainer":  # these get their mounts as the reproduction did, under any runtime
        again = lab.ask("reproduce", result["id"])
        assert (again["verdict"], again["files"], again["drift"]) == ("identical", results, [])
        lab.user.runpack("resume", again["id"], "--force")
    assert host_files(lab) == before


def test_results_and_inputs_that_nobody_declared_count_in_the_verdict(lab):
    scratch = lay_out(lab)
    original = lab.run("--env", "UNSEEDED=1")
    lab.user.write(lab.user.home / "labels.csv", "dog")
    lab.user.write(scratch / "data/c.txt", "new")
    lab.user.run("touch", lab.user.home / "big.bin")

    done = lab.user.runpack("reproduce", original["id"], "--json", check=False)

    result = json.loads(done.stdout)
    changed = {name for name, how in result["files"].items() if how != "same"}
    by_chance = {"home/results/model.bin", f"files{scratch}/res/scores.json"}
    assert changed == by_chance | {f"files{scratch}/logs/version_1/found.bin"}
    assert (done.returncode, result["verdict"], list(drift(result))) == (1, "different", ["data"])
    assert drift(result)["data"].splitlines() == [
        '"undeclared data" differs in 2 files',
        f"changed: {lab.user.home}/labels.csv",
        f"added: {scratch}/data/c.txt",
    ]
    assert done.stderr.index("labels.csv") < done.stderr.index("folder: ")

    shutil.move(scratch / "data", scratch / "moved")
    assert f"--path {scratch}/data/a.txt=NEW_PATH" in lab.refusal("reproduce", original["id"])


def test_a_file_that_the_original_read_and_then_rewrote_can_be_named_again(lab):
    state = lab.user.write("scratch/state.bin", "1")
    job = "import pathlib, sys; f = pathlib.Path(sys.argv[1], 'state.bin'); f.write_text(f.read_text() * 2)"
    original = lab.run_project({"job.py": job}, "--", "python", "job.py", state.parent)
    earlier = lab.user.write("backup/state.bin", "1")

    result = lab.ask("reproduce", original["id"], code=1)

    assert result["verdict"] == "inconclusive" and f"--path {state}=PATH" in "".join(result["notes"])
    for move in (f"{state}={earlier}", f"scratch={earlier.parent}"):
        assert lab.ask("reproduce", original["id"], "--path", move)["files"] == {"paths/scratch/state.bin": "same"}
    assert (state.read_text(), earlier.read_text()) == ("11", "1")


def test_a_run_that_only_imports_a_project_is_not_that_projects_run(lab):
    imported, other = lab.user.project({"train.py": ""}), lab.user.project({"main.py": "import train"}, name="other")
    run = lab.ask("run", "--", "python", "main.py", cwd=other, env={"PYTHONPATH": imported})

    assert lab.ask("files", cwd=other)["id"] == run["id"]
    assert "there are no runs of" in lab.refusal("files", cwd=imported)


def test_an_input_that_changes_after_it_was_read_is_never_taken_for_the_runs(slurm_lab):
    lab = slurm_lab
    labels, go = lab.user.write("scratch/labels.csv", "cat"), lab.dir / "go"
    job = f"""if True:
        import os, time
        open("result.bin", "w").write(open({str(labels.parent)!r} + "/labels" + ".csv").read())
        print("has read them", flush=True)
        while not os.path.exists({str(go)!r}): time.sleep(0.1)
    """
    lab.build({"job.py": job}, "--thin", "--", "python", "job.py")
    run = lab.ask("run", lab.bundle)
    folder = RunFolder(Path(run["folder"]))
    wait_for(lambda: notes.count(folder) and "has read them" in folder.log.read_text(), 300, "the job's first notes")
    wait_for(lambda: str(labels) in lab.user.runpack("files", run["id"]).stdout, 90, "the notes of a running job")
    lab.user.write(labels, "dog")
    lab.user.write(go, "")
    lab.user.runpack("logs", "-f", run["id"])

    assert [found["digest"] for found in lab.ask("files", run["id"])["read"] if found["path"] == str(labels)] == [""]
    assert f"changed: {labels}" in lab.user.runpack("status", run["id"]).stdout
    result = lab.ask("reproduce", run["id"], code=1)
    assert result["verdict"] == "different" and str(labels) in drift(result)["data"]


CROWDS = """\
import os, sys
data, out = sys.argv[1], os.path.dirname(sys.argv[1]) + "/out"
total = sum(int(open(f"{data}/{number}").read()) for number in range(300))
if not os.path.exists(out + "/0"):
    for number in range(300):
        open(f"{out}/{number}", "w").write(str(total))
    open(data + "/index", "w").write(str(total))
"""


def fold_as_for_a_large_job(folder):
    """One task may report 20,000 paths, and that many files would make this test slow."""
    (report,), (file,) = notes.read(folder), folder.reports(1).glob("*.files")
    file.write_text(json.dumps(report._replace(notes=fold(report.notes, budget_for(tasks=4096)))))
    record = json.loads(folder.record.read_text())
    folder.record.write_text(json.dumps(record | {"results_due": folder.events.stat().st_mtime}))


def test_crowds_of_files_are_folded_and_nothing_unread_is_hashed(lab):
    data, out = lab.user.write("scratch/data/0", "1").parent, lab.user.write("scratch/out/keep", "").parent
    for number in range(1, 300):
        (data / str(number)).write_text("1")
    with (data / "unread.bin").open("w") as unread:
        unread.truncate(400_000_000)
    built = lab.build({"job.py": CROWDS}, "-v", "--thin", "--", "python", "job.py", data)
    done = lab.user.runpack("run", lab.bundle, "--wait", "--json")
    original = json.loads(done.stdout)
    assert "Fingerprinting" not in built.stderr + done.stderr and "warning" not in built.stderr + done.stderr
    assert f"{data}/ (300 files, 300 B)" in lab.user.runpack("files", original["id"]).stdout
    fold_as_for_a_large_job(RunFolder(Path(original["folder"])))
    shown = lab.user.runpack("files", original["id"]).stdout
    assert f"{data}/ (about " in shown and f"{out}/ (about " in shown and len(shown.splitlines()) < 6
    (data / "299").write_text("01")
    before = snapshot(out)

    result = lab.ask("reproduce", original["id"])

    assert list(result["files"].values()) == ["same"] * 301 and snapshot(out) == before
    assert drift(result)["data"].splitlines()[1:] == [
        f"perhaps changed (it was not read in full, and its times differ): {data}/299"
    ]


def test_a_sites_binds_and_a_file_system_inside_the_data_are_not_changed(lab):
    shared = lab.user.write("site/tools/table", "t" * 100_000).parent.parent
    inner = lab.user.write("scratch/data/a.txt", "a").parent / "inner"
    lab.user.run("mkdir", inner)
    job = f"""if True:
        import os
        text = open({str(inner.parent)!r} + "/a.txt").read() + open("/shared/tools/table").read()
        open("/shared/result.bin", "w").write(text)
        if stray := os.environ.get("STRAY"):
            open(stray.replace("|", "/"), "a")
    """
    lab.build({"job.py": job}, "--thin", "--", "python", "job.py")
    site = lab.user.write("site.yaml", f"binds: ['{shared}:/shared']")
    with lab.user.mounted(inner, "-t", "tmpfs", "-o", "mode=777", "tmpfs"):
        original = lab.run("--site", site)
        before = snapshot(shared)
        assert lab.ask("reproduce", original["id"])["files"] == {"files/shared/result.bin": "same"}
        for stray in ("|shared|tools|table", f"{inner}/new".replace("/", "|")):  # so that no flag names a path
            failed = lab.ask("reproduce", original["id"], "--env", f"STRAY={stray}", code=1)
            assert "Read-only file system" in Path(failed["folder"], "logs/job.log").read_text()
    assert snapshot(shared) == before


@pytest.mark.parametrize(("view", "folders"), [((), ["srv"]), (("--isolated",), ["srv", "mnt"])])
def test_a_folder_that_the_runtime_mounts_unasked_is_not_changed(lab, apptainer, view, folders):
    """Its settings mount /srv, and the site's setup mounts /mnt."""
    user = lab.user
    user.run("mkdir", "srv", "mnt")
    job = "echo loss=1; " + "; ".join(f"printf x >>/{name}/result || failed=1" for name in folders) + "; exit $failed"
    lab.build({"job.sh": job}, "--thin", "--", "bash", "job.sh")
    site = user.write("site.yaml", "setup: [export APPTAINER_BIND=/mnt]" if view else "name: plain")
    settings = (apptainer.prefix / "etc/apptainer/apptainer.conf").read_text()
    user.env["APPTAINER_CONFIG_FILE"] = user.write("apptainer.conf", f"{settings}\nbind path = /srv\n")

    with user.mounted("/srv", "--bind", user.dir / "srv"), user.mounted("/mnt", "--bind", user.dir / "mnt"):
        result = lab.ask("reproduce", lab.run("--site", site, *view)["id"], code=1 if view else 0)

    log = Path(result["folder"], "logs/job.log").read_text()
    for name in folders:
        assert (user.dir / name / "result").read_text() == "x"
        assert not view or f"/{name}/result: Read-only file system" in log


def test_a_run_that_started_a_program_which_cannot_be_watched_is_never_identical(lab):
    lab.project = lab.user.project({"job.sh": "./static --version >version.bin"})
    lab.user.run("cp", "/sbin/ldconfig", lab.project / "static")
    original = lab.ask("run", "--", "bash", "job.sh", cwd=lab.project)

    result = lab.ask("reproduce", original["id"], code=1)

    assert result["verdict"] == "inconclusive" and "--ignore static" in result["notes"][0]
    assert f"unwatched  {lab.project}/static" in lab.user.runpack("files", original["id"]).stdout


def test_a_closed_file_and_a_linked_dot_file_leave_no_hash_and_sourced_code_no_open_copy(lab):
    texts = {"pw": "swordfish", "dotfiles/toolrc": "pin 1234", "labels": "cat"}
    for name, text in texts.items():
        lab.user.write(f"home/{name}", text, 0o600 if name == "pw" else 0o644)
    lab.user.run("ln", "-s", "dotfiles/toolrc", "home/.toolrc")
    lab.user.write("home/tool.sh", "echo used", 0o755)
    job = "cd; ln labels second; cat pw .toolrc labels >/dev/null; chmod +x tool.sh; ./tool.sh"
    run = lab.run_project({"job.sh": job}, "--", "bash", "job.sh")
    lab.user.runpack("export", run["id"], "-o", "run.tar")

    digests = {Path(found["path"]).name: found["digest"] for found in lab.ask("files", "run.tar")["read"]}
    assert (digests["pw"], digests["toolrc"], bool(digests["tool.sh"])) == ("", "", True)
    assert RunFolder(Path(run["folder"])).unfrozen.stat().st_mode & 0o077 == 0
    assert "labels" not in lab.user.runpack("status", run["id"]).stdout


def test_a_run_that_sets_old_results_aside_and_asks_ldconfig_as_ctypes_does_is_identical(lab):
    for name in ("exp/model.bin", "read/last.pt", "unread/last.pt"):
        lab.user.write(f"home/{name}", name)
    job = """/sbin/ldconfig --version >/dev/null; cd; mv exp exp.old; mkdir exp; cat read/last.pt >exp/model.bin
    for folder in read unread; do mv $folder/last.pt $folder/previous.pt; echo new >$folder/last.pt; done"""
    original = lab.run_project({"job.sh": job}, "--", "bash", "-e", "job.sh")

    result = lab.ask("reproduce", original["id"])

    rotated = [f"{folder}/{name}.pt" for folder in ("read", "unread") for name in ("last", "previous")]
    assert result["verdict"] == "identical"
    assert result["files"] == {f"home/{name}": "same" for name in ("exp/model.bin", *rotated)}
