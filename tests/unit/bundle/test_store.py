"""The store notices every write, and a scratch purge finds nothing in it that is in use."""

import os
import time

import pytest

from runpack.bundle import stamps
from runpack.bundle import store as stores
from runpack.bundle.readers import EVERYONE
from runpack.bundle.store import Store
from runpack.job import agent_copy
from runpack.runtimes import copies
from tests.support.experiments import flip


def write_unseen(file):
    """Keeps the size and the mtime."""
    before = file.stat()
    flip(file, 0)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("size", [10, 100_000, 8_000_000])
def test_a_write_that_keeps_size_and_mtime_is_noticed_at_once_and_mended(tmp_path, size):
    store, content = Store(tmp_path), os.urandom(size)
    for _ in range(5):
        blob = store.add(content)
        assert store.has(blob) and store.path(blob).read_bytes() == content
        write_unseen(store.path(blob))
        assert not store.has(blob)


def test_a_large_blob_is_not_read_again_even_after_its_times_are_renewed(tmp_path, monkeypatch):
    store = Store(tmp_path)
    blob = store.add(os.urandom(8_000_000))
    monkeypatch.setattr(stores, "sha256_of", None)
    monkeypatch.setattr(stamps, "is_old", lambda *_moments: True)
    before = store.path(blob).stat().st_ctime_ns
    assert store.keep(blob) and store.has(blob) and store.path(blob).stat().st_ctime_ns > before


def test_a_write_in_the_same_second_is_noticed_where_times_are_whole_seconds(tmp_path, monkeypatch):
    def coarse(*arguments, stat=os.stat, **options):
        status = stat(*arguments, **options)
        return os.stat_result(status, {f"st_{k}time_ns": int(getattr(status, f"st_{k}time")) * 10**9 for k in "amc"})

    monkeypatch.setattr(os, "stat", coarse)
    store = Store(tmp_path)
    blob = store.add(os.urandom(8_000_000))
    assert store.has(blob)
    write_unseen(store.path(blob))
    assert not store.has(blob)


@pytest.mark.parametrize("harm", [write_unseen, os.unlink, lambda file: file.with_name("added.py").touch()])
def test_an_agent_that_was_thinned_out_or_written_to_is_made_again(tmp_path, harm):
    store = Store(tmp_path)
    folder = agent_copy.folder_in(store)

    def installed():
        agent_copy.install(store)
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    sound = installed()
    harm(folder / "main.py")
    assert installed() == sound


def test_a_copy_keeps_its_mtimes_and_stays_in_place_while_it_is_sound(tmp_path):
    store, copy = Store(tmp_path), tmp_path / "converted/x.folder"

    def put():
        with store.scratch() as scratch:
            (scratch / "new").mkdir()
            (scratch / "new/a.py").write_text("a")
            os.utime(scratch / "new/a.py", (1000, 1000))
            copies.put(store, scratch / "new", copy, EVERYONE, keep_mtimes=True)
        return (copy / "a.py").stat()

    first = put()
    assert first.st_mtime == 1000 and first.st_atime > time.time() - 600
    assert copies.reuse(store, copy, EVERYONE, keep_mtimes=True)
    copies.seal_path(store, copy).unlink()
    assert not copies.reuse(store, copy, EVERYONE, keep_mtimes=True)
    assert put().st_ino == first.st_ino, "a running job may have it mounted"


def test_a_blob_is_not_read_again_when_its_store_is_reached_by_a_link(tmp_path, monkeypatch):
    blob = Store(tmp_path / "store").add(bytes(8_000_000))  # a small one is not worth a seal
    (tmp_path / "link").symlink_to("store")
    monkeypatch.setattr("runpack.bundle.store.sha256_of", None)
    assert Store(tmp_path / "link").has(blob)
