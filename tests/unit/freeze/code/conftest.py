import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from runpack.base.report import Reporter
from runpack.bundle.code_tar import check_code_tar
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze.code import packing
from runpack.freeze.code.roots import freeze_code
from runpack.reproduction.restore import restore_code
from tests.support.trees import snapshot, write

GIT_SETTINGS = """
[user]
    name = runpack tests
    email = tests@example.com
[init]
    defaultBranch = main
[maintenance]
    auto = false
[receive]
    autogc = false
[core]
    fsync = none
[protocol "file"]
    allow = always
"""


class Freezer(Reporter):
    """Calls the code half of a build, and keeps what it said."""

    def __init__(self, folder):
        self.folder, self.store, self.said = folder, Store(folder / "store"), []
        self.note = self.warn = self.said.append

    def __call__(self, *roots, include=(), exclude=(), named=(), never=(), secrets=None):
        self.scanner = Scanner(secrets or {})
        return freeze_code(
            roots,
            include=include,
            exclude=exclude,
            named=named,
            never=never,
            store=self.store,
            scanner=self.scanner,
            reporter=self,
        )

    def unpack(self, root):
        """The files that a job gets."""
        target = Path(tempfile.mkdtemp(dir=self.folder))
        check_code_tar(self.store.path(root.tar))
        done = subprocess.run(["tar", "-xf", self.store.path(root.tar)], cwd=target, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return snapshot(target)

    def names(self, frozen):
        return set(self.unpack(frozen.roots[0]))

    def checkout(self, root):
        target = Path(tempfile.mkdtemp(dir=self.folder)) / "checkout"
        restore_code(root, target, self.store)
        return target


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = write(tmp_path / "home", {".gitconfig": GIT_SETTINGS})
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return folder


@pytest.fixture
def freeze(tmp_path, home):
    (tmp_path / "freezer").mkdir()
    return Freezer(tmp_path / "freezer")


@pytest.fixture
def project(home):
    return home / "project"


@pytest.fixture
def settled_files(monkeypatch):
    """Treat files as if they had been written a while ago, which is when a rebuild trusts its cache."""
    monkeypatch.setattr(packing, "_SETTLED_AFTER_NS", -(10**9))
