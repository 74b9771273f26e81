import asyncio

import pytest
import rattler

from tests.image.builder import Builder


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
