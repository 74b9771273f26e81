"""The agent starts often, so each role loads little."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runpack import agent
from runpack.agent.starting import which


@pytest.mark.parametrize("path", [None, "", "plain:folder:bin", "plain::bin", "folder"])
@pytest.mark.parametrize("program", ["tool", "bin/tool", "plain/tool", "sh", ""])
def test_a_program_is_found_as_by_shutil(tmp_path, monkeypatch, program, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder/tool").mkdir(parents=True)
    for name, mode in (("tool", 0o755), ("bin/tool", 0o755), ("plain/tool", 0o644)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(mode)
    assert which(program, path) == shutil.which(program, path=path)


@pytest.mark.parametrize(
    ("role", "spared"),
    [
        ("rank", "agent.watcher.watch agent.rendezvous agent.network hashlib pathlib shutil socket urllib"),
        ("task", "agent.batch agent.service agent.addresses pathlib urllib"),
        ("batch.roles", "agent.rendezvous agent.supervisor agent.batch.guests pathlib random"),
        ("batch.srun", "agent.watcher agent.batch.relay ctypes pathlib shutil socket subprocess"),
    ],
)
def test_a_role_loads_nothing_slow_that_only_others_need(role, spared):
    first = "batch.stand_ins" if role == "batch.srun" else "main"
    program = f"import sys; sys.path.append(sys.argv[1]); import agent.{first}, agent.{role}; print(*sys.modules)"
    argv = [sys.executable, "-I", "-S", "-c", program, Path(agent.__file__).parents[1]]
    loaded = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()
    assert f"agent.{role}" in loaded and not set(spared.split()) & set(loaded)
