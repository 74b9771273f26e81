import asyncio
import shlex

import pytest
import rattler

from tests.stack import tools
from tests.stack.system import call
from tests.system.image import teams
from tests.system.image.builder import Builder

# Each freeze would compile or pack these anew.
_UNUSED_PACKAGES = "ld_impl_linux-64 libnsl libxcrypt ncurses pip readline setuptools tk tzdata wheel".split()
_UNUSED_MODULES = """
    idlelib lib2to3 pydoc* tkinter turtle* ensurepip unittest asyncio multiprocessing xml* email http html wsgiref
    curses dbm logging/[ch]* encodings/[ceghkm]* encodings/iso* _pydecimal.py _pyio.py doctest.py pdb.py difflib.py
    mailbox.py imaplib.py optparse.py pickletools.py tarfile.py config-*
    lib-dynload/_tkinter* lib-dynload/_curses* lib-dynload/readline* lib-dynload/nis* lib-dynload/_crypt*
    lib-dynload/_test* lib-dynload/_codecs_*
""".split()


@pytest.fixture
def builder(user):
    return Builder(user)


@pytest.fixture(scope="session")
def _conda_records():
    virtual = rattler.VirtualPackage.detect()
    records = asyncio.run(rattler.solve(["conda-forge"], ["python=3.12"], virtual_packages=virtual))
    return [record for record in records if record.name.normalized not in _UNUSED_PACKAGES]


@pytest.fixture
def conda_prefix(user, _conda_records):
    """A real conda environment with only Python, which the test may delete."""
    prefix = user.dir / "conda"
    asyncio.run(rattler.install(_conda_records, prefix, show_progress=False))
    call("rm", "-r", *(path for pattern in _UNUSED_MODULES for path in prefix.glob(f"lib/python3.12/{pattern}")))
    return prefix


@pytest.fixture(scope="session")
def small_image(small_archive):
    """The name in the engine of an image with Python, and with the ENV of teams.IMAGE_ENV."""
    return small_archive.stem


@pytest.fixture(scope="session")
def small_archive(_shared_folder, docker_engine):
    """That image, as `docker save` writes it."""

    def make(folder):
        folder.mkdir()
        with teams.small_root(with_pip=False) as root:
            call("tar", "-cf", root.with_suffix(".tar"), "-C", root, ".")
            teams.import_image(docker_engine, "small", root.with_suffix(".tar"))
        with (folder / "small.tar").open("wb") as saved:
            saved.writelines(docker_engine.client.api.get_image("small"))

    return tools.once(_shared_folder / "small-image", make) / "small.tar"


@pytest.fixture(scope="session")
def pushed_image(_shared_folder, docker_engine, registry, small_image):
    name = f"{registry}/team/small"

    def push(mark):
        teams.push(docker_engine, small_image, name)
        mark.mkdir()

    tools.once(_shared_folder / "small-pushed", push)
    return name


@pytest.fixture(scope="session")
def small_sif(_shared_folder, apptainer):
    """Like small_image, and with pip."""
    build = (apptainer.program, "build", "--disable-cache", "--mksquashfs-args", "-comp zstd -Xcompression-level 1")

    def make(folder):
        folder.mkdir()
        with teams.small_root(with_pip=True) as root:
            script = root / ".singularity.d/env/10-team.sh"
            script.parent.mkdir(parents=True)
            script.write_text(f"export PATH=/opt/team/bin:/usr/bin:/bin GREETING={shlex.quote(teams.GREETING)}\n")
            call(*build, folder / "small.sif", root, env=apptainer.environment())

    return tools.once(_shared_folder / "small-sif", make) / "small.sif"


@pytest.fixture
def team(user, docker_engine):
    return teams.Team(user, docker_engine)
