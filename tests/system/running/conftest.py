import os
from pathlib import Path

import pytest

from tests.support.jobs import Lab


@pytest.fixture
def lab(user, tiny_venv):
    """On a machine with no Slurm."""
    return Lab(user, tiny_venv)


@pytest.fixture
def slurm_lab(slurm_user, tiny_venv):
    return Lab(slurm_user, tiny_venv)


@pytest.fixture
def torch_lab(slurm_user, train_venv):
    return Lab(slurm_user, train_venv)


@pytest.fixture
def memory_limit():
    """Puts a process under a memory limit, as a cluster that enforces --mem does."""
    version_1 = Path("/sys/fs/cgroup/memory")
    group = (version_1 if version_1.is_dir() else version_1.parent) / f"runpack-test-{os.getpid()}"

    def limit(pid, size):
        group.mkdir()
        (group / ("memory.limit_in_bytes" if version_1.is_dir() else "memory.max")).write_text(str(size))
        (group / "cgroup.procs").write_text(str(pid))

    yield limit
    if group.exists():
        group.rmdir()
