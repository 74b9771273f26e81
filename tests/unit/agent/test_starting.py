"""The agent starts often, so each role loads little."""

import subprocess
import sys
from pathlib import Path

import pytest

from runpack import agent


@pytest.mark.parametrize(
    ("role", "spared"),
    [
        ("rank", "agent.watcher.watch agent.rendezvous agent.network hashlib pathlib socket"),
        ("task", "agent.batch agent.service agent.addresses pathlib"),
        ("batch.roles", "agent.rendezvous agent.supervisor agent.batch.guests pathlib random"),
        ("batch.srun", "agent.watcher agent.batch.relay ctypes pathlib socket subprocess"),
    ],
)
def test_a_role_loads_nothing_slow_that_only_others_need(role, spared):
    first = "batch.stand_ins" if role == "batch.srun" else "main"
    program = f"import sys; sys.path.append(sys.argv[1]); import agent.{first}, agent.{role}; print(*sys.modules)"
    argv = [sys.executable, "-I", "-S", "-c", program, Path(agent.__file__).parents[1]]
    loaded = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()
    assert f"agent.{role}" in loaded and not set(spared.split()) & set(loaded)
