import asyncio
import shlex
import shutil

import pytest
import rattler

from tests.stack.system import call
from tests.system.image import teams
from tests.system.image.builder import Builder

# Each freeze would compile or pack these anew.
_UNUSED_OF_CONDA = "idlelib lib2to3 pydoc_data tkinter turtledemo ensurepip unittest asyncio multiprocessing xml xmlrpc"


@pytest.fixture
def builder(user):
    return Builder(user)


@pytest.fixture(scope="session")
def _conda_records():
    virtual = rattler.VirtualPackage.detect()
    return asyncio.run(rattler.solve(["conda-forge"], ["python=3.12"], virtual_packages=virtual))


@pytest.fixture
def conda_prefix(user, _conda_records):
    """A real conda environment with only Python, which the test may delete."""
    prefix = user.dir / "conda"
    asyncio.run(rattler.install(_conda_records, prefix, show_progress=False))
    for name in _UNUSED_OF_CONDA.split():
        shutil.rmtree(prefix / "lib/python3.12" / name, ignore_errors=True)
    return prefix


@pytest.fixture(scope="session")
def small_image(docker_engine):
    """The name in the engine of an image with Python, and with the ENV of teams.IMAGE_ENV."""
    with teams.small_root(with_pip=False) as root:
        call("tar", "-cf", root.with_suffix(".tar"), "-C", root, ".")
        return teams.import_image(docker_engine, "small", root.with_suffix(".tar"))


@pytest.fixture(scope="session")
def pushed_image(docker_engine, registry, small_image):
    return teams.push(docker_engine, small_image, f"{registry}/team/small")


@pytest.fixture(scope="session")
def small_archive(_session_folder, docker_engine, small_image):
    """As `docker save` writes it."""
    with (_session_folder / "small.tar").open("wb") as saved:
        saved.writelines(docker_engine.client.api.get_image(small_image))
    return _session_folder / "small.tar"


@pytest.fixture(scope="session")
def small_sif(_session_folder, apptainer):
    """Like small_image, and with pip."""
    file, quick = _session_folder / "small.sif", ("--mksquashfs-args", "-comp zstd -Xcompression-level 1")
    with teams.small_root(with_pip=True) as root:
        script = root / ".singularity.d/env/10-team.sh"
        script.parent.mkdir(parents=True)
        script.write_text(f"export PATH=/opt/team/bin:/usr/bin:/bin GREETING={shlex.quote(teams.GREETING)}\n")
        call(apptainer.program, "build", "--disable-cache", *quick, file, root, env=apptainer.environment())
    return file


@pytest.fixture
def team(user, docker_engine):
    return teams.Team(user, docker_engine)
