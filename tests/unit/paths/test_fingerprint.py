import importlib
import itertools
import os
import shutil
import time
import tracemalloc
from contextlib import contextmanager

import pytest

from runpack.base import walk
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle.fingerprint import changes
from runpack.bundle.store import Store
from runpack.paths import fingerprint as module
from runpack.paths.fingerprint import COMPLETE, DECLARED, Effort, fingerprint
from runpack.paths.inputs import listed


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    (folder / "a").mkdir(parents=True)
    for name in ("a/x", "a.txt", "a-b", "line\nbreak", os.fsdecode(b"\xff")):
        (folder / name).write_text("12345")
    return folder


def take(folder, store, effort=DECLARED, reporter=None):
    return fingerprint(Tree(str(folder)), effort, store, reporter or Reporter())


def changed(before, after, store):
    return changes(listed(before, store), listed(after, store)).first


def test_a_touch_a_copy_or_a_link_is_no_change(data, store, tmp_path):
    before = take(data, store)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copy)
    (copy / "a.txt").unlink()
    (copy / "a.txt").symlink_to(data / "a.txt")
    os.utime(data / "a/x", (1, 1))
    assert (before.files, before.size) == (5, 25)
    assert take(data, store) == take(copy, store) == before


def test_an_edit_that_keeps_size_and_time_is_a_change(data, store):
    time.sleep(0.05)
    before, status = take(data, store), (data / "a/x").stat()
    (data / "a/x").write_text("54321")
    os.utime(data / "a/x", ns=(status.st_atime_ns, status.st_mtime_ns))
    (data / "a-b").rename(data / "a/y")
    assert changed(before, take(data, store), store) == {"a/x": "changed", "a/y": "added", "a-b": "removed"}


def test_a_second_check_reads_only_what_was_touched(data, store, monkeypatch):
    time.sleep(0.05)
    take(data, store)
    read, real = [], module.sha256_of
    monkeypatch.setattr(module, "sha256_of", lambda path, advance: read.append(path) or real(path))
    (data / "a.txt").touch()
    take(data, store)
    assert read == [data / "a.txt"]


def test_a_large_file_is_sampled_but_never_passed_on_its_samples(tmp_path, store):
    file, small = tmp_path / "large", Effort(full_bytes=100_000)
    file.write_bytes(bytes(1_000_000))
    time.sleep(0.05)
    sampled, full = take(file, store, small), take(file, store, COMPLETE)
    assert "sampled" in str(sampled) and "sampled" not in str(full)
    assert take(file, store, small) == sampled

    for offset, by_samples in ((100_000, "unverified"), (500_000, "changed")):
        status = file.stat()
        with file.open("r+b") as stream:
            os.pwrite(stream.fileno(), b"!", offset)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert changed(sampled, take(file, store, small), store) == {"": by_samples}
        assert changed(full, take(file, store, COMPLETE), store) == {"": "changed"}


def test_a_small_file_is_read_in_full_whatever_lies_beside_it(data, store):
    with (data / "shard.bin").open("wb") as shard:
        shard.truncate(2_100_000_000)
    labels = data / "labels.csv"
    labels.write_bytes(b"0\n" * 80_000)
    before = take(data, store)

    labels.write_bytes(b"0\n" * 10_000 + b"1\n" * 5_001 + b"0\n" * 64_999)

    assert changed(before, take(data, store), store) == {"labels.csv": "changed"}


def test_loops_dangling_links_and_pipes_do_not_hang_it(data, store):
    (data / "a/loop").symlink_to(data)
    (data / "dangling").symlink_to("nowhere")
    os.mkfifo(data / "pipe")
    assert take(data, store).files == 6


def test_memory_does_not_grow_with_the_number_of_files(tmp_path, store, monkeypatch):
    monkeypatch.setattr(walk, "_SORTED_AT_ONCE", 1000)
    monkeypatch.setattr(module, "_SIZED_AHEAD", 100)
    monkeypatch.setattr("runpack.base.files.CHUNK", 4096)
    monkeypatch.setattr("runpack.base.parallel._BATCH_FILES", 8)  # how many batches wait depends on the threads' pace
    done = itertools.count()

    class Progress(Reporter):
        @contextmanager
        def task(self, title, total_bytes=None):
            yield lambda amount: next(done)

    (folder := tmp_path / "many").mkdir()
    names = [f"{number:x}".ljust(200, "_") for number in range(12_000)]
    for name in names:
        (folder / name).write_bytes(b"1")
    importlib.import_module("concurrent.futures.thread")  # or its first use would count
    tracemalloc.start()
    found = take(folder, store, reporter=Progress())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.method, next(done)) == ("full", 12_000)
    assert [item.path for item in listed(found, store)] == sorted(names)
    assert peak < sum(map(len, names)) / 2
