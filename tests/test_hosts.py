"""runpack asks nothing of its own Python, or of a file system, that those on clusters lack."""

import errno
import os

from runpack.bundle import archive
from tests.stack import tools


def test_runpack_builds_and_runs_when_it_is_installed_under_condas_python(user, tiny_venv):
    commands = tools.install_runpack(user.dir / "cli", tools.conda_python())
    user.env["PATH"] = f"{commands}:{user.env['PATH']}"
    user.use_own_store()
    user.activate(tiny_venv)
    project = user.project({"main.py": "print('the answer is', 6 * 7)"})
    user.runpack("build", "--", "python", "main.py", cwd=project)
    assert "the answer is 42" in user.runpack("run", "bundle.tar", cwd=project).stdout


def test_a_bundle_is_written_on_a_file_system_that_cannot_copy_in_the_kernel(tmp_path, monkeypatch):
    def refuse(*_arguments, **_options):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    for name in ("sendfile", "splice", "copy_file_range"):
        monkeypatch.setattr(os, name, refuse, raising=False)
    blob, bundle = tmp_path / "blob", tmp_path / "bundle.tar"
    blob.write_bytes(os.urandom(3_000_001))
    archive.write(bundle, [archive.Entry("blob", blob)], lambda _amount: None)
    assert b"".join(archive.index(bundle)["blob"].chunks()) == blob.read_bytes()
