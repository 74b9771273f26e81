"""A run sees home and the data file systems as a plain job does, with the frozen code and environment on top."""

import os
import signal

import pytest

from runpack.runs import events
from runpack.runs.folder import RunFolder
from tests.stack import wait_for
from tests.support.direct import recorded, run_project
from tests.support.jobs import Lab, Run, processes_of

LOOK = """
import os, pwd, helper, package
def read(path):
    try:
        return open(os.path.expanduser(path)).read()
    except OSError:
        return "unseen"
print("seen:", helper.VERSION, package.VERSION, read("~/.settings"), read(os.environ["ROWS"][1:]))
if os.path.exists(os.path.expanduser("~/.settings")):
    os.makedirs(os.path.expanduser("~/results"), exist_ok=True)
    open(os.path.expanduser("~/results/model"), "a").write("weights")
"""
WAIT = """
import os, sys, time
print("started", flush=True)
while not os.path.exists(os.path.expanduser("~/go-") + sys.argv[1]):
    time.sleep(0.05)
print("seen:", open(os.path.abspath(__file__)).read(10).split()[0])
"""
LINGER = "while sys.argv[1] == 'killed' and not os.path.exists(os.path.expanduser('~/end')): time.sleep(0.05)"


@pytest.fixture
def scratch(user):
    """A data file system at the top of the user's host."""
    user.run("mkdir", "disk")
    with user.mounted("/srv", "--bind", user.dir / "disk"):
        yield "/srv"


def lab_at_home(user, **files):
    """With its checkout in home, and its venv in a folder beside that."""
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", "home/envs/venv")
    user.write(next(user.home.glob("envs/venv/lib/*/site-packages")) / "package.py", "VERSION = 'frozen'")
    lab = Lab(user, user.home / "envs/venv")
    lab.root = user.project({"helper.py": "VERSION = 'frozen'"} | files, name="home/code/project")
    return lab


def checkout_at_home(lab, **files):
    """With the venv that tests share, which is packed already."""
    lab.root = lab.user.project({"helper.py": "VERSION = 'frozen'"} | files, name="home/code/project")


def tree(folder):
    found = (str(path.relative_to(folder)) for path in folder.rglob("*"))
    return sorted(path for path in found if not path.startswith((".local", ".apptainer", ".singularity", ".cache")))


@pytest.mark.parametrize("runtime", ["apptainer", "old_singularity", "docker_engine"])
def test_data_is_live_and_code_frozen_whatever_became_of_the_checkout_and_the_venv(user, runtime, request):
    flags = ["--runtime", "docker"] if runtime == "docker_engine" else []
    if runtime == "docker_engine":
        user.env["DOCKER_HOST"] = request.getfixturevalue(runtime).address
    lab = lab_at_home(user, **{"main.py": LOOK})
    rows = user.write("data/rows", "old")
    lab.build("--env", f"ROWS=x{rows}", "--output", "exp=~/exp/one", "--output", "ckpt=ckpt", "--", "python", "main.py")
    if runtime == "old_singularity":
        user.env["PATH"] = f"{request.getfixturevalue(runtime)}:{user.env['PATH']}"
    user.write("home/.settings", "dotfile"), user.write(rows, "rows")
    user.write(lab.root / "helper.py", "VERSION = 'edited'")
    user.write(next(user.home.glob("envs/venv/lib/*/site-packages")) / "package.py", "VERSION = 'edited'")
    before = tree(user.home)

    assert "seen: frozen frozen dotfile rows" in lab.run(*flags).log
    assert tree(user.home) == sorted([*before, "results", "results/model"])

    user.run("mv", "home/code", "moved")
    user.run("rm", "-r", "home/envs")
    assert "seen: frozen frozen dotfile rows" in lab.run(*flags).log
    assert tree(user.home) == [".settings", "results", "results/model"]
    assert (user.home / "results/model").read_text() == "weights" * 2


def test_an_isolated_run_and_someone_elses_bundle_see_neither_home_nor_data(user, scratch):
    program = LOOK + "print('path:', os.getenv('PYTHONPATH'))"
    lab = lab_at_home(user, **{"main.py": program, "runpack.yaml": "command: python main.py\nisolated: true"})
    user.write("home/.settings", "dotfile"), user.write("disk/rows", "rows")
    variable = ("--env", f"ROWS=x{scratch}/rows")
    by_recipe = run_project(lab, *variable)
    by_default = lab.build_and_run(*variable, "--", "python", "main.py")
    by_flag = lab.run("--isolated", env={"PYTHONPATH": "/nowhere"})
    user.run("rm", "home/.local/state/runpack/built")
    by_origin = lab.run()

    assert "seen: frozen frozen dotfile rows" in by_default.log
    for run in (by_recipe, by_flag, by_origin):
        assert "seen: frozen frozen unseen unseen" in run.log
    assert "path: None" in by_flag.log
    assert "isolated, as you did not build this bundle here" in by_origin.result.stderr


