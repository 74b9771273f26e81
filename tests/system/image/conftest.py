import asyncio

import pytest
import rattler

from tests.stack.system import call
from tests.system.image import teams
from tests.system.image.builder import Builder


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
    return prefix


@pytest.fixture(scope="session")
def small_image(docker_engine):
    """The name in the engine of an image with Python and pip, and with the ENV of teams.IMAGE_ENV."""
    with teams.small_root() as archive:
        return teams.import_image(docker_engine, "small", archive)


@pytest.fixture(scope="session")
def pushed_image(docker_engine, registry, small_image):
    return teams.push(docker_engine, small_image, f"{registry}/team/small")


@pytest.fixture(scope="session")
def small_sif(_session_folder, apptainer, docker_engine, small_image):
    archive, file = _session_folder / "small.tar", _session_folder / "small.sif"
    with archive.open("wb") as saved:
        saved.writelines(docker_engine.client.api.get_image(small_image))
    quick = ("--disable-cache", "--mksquashfs-args", "-comp zstd -Xcompression-level 1")
    call(apptainer.program, "build", *quick, file, f"docker-archive:{archive}", env=apptainer.environment())
    return file


@pytest.fixture
def team(user, docker_engine):
    return teams.Team(user, docker_engine)
