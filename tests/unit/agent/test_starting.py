"""What the agent does for itself, to spare each start a module of the standard library."""

import shutil

import pytest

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