def test_a_checkout_is_frozen_under_the_links_that_lead_to_it_now(lab, user, scratch):
    checkout_at_home(
        lab, **{"main.py": "import sys\nfor top in sys.argv[1:]: print(open(top[1:] + '/helper.py').read())"}
    )
    lab.build("--", "python", "main.py")
    user.run("mv", "home/code", f"{scratch}/code")
    user.run("ln", "-s", f"{scratch}/code", "home/code")
    user.run("ln", "-s", "code/project", "home/alias")
    user.write("disk/code/project/helper.py", "VERSION = 'edited'")

    log = lab.run("--", f"x{lab.root}", f"x{scratch}/code/project", f"x{user.home}/alias").log

    assert log.count("VERSION = 'frozen'") == 3


def test_a_checkout_that_is_gone_from_where_the_user_cannot_write_hides_no_data(user, scratch, tiny_venv):
    lab = Lab(user, tiny_venv)
    user.project({"main.py": "print('seen:', open('/srv/shared/rows').read())"}, name="disk/left/project")
    user.write("disk/shared/rows", "rows")
    lab.build("--", "python", "main.py", cwd=f"{scratch}/left/project")
    user.run("rm", "-rf", f"{scratch}/left")
    os.chown(user.dir / "disk", 0, 0)

    assert "seen: rows" in lab.run().log
    assert os.listdir(user.dir / "disk") == ["shared"]


def test_a_job_keeps_its_mount_points_when_another_that_shares_them_ends_and_a_killed_one_leaves_none(user):
    lab = lab_at_home(user, **{"main.py": f"#frozen\n{WAIT}{LINGER}"})
    lab.build("--", "python", "main.py")
    user.run("rm", "-rf", "home/code", "home/envs")
    folders = {name: user.dir / name for name in ("first", "killed")}
    jobs = {}
    for name, folder in folders.items():
        jobs[name] = user.start("runpack", "run", lab.bundle, "--run-dir", folder, "--", name)
        log = folder / "logs/job.log"
        wait_for(lambda log=log: log.exists() and "started" in log.read_text(), 180, f"the {name} job")

    user.write("home/go-first", "")
    assert "seen: #frozen" in jobs["first"].communicate(timeout=120)[0]
    user.write("home/go-killed", "")
    Run(user, folders["killed"]).await_log("seen: #frozen")
    os.killpg(jobs["killed"].pid, signal.SIGKILL)
    os.kill(events.read(RunFolder(folders["killed"])).owner.pid, signal.SIGKILL)
    user.write("home/end", "")
    wait_for(lambda: not processes_of(folders["killed"]), 60, "the job to be gone")
    user.runpack("status", folders["killed"], check=False)

    assert tree(user.home) == ["end", "go-first", "go-killed"]


def test_a_run_reads_the_checkouts_old_results_and_new_data_but_not_its_edits(lab):
    user = lab.user
    program = """
    import glob
    print("seen:", open("checkpoints/latest/last.ckpt").read(), open(".env").read(), *sorted(glob.glob("data/*")))
    print("also:", *sorted(glob.glob("*.yaml")), open("outputs/old").read())
    open("checkpoints/new.ckpt", "w").write("new")
    """
    lab.project(main=program, **{".gitignore": "checkpoints/\n*.bin\n.env\noutputs\n", "data/index.txt": ""})
    user.write(lab.root / "data/0.bin", ""), user.write("scratch/old", "linked")
    user.run("ln", "-s", user.dir / "scratch", lab.root / "outputs")
    lab.build("--", "main.py")
    for name, text in {"checkpoints/9/last.ckpt": "weights", "data/1.bin": "", ".env": "A=1", "new.yaml": ""}.items():
        user.write(lab.root / name, text)
    user.run("ln", "-s", "9", lab.root / "checkpoints/latest")

    run = lab.run()

    assert "seen: weights A=1 data/0.bin data/1.bin data/index.txt\nalso: linked\n" in run.log
    assert "lent by the checkout: checkpoints;" in run.result.stderr
    assert list(recorded(run)["outputs"]) == ["work/project/checkpoints/new.ckpt"]
    assert (run.folder / "work/project/checkpoints/9/last.ckpt").read_text() == "weights"
    assert not (lab.root / "checkpoints/new.ckpt").exists()


