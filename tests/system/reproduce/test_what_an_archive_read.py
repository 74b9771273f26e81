"""An archive lists what its run read, and someone else's reproduction gets that and no more."""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

from tests.support.experiments import ReproductionLab, forge, snapshot
from tests.support.training import cache_revision

NETRC = "machine example.org login me pass" + "word 0f1e2d3c"
JOB = """\
import os, pathlib
home = pathlib.Path.home()
repository = pathlib.Path(os.environ["HF_HOME"], "hub/models--tests--tiny")
model = repository / "snapshots" / (repository / "refs/main").read_text()
(repository.parent / ".locks").mkdir(exist_ok=True)
(repository.parent / ".locks/held").write_text(str(os.getpid()))
text = (model / "weights.bin").read_text() + (home / "data/labels.csv").read_text()
(home / "model.bin").write_text(text)
for name in os.environ.get("PRY", ".netrc").split():
    try:
        (home / name).read_text()
        os.environ.get("PRY") and print("got", name)
    except OSError:
        pass
"""
WEIGHTS = {"weights.bin": b"w" * 100_000}


def test_an_archive_names_its_inputs_and_says_how_to_get_or_move_each(lab):
    author = lab.user.home
    revision = cache_revision(lab.user, "tests/tiny", WEIGHTS, ref="main")
    lab.user.run("mv", author / ".cache/huggingface", "hf")
    lab.user.write(author / "data/labels.csv", "cat")
    lab.user.write(author / ".netrc", NETRC, 0o600)
    lab.build({"job.py": JOB}, "--thin", "--", "python", "job.py")
    run = lab.run(env={"HF_HOME": str(lab.dir / "hf")})
    assert run["hub_revisions"] == {"tests/tiny": [revision]} and list(run["outputs"]) == ["home/model.bin"]

    lab.user.write("hf/hub/models--tests--tiny/refs/main", "0" * 40)  # the branch moves on
    before = snapshot(lab.dir / "hf")
    result = lab.ask("reproduce", run["id"])
    assert (result["verdict"], result["drift"]) == ("identical", []) and snapshot(lab.dir / "hf") == before
    assert not [file for file in Path(result["folder"]).rglob(".netrc") if not file.is_symlink() and file.read_text()]

    lab.user.runpack("export", run["id"], "-o", "paper.tar")
    with tarfile.open(lab.dir / "paper.tar") as tar:
        listed = tar.extractfile("run/files.json").read().decode()
    assert hashlib.sha256(b"cat").hexdigest() in listed and hashlib.sha256(NETRC.encode()).hexdigest() not in listed
    shown = lab.user.runpack("inspect", "paper.tar").stdout
    assert f"{author}/data/labels.csv" in shown and f"tests/tiny at {revision}" in shown
    assert f"{author}/model.bin" in lab.user.runpack("files", "paper.tar").stdout

    lab.become_a_colleague()
    lab.user.home = lab.dir / "colleague"
    shutil.move(author / "data", lab.dir / "copy")
    shutil.rmtree(author), shutil.rmtree(lab.dir / "hf"), shutil.rmtree(lab.project)
    refusal = lab.refusal("reproduce", "paper.tar")
    assert f"hf download tests/tiny --revision {revision}" in refusal
    assert f"--path {author}/data/labels.csv=NEW_PATH" in refusal

    cache_revision(lab.user, "tests/tiny", WEIGHTS)
    result = lab.ask("reproduce", "paper.tar", "--path", f"{author}/data=copy")
    assert result["files"] == {"home/model.bin": "same"}
    assert not author.exists() and not lab.project.exists()
    assert_a_forged_archive_gets_no_more(lab, author)


