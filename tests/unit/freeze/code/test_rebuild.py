"""Freezing again: the same result for the same tree, little work, and nothing stale."""

import os
import shutil
from contextlib import contextmanager

import pytest

from runpack.base.errors import RunpackError
from runpack.freeze.code import packing
from tests.support.trees import commit, git, repository, snapshot, write


def test_the_same_content_gives_the_same_blobs_whatever_its_times_and_packing(freeze, project):
    repository(project, {"a.py": "a" * 999, "b/c.py": "c"})
    commit(project, {"a.py": "a" * 1000})
    write(project, {"staged.py": "", "untracked.py": ""})
    git(project, "add", "staged.py")
    first = freeze(project).roots
    git(project, "branch", "old", "HEAD~")
    git(project, "gc", "--quiet", "--aggressive")
    git(project, "config", "core.compression", "9")
    os.utime(project / "a.py", (1, 1))
    (project / "b/c.py").chmod(0o600)
    shutil.rmtree(freeze.store.root)
    (touched,) = freeze(project).roots
    assert touched.times != first[0].times
    assert (touched.model_copy(update={"times": first[0].times}),) == first


def test_the_repository_is_left_untouched_even_from_a_git_hook(freeze, project, home, monkeypatch):
    repository(project, {"a.py": "", "b.py": ""})
    other = repository(home / "other", {"x": ""})
    head = git(project, "rev-parse", "HEAD").strip()
    os.utime(project / "a.py", (1, 1))  # which makes `git status` want to refresh the index
    write(project, {"b.py": "edited", "new.py": ""})
    before = snapshot(home, with_git=True)
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert freeze(project).roots[0].git.commit == head
    assert snapshot(home, with_git=True) == before


@pytest.mark.usefixtures("settled_files")
def test_a_rebuild_reads_only_the_edited_file(freeze, project, monkeypatch):
    repository(project, {f"{number}.py": "x" * 500 * number for number in range(20)})
    freeze(project)
    times = (project / "7.py").stat()
    write(project, {"7.py": "y" * 500 * 7})
    os.utime(project / "7.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    opened = []
    monkeypatch.setattr("builtins.open", _noting(open, opened))
    (root,) = freeze(project).roots
    assert {path for path in opened if str(path).startswith(str(project))} == {str(project / "7.py")}
    assert freeze.unpack(root) == snapshot(project)


def _noting(function, first_arguments):
    def noted(first, *rest, **options):
        first_arguments.append(first)
        return function(first, *rest, **options)

    return noted


@pytest.mark.usefixtures("settled_files")
def test_a_rebuild_works_after_the_blobs_were_collected(freeze, project):
    first = freeze(repository(project, {"a.py": "a"})).roots
    shutil.rmtree(freeze.store.root / "blobs")
    assert freeze(project).roots == first
    assert all(map(freeze.store.has, first[0].blobs))


def edit_halfway(monkeypatch, path, times):
    """Overwrite `path` in place each time the build has read its first piece."""
    edits = iter(range(1, times + 1))
    read_exactly = packing.read_exactly

    def interrupted(stream, size):
        pieces = read_exactly(stream, size)
        yield next(pieces)
        if stream.name == str(path) and (number := next(edits, None)):
            with path.open("r+b") as file:
                file.write(bytes([number]) * size)
        yield from pieces

    monkeypatch.setattr(packing, "read_exactly", interrupted)


@pytest.mark.parametrize("clock", ["exact", "too coarse to notice"])
def test_a_file_saved_during_the_build_is_frozen_whole(freeze, project, monkeypatch, clock):
    write(project, {"table.dat": bytes(3 << 20)})
    if clock == "exact":
        monkeypatch.setattr(packing, "_SETTLED_AFTER_NS", -(10**9))
    else:
        monkeypatch.setattr(packing, "identity", lambda status: str(status.st_size))
    edit_halfway(monkeypatch, project / "table.dat", times=1)
    assert set(freeze.unpack(freeze(project).roots[0])["table.dat"][1]) == {1}


def test_a_file_that_never_holds_still_stops_the_build(freeze, project, monkeypatch):
    write(project, {"table.dat": bytes(3 << 20)})
    edit_halfway(monkeypatch, project / "table.dat", times=99)
    with pytest.raises(RunpackError, match=r"table\.dat keeps changing"):
        freeze(project)
    assert not list(freeze.store.root.glob("tmp/*"))


def test_a_file_renamed_during_the_build_is_not_lost(freeze, project):
    write(project, {"old.py": "code"})

    @contextmanager
    def rename_after_the_walk(*_):
        if (project / "old.py").exists():
            (project / "old.py").rename(project / "new.py")
        yield lambda _amount: None

    freeze.task = rename_after_the_walk
    assert freeze.names(freeze(project)) == {"new.py"}
