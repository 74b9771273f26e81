import pytest

from tests.support.submitting import Bench


@pytest.fixture
def bench(slurm_user, tiny_venv):
    slurm_user.activate(tiny_venv)
    return Bench(slurm_user)
