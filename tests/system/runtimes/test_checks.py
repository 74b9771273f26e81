"""What `doctor` learns about the runtimes."""

from runpack.recipe.site import Site
from runpack.runtimes.table import examine


def test_each_lack_is_named_with_its_fix(old_singularity, docker_engine, monkeypatch, tmp_path):
    def checks(folder, docker_host):
        monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
        monkeypatch.setenv("DOCKER_HOST", docker_host)
        return {check.name: check for check in examine(Site())}

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    old = checks(old_singularity, docker_engine.address)
    assert [name for name, check in old.items() if not check.ok] == ["zstd"]
    assert "3.8" in old["runtime"].detail

    bare = checks(tmp_path, f"unix://{tmp_path}/none")
    assert (bare["runtime"].ok, bare["runtime"].required, bare["Docker"].ok) == (False, True, False)
    assert "runpack setup" in bare["runtime"].fix
