"""runpack asks nothing of its own Python, or of a file system, that those on clusters lack."""

import errno
import os

from runpack.bundle import archive


def test_a_bundle_is_written_on_a_file_system_that_cannot_copy_in_the_kernel(tmp_path, monkeypatch):
    def refuse(*_arguments, **_options):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    for name in ("sendfile", "splice", "copy_file_range"):
        monkeypatch.setattr(os, name, refuse, raising=False)
    blob, bundle = tmp_path / "blob", tmp_path / "bundle.tar"
    blob.write_bytes(os.urandom(3_000_001))
    archive.write(bundle, [archive.Entry("blob", blob)], lambda _amount: None)
    assert b"".join(archive.index(bundle)["blob"].chunks()) == blob.read_bytes()