def test_with_several_checkouts_a_run_says_which_one_lends_its_results(lab):
    library = lab.user.project({"helper.py": ""}, name="library")
    lab.user.write(library / "outputs/old.ckpt", "weights")
    lab.project(main="import helper")

    run = run_project(lab, "--", "main.py", env={"PYTHONPATH": library})

    assert "lent by the checkout: library/outputs;" in run.result.stderr


def test_a_folder_that_the_runtimes_own_settings_bind_too_causes_no_warning(user, scratch, apptainer):
    lab = lab_at_home(user, **{"main.py": LOOK})
    user.write("home/.settings", "dotfile"), user.write("disk/rows", "rows")
    lab.build("--env", f"ROWS=x{scratch}/rows", "--", "python", "main.py")
    user.run("rm", "-rf", "home/code", "home/envs")
    settings = (apptainer.prefix / "etc/apptainer/apptainer.conf").read_text()
    changed = user.write("apptainer.conf", f"{settings}\nbind path = {scratch}\nbind path = {user.home}\n")

    assert lab.run(env={"APPTAINER_CONFIG_FILE": changed}).log == "seen: frozen frozen dotfile rows\n"


def test_a_checkout_on_a_disk_that_the_nodes_lack_runs_there(slurm_user, tiny_venv):
    user = slurm_user
    lab = Lab(user, tiny_venv)
    user.project({"main.py": "import os; print('seen:', os.listdir('/mnt'))"}, name="disk/project")
    user.write("disk/rows", "")
    with user.mounted("/mnt", "--bind", user.dir / "disk"):
        lab.build("--launcher", "srun", "--", "python", "main.py", cwd="/mnt/project")
        log = lab.run("--nodes", "2", "--procs-per-node", "2").log

    assert log.count("seen: ['project']") == 4
    assert "lacks project in /mnt, so that folder is hidden" in log


def test_a_job_whose_venv_is_deleted_under_it_stops_and_can_be_resumed(user):
    lab = lab_at_home(user, **{"main.py": "#frozen\n" + WAIT})
    run = Run(user, lab.next_folder())
    job = user.start("runpack", "run", "--run-dir", run.folder, "--", "python", "main.py", "on", cwd=lab.root)
    run.await_log("started")

    user.run("rm", "-r", "home/envs")

    assert "was deleted or moved while it ran" in job.communicate(timeout=120)[1]
    assert recorded(run)["cause"] == "unmounted"
    user.write("home/go-on", "")
    assert "seen: #frozen" in user.runpack("resume", run.folder).stdout


EDGES = """
import os, pathlib, shutil, sys
home, show = pathlib.Path.home(), lambda *paths: print(*(pathlib.Path(path).read_text() for path in paths))
def write(path, text):
    pathlib.Path(path).write_text(text)
    return path

os.replace(write("a.tmp", "out of the checkout"), home / "a")
os.rename(write(home / "b", "into the checkout"), "b")
os.mkdir(staged := os.environ.get("TMPDIR", "/tmp") + "/staged"), write(staged + "/c", "from tmp")
os.rename(staged, home / "staged")
os.replace(write("ignored.tmp", "over a mounted file"), "ignored.bin")
show(home / "a", "b", home / "staged/c", "ignored.bin")
print(*map(os.path.exists, ["a.tmp", home / "b", staged, "ignored.tmp"]))

write("exp/old", "old"), shutil.rmtree("exp"), os.makedirs("exp"), write("exp/kept", "renamed with its folder")
os.rename("exp", "exp.old"), os.mkdir("next"), write("next/new", "renamed onto a mount"), os.rename("next", "exp")
show("exp.old/kept", "exp/new")
print(os.listdir("exp"), os.listdir("exp.old"))

os.system("find checkpoints -maxdepth 1 -type f | sort; tar -c checkpoints/moved | tar -xO")
os.system("stat -c %F checkpoints/moved; realpath checkpoints/moved")
print(pathlib.Path("checkpoints/moved").resolve())
print([entry.is_symlink() for entry in os.scandir("checkpoints") if entry.is_file()])
shutil.move("checkpoints/moved", home / "moved")
write("checkpoints/replaced", "new"), open("checkpoints/appended", "a").write(" more")
os.remove("checkpoints/many/1"), write("checkpoints/many/2", "new"), os.mkdir("checkpoints/many/folder")
show(*(f"checkpoints/{name}" for name in ("replaced", "appended", "many/2", "many/3")))
print(len(os.listdir("checkpoints/many")))

os.system("echo new >n; mv -n n ~/a; cat ~/a; mv -b n ~/a; cat ~/a ~/a~")
os.system("mkdir d ~/staged/e; mv d ~/staged/e; ls ~/staged/e")
shutil.rmtree("outputs/0"), os.system("rm -r outputs/1/deep")
print(len(os.listdir("outputs")), os.listdir("outputs/1"))
print(len(list(pathlib.Path("results").rglob("*"))), sum(len(files) for _, _, files in os.walk("results/0")))
os.system("find results/1 -type f | wc -l; cd results/2/deep && echo written >new && cat new")
shutil.rmtree("results/3"), os.chmod("results/4/deep/0", 0o600), os.utime("results/4/deep/1", (5, 5))
print(len(os.listdir("results")), os.stat("results/4/deep/0").st_mode, os.path.getmtime("results/4/deep/1"))
"""


