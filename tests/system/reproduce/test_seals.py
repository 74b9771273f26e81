"""The store notices every write, and a scratch purge finds nothing in it that is in use."""

import os
import time

from tests.support.experiments import flip

LONG_AGO = time.time() - 40 * 86400


def write_unseen(file):
    """Keeps the size and the mtime."""
    before = file.stat()
    flip(file, 0)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def old_files(folder):
    def oldest_time(path):
        status = path.lstat()
        is_unpacked = ".copy/files/" in str(path)  # bytecode depends on the mtimes of a layer's files
        return min(status.st_atime, status.st_ctime, status.st_ctime if is_unpacked else status.st_mtime)

    return [path for path in folder.rglob("*") if not path.is_dir() and oldest_time(path) < time.time() - 600]


def test_nothing_that_a_build_or_a_run_writes_or_reuses_looks_old(lab):
    lab.user.use_own_store()
    lab.build_training("--thin")
    lab.run()
    assert not old_files(lab.store)
    for use in (lambda: lab.rebuild("--thin"), lab.run):
        for file in (*lab.store.glob("blobs/*/*"), *lab.store.glob("bundles/*")):
            os.utime(file, (LONG_AGO, 1_000_000_000))
        use()
        assert not old_files(lab.store)

    base = lab.store / "blobs/sha256" / lab.manifest()["image"]["base"]["sha256"]
    write_unseen(base)
    assert base.name in lab.refusal("run", lab.bundle)
