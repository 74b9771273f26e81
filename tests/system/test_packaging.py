"""Users need no compiler: the package's build makes the library."""

import subprocess
import sys
import tarfile
import zipfile

from tests.stack.system import CHECKOUT
from tests.support.compiling import with_zigs_cache


def test_a_wheel_built_from_the_source_archive_has_the_library_for_both_machines(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, CHECKOUT]
    subprocess.run(build, env=with_zigs_cache(), check=True)

    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as source:
        assert not [name for name in source.getnames() if "/watcher/lib/" in name]
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = (f"{kind}{name}.so" for kind in ("watcher/lib/", "lib/shield-") for name in ("x86_64", "aarch64"))
        machines = [wheel.read(f"runpack/agent/{file}")[18] for file in files]
    assert machines == [62, 183] * 2  # as ELF numbers them