def test_renames_and_removals_across_mounts_work_as_on_the_host_and_leave_the_checkouts_results_alone(lab, user):
    checkout_at_home(lab, **{"main.py": EDGES, ".gitignore": "*.bin\ncheckpoints/\nresults/\noutputs/\n"})
    for name in ("replaced", "appended", "moved", *(f"many/{number}" for number in range(600))):
        user.write(lab.root / "checkpoints" / name, "old")
    for name in (*(f"{run}/deep/{file}" for run in range(5) for file in range(2)), *map(str, range(5, 505))):
        user.write(lab.root / "results" / name, "old")  # so many that the folder is lent as one link
    user.run("cp", "-r", "results", "outputs", cwd=lab.root)
    user.write(lab.root / "ignored.bin", "old")

    run = run_project(lab, "--output", "exp=exp", "--", "python", "main.py", "checkpoints/replaced")

    assert [name for name in recorded(run)["outputs"] if "/results/" in name] == [
        f"work/project/results/{name}" for name in ("2/deep/new", "4/deep/0", "4/deep/1")
    ]
    assert {file.read_text() for file in lab.root.glob("checkpoints/**/*") if file.is_file()} == {"old"}
    assert (user.home / "moved").read_text() == "old"
    for folder in ("results", "outputs"):
        assert sum(file.is_file() for file in (lab.root / folder).rglob("*")) == 510
    user.run("sh", "-c", "rm -r ~/a ~/a~ ~/staged; mkdir exp", cwd=lab.root)
    assert (
        run.log == user.run("python", "main.py", cwd=lab.root, env={"TMPDIR": user.dir, "PYTHONUNBUFFERED": 1}).stdout
    )


@pytest.mark.parametrize(
    ("name", "later", "cause"),
    [("tool.sh", "sh", "unmounted"), ("tool.yaml", "cat", "unmounted"), ("tool.yaml", ":", None)],
)
def test_a_frozen_file_that_an_editor_replaces_under_the_job_is_not_read(lab, user, name, later, cause):
    program = f"import os, sys\nos.system('cat ' + sys.argv[2]){WAIT}os.system('{later} ' + sys.argv[2])"
    checkout_at_home(lab, **{"main.py": program})
    tool = user.write(f"home/tools/{name}", "echo as frozen")
    run = Run(user, lab.next_folder())
    job = user.start("runpack", "run", "--run-dir", run.folder, "--", "python", "main.py", "on", tool, cwd=lab.root)
    run.await_log("started")

    user.run("sed", "-i", "s/frozen/edited/", tool), user.write("home/go-on", "")

    job.communicate(timeout=120)
    assert ("as frozen" in run.log, "as edited" in run.log, recorded(run)["cause"]) == (True, False, cause)


def test_ranks_that_walk_a_lent_folder_see_only_its_entries_and_a_rename_moves_no_ignored_data_into_the_run(lab, user):
    program = """if True:
        import os, subprocess
        walker = subprocess.Popen(["du", "-s", "results"], stdout=subprocess.DEVNULL)
        seen = {len(os.listdir("results"))}
        while walker.poll() is None:
            seen.add(len(os.listdir("results")))
        print("seen:", *seen, "entries")
        os.rename("data", "old")
    """
    checkout_at_home(lab, **{"main.py": program, ".gitignore": "results/\ndata/\n"})
    user.run("bash", "-c", "mkdir -p results/{1..600}", cwd=lab.root)
    rows = user.write(lab.root / "data/rows.npy", "rows")

    log = run_project(lab, "--", "python", "main.py", check=False).log

    assert "seen: 600 entries" in log
    assert "Device or resource busy" in log and rows.read_text() == "rows"
