"""What someone else's bundle may not read or write."""

import pytest

from runpack.base.errors import RunpackError
from runpack.paths import trust
from runpack.recipe.site import Site
from runpack.runs.home import Home
from runpack.runs.record import Binding
from tests.support.trees import write


@pytest.mark.parametrize(
    ("variables", "holder"),
    [
        ({}, "home/.cache"),
        ({"HF_HOME": "{}/cache/huggingface"}, "cache"),
        ({"HF_HOME": "~/models/huggingface"}, "home/models"),
        ({"XDG_CACHE_HOME": "{}/cache"}, "cache"),
        ({"XDG_CACHE_HOME": "{}/cache"}, "home/.cache"),
    ],
)
def test_a_folder_that_holds_the_hugging_face_token_is_kept_from_strangers(tmp_path, monkeypatch, variables, holder):
    for name in ("HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in ({"HOME": "{}/home"} | variables).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    home = Home(Site(store=str(tmp_path / "store"), runs=str(tmp_path / "runs")))
    write(tmp_path / holder, {"huggingface/hub/model": ""})
    assert trust.danger_of_reading(str(tmp_path / holder), home) is None

    write(tmp_path / holder, {"huggingface/token": "made up"})

    assert trust.danger_of_reading(str(tmp_path / holder), home) == "may hold your keys or settings"
    assert trust.danger_of_reading(str(tmp_path / holder / "huggingface/hub"), home) is None


@pytest.mark.parametrize(
    ("kind", "source", "reason"),
    [
        ("input", "home/.ssh", "keys"),
        ("input", "/etc", "system"),
        ("mount", "runs", "runpack's own"),
        ("mount", "store", "runpack's own"),
        ("mount", "bin", "programs"),
    ],
)
def test_a_stranger_cannot_choose_a_delicate_path(tmp_path, monkeypatch, kind, source, reason):
    write(tmp_path, dict.fromkeys(["home/.ssh/id_rsa", "runs/a", "store/a", "bin/tool"], ""))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    home = Home(Site(store=str(tmp_path / "store"), runs=str(tmp_path / "runs")))
    path = str(tmp_path / source)
    asked = Binding(name="data", kind=kind, source=path, mount_points=("/data",), read_only=kind == "input")

    with pytest.raises(RunpackError, match=f", which .*{reason}"):
        trust.check([asked], {"data"}, [], home, "runpack run")
