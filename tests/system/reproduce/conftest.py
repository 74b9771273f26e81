import pytest

from tests.support.experiments import ReproductionLab


@pytest.fixture
def lab(user, tiny_venv):
    return ReproductionLab(user, tiny_venv)


@pytest.fixture
def slurm_lab(slurm_user, tiny_venv):
    return ReproductionLab(slurm_user, tiny_venv)
