import pytest

from tests.system.reproduce.lab import Lab


@pytest.fixture
def lab(user, tiny_venv):
    return Lab(user, tiny_venv)


@pytest.fixture
def slurm_lab(slurm_user, tiny_venv):
    return Lab(slurm_user, tiny_venv)
