"""Which environment counts as active, and which source folders it imports from."""

import json

import pytest

from runpack.base.errors import RunpackError
from runpack.freeze.image.environment import find_active
from tests.stack.tools import empty_venv


@pytest.fixture
def venv(tmp_path, monkeypatch):
    prefix = empty_venv(tmp_path / "venv")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    monkeypatch.setenv("PATH", f"{prefix}/bin:/usr/bin")
    return prefix


def test_of_two_active_environments_the_first_on_path_counts(venv, tmp_path, monkeypatch):
    other = empty_venv(tmp_path / "other")
    monkeypatch.setenv("CONDA_PREFIX", str(other))
    for first, second in ((venv, other), (other, venv)):
        monkeypatch.setenv("PATH", f"{first}/bin:{second}/bin")
        assert find_active().prefix == first


def test_a_venv_that_is_only_on_path_counts(venv, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    assert find_active().prefix == venv


def test_a_venv_whose_base_python_is_gone_is_refused(venv):
    for python in venv.glob("bin/python*"):
        python.unlink()
        python.symlink_to("/gone/python")
    with pytest.raises(RunpackError, match="no working bin/python"):
        find_active()


def test_every_style_of_editable_install_gives_its_project(venv, tmp_path):
    site = next(venv.glob("lib/python*/site-packages"))
    projects = [tmp_path / name for name in ("a b", "egg", "hook", "plain", "venv/src/clone")]
    for project in projects:
        (project / "src").mkdir(parents=True)
    modern, egg, hook, plain, clone = projects
    for project in (modern, clone):
        info = site / f"{project.name}-1.dist-info"
        info.mkdir()
        (info / "direct_url.json").write_text(json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}}))
    (site / "egg.egg-link").write_text(f"{egg}/src\n../")
    (site / "__editable___hook_finder.py").write_text(f"MAPPING: dict[str, str] = {{'m': '{hook}/m'}}\n")
    (site / "own").mkdir()
    (site / "paths.pth").write_text(f"# note\r\nimport os\r\n{modern}/src\r\n{plain}\r\nown\r\n/gone\r\n")
    assert find_active().source_dirs == tuple(projects)
