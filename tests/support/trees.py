"""Making real work trees, and reading them back."""

import os
import random
import stat
import string
import subprocess
from pathlib import Path


def git(folder, *arguments, check=True):
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True)
    assert not (check and done.returncode), done.stderr
    return os.fsdecode(done.stdout)


def write(folder, files):
    """`files` maps a path to text, bytes, or a Path for a symlink."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(os.fsencode(content))
    return folder


def commit(folder, files=None, message="work"):
    write(folder, files or {})
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD").strip()


def repository(folder, files=None, *options):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", *options)
    if files is not None:
        commit(folder, files)
    return folder


def push(folder):
    remote = folder.with_name(f"{folder.name}-remote.git")
    git(folder, "init", "--quiet", "--bare", remote)
    git(folder, "remote", "add", "origin", remote)
    git(folder, "push", "--quiet", "--set-upstream", "origin", "HEAD")
    return remote


def status(folder):
    return git(folder, "status", "--porcelain=v2", "--untracked-files=all")


def snapshot(folder, with_git=False):
    """Each file and link below `folder`, with all that a program could notice."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if not with_git:
            folders[:], files = ([name for name in names if name != ".git"] for names in (folders, files))
        for path in (Path(parent, name) for name in folders + files):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = ("link", os.readlink(path))
            elif path.is_file():
                found[name] = (bool(path.stat().st_mode & stat.S_IXUSR), path.read_bytes())
    return found


def sparse_file(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def gibberish(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


# Put together here, so that these tests can themselves be frozen.
TOKEN = "hf_" + gibberish(34)
PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + gibberish(70) + "\n"