def assert_a_forged_archive_gets_no_more(lab, author):
    """Though it names the user's own files, by their paths, by a link or by a move."""
    names = [".netrc", ".ssh/id_rsa", ".config/tool/settings", "project/.env", "linked", "placed"]
    for name in names[:4]:
        lab.user.write(lab.user.home / name, "mine")
    lab.user.write(lab.user.home / "data/labels.csv", "cat")
    lab.user.write(lab.user.home / "data/unnamed.csv", "mine")

    def prying(files):
        for name in [*names[:4], "placed"]:
            files["entries"].append({"path": f"{author}/{name}", "uses": 2, "before": [4, 1, 1], "is_private": True})
        files["entries"].append({"path": f"{author}/.ssh", "uses": 2, "is_folder": True, "files": 9})
        files["links"][f"{author}/linked"] = f"{lab.user.home}/.ssh/id_rsa"
        files["places"][f"{author}/placed"] = f"{lab.user.home}/.ssh/id_rsa"

    def asking(record):
        record["flags"]["env"]["PRY"] = " ".join([*names, "data/unnamed.csv", "data/labels.csv"])

    forged = forge(lab.dir / "paper.tar", lab.dir / "forged.tar", files=prying, record=asking)
    done = lab.user.runpack("reproduce", forged, "--json", "--path", f"home={lab.user.home}", check=False)
    log = Path(json.loads(done.stdout)["folder"], "logs/job.log").read_text()
    assert [line for line in log.splitlines() if "got " in line] == ["got data/labels.csv"]

    def system(files):
        files["entries"].append({"path": f"{author}/users", "uses": 2, "before": [4, 1, 1]})
        files["places"][f"{author}/users"] = "/etc/hosts"

    assert "belongs to the system" in lab.refusal("reproduce", forge(lab.dir / "paper.tar", forged, files=system))


def test_a_reproduction_runs_the_unfrozen_code_that_the_original_did(lab):
    module = lab.user.write("lib/scorer.py", "SCORE = 'first'")
    job = f"import sys; sys.path.append({str(module.parent)[::-1]!r}[::-1])\n"
    job += "import scorer; open('a', 'w').write(scorer.SCORE)"
    run = lab.run_project({"job.py": job}, "--", "python", "job.py")
    lab.user.runpack("export", run["id"], "-o", "paper.tar")
    token = "hf_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xYz1"
    lab.user.write(module, f"SCORE = 'second'; client = dict(t='{token}')")

    result = lab.ask("reproduce", run["id"])

    assert (result["files"], result["drift"]) == ({"work/project/a": "same"}, [])
    assert "holds a credential" in lab.refusal("export", lab.run()["id"], "-o", "leak.tar")
    shutil.rmtree(module.parent)
    lab.become_a_colleague()
    assert lab.ask("reproduce", "paper.tar")["files"] == {"work/project/a": "same"}


# Only the second node uses the model, which it puts into the cache as a download does.
DOWNLOADING = """\
import os, pathlib, package
home, revision = pathlib.Path.home(), "a" * 40
repository = home / "elsewhere/models--tests--new"
file = repository / "snapshots" / revision / "weights.bin"
if os.environ["RANK"] == "1":
    if not file.exists():
        os.makedirs(file.parent), os.makedirs(repository / "blobs")
        (repository / "blobs/b").write_text("w" * 100_000)
        file.symlink_to("../../blobs/b")
    (home / f"result-{os.environ['SEED']}.bin").write_text(file.resolve().read_text() + package.NAME)
"""
SWEEP = """
command: python job.py
launcher: srun
resources: {nodes: 2}
env: {SEED: "${{ seed }}"}
sweep: {seed: [1]}
"""


def test_a_model_that_any_node_fetched_is_recorded_and_a_reproduction_needs_no_checkout_or_venv(slurm_user):
    user = slurm_user
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", "home/envs/venv")
    user.write(next(user.home.glob("envs/venv/lib/*/site-packages")) / "package.py", "NAME = 'frozen'")
    lab = ReproductionLab(user, user.home / "envs/venv")
    lab.project = user.project({"job.py": DOWNLOADING, "runpack.yaml": SWEEP}, name="home/code/project")
    sweep = lab.ask("run", "--wait", cwd=lab.project)["id"]
    assert f"{sweep}.0" in lab.refusal("files", sweep)
    assert lab.ask("files", f"{sweep}.0")["hub_revisions"] == {"tests/new": ["a" * 40]}
    user.run("rm", "-rf", "home/envs", "home/code")

    result = lab.ask("reproduce", f"{sweep}.0")

    assert (result["files"], result["drift"]) == ({"home/result-1.bin": "same"}, [])
    assert not (user.home / "envs").exists() and not (user.home / "code").exists()
