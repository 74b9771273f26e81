"""What the tests of real training libraries share."""

import hashlib
import json
import re
import secrets
from pathlib import Path

COLLECT_SELDOM = Path(__file__).with_name("collect_seldom.pth")


def copy_torch(user, train_venv, venv):
    """Give a venv torch, without the bulk that a small training never reads."""
    source = next(train_venv.glob("lib/python3*/site-packages"))
    wanted = (
        r"(torch|torchgen|functorch|typing_extensions|sympy|mpmath|networkx|filelock|fsspec|numpy|collect_seldom)\b"
    )
    names = [path.name for path in source.iterdir() if re.match(wanted, path.name)]
    script = 'target=$1; shift; tar -C "$0" -c "$@" | tar -x -C "$target"'
    user.run("sh", "-c", script, source, venv / source.relative_to(train_venv), "--exclude=torch/include", *names)
    return venv


def build(user, folder, *arguments):
    """Thin, because a copy of the training environment for each test would take longer than most of them."""
    return user.runpack("build", "--thin", *arguments, cwd=folder)


def run(user, folder, *flags, inside=()):
    """Run the folder's bundle to its end, and return the run's folder."""
    run_folder = user.dir / f"run-{secrets.token_hex(4)}"
    user.run(
        *inside, "runpack", "run", "bundle.tar", "--wait", "--run-dir", run_folder, *flags, cwd=folder, timeout=900
    )
    return run_folder


def assert_no_warning(user, run_folder):
    """Neither the job nor `status` has anything to say of a correct run."""
    said = [log.read_text() for log in run_folder.glob("**/logs/job.log")]
    assert [line for text in said for line in text.splitlines() if "runpack: warning" in line] == []
    assert "warning" not in (status := user.runpack("status", run_folder).stdout), status


def record_of(run_folder):
    return json.loads((run_folder / "run.json").read_text())


def printed(run_folder, key, log="job.log"):
    """The lines of the form `a=1 b=2` that have this key, as dicts, by rank and then in order."""
    lines = re.findall(r"^\w+=\S*(?: \w+=\S*)*$", (run_folder / "logs" / log).read_text(), re.MULTILINE)
    rows = [dict(pair.split("=", 1) for pair in line.split()) for line in lines]
    return sorted((row for row in rows if key in row), key=lambda row: int(row.get("rank", 0)))


def cache_revision(user, repository, files, ref=None):
    """Put a revision into the user's Hugging Face cache as a download does, and return its commit hash."""
    root = user.home / ".cache/huggingface/hub" / f"models--{repository.replace('/', '--')}"
    blobs = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    commit = hashlib.sha1(repr((repository, blobs)).encode()).hexdigest()
    user.run("mkdir", "-p", root / "snapshots" / commit)
    for name, blob in blobs.items():
        user.write(root / "blobs" / blob, files[name])
        user.run("ln", "-s", f"../../blobs/{blob}", root / "snapshots" / commit / name)
    if ref:
        user.write(root / "refs" / ref, commit)
    return commit
