"""What runpack writes is never more readable than what went into it."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runpack.bundle import readers
from runpack.bundle.readers import EVERYONE, NOBODY, Readers
from tests.stack.system import IS_ROOT

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can be a second user")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@needs_root
def test_group_bits_are_only_for_the_same_group(tmp_path):
    file = tmp_path / "file"
    file.touch()
    os.chown(file, -1, 7)
    for shown_to, expected in ((Readers(group=7), 0o640), (Readers(group=8), 0o600), (EVERYONE, 0o644)):
        readers.admit(file, shown_to, 0o666)
        assert mode(file) == expected
    readers.admit(file, NOBODY, 0o666, users=[9])
    assert mode(file) == 0o640 and readers.by_mode(file) == NOBODY
    assert Readers(group=7) & Readers(group=8) == NOBODY


def test_threads_that_admit_at_once_leave_the_umask_as_it_was(tmp_path, monkeypatch):
    set_umask, files = os.umask, [tmp_path / name for name in "abc"]

    def slow_umask(mask):
        earlier = set_umask(mask)
        time.sleep(0.02)
        return earlier

    def admit(file):
        file.touch()
        readers.admit(file, EVERYONE, 0o666)

    monkeypatch.setattr(os, "umask", slow_umask)
    before = set_umask(0o022)
    try:
        with ThreadPoolExecutor(len(files)) as pool:
            list(pool.map(admit, files))
    finally:
        after = set_umask(before)
    assert (after, set(map(mode, files))) == (0o022, {0o644})
