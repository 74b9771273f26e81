"""What someone else's bundle may not read."""

import pytest

from runpack.paths import trust
from runpack.recipe.site import Site
from runpack.runs.home import Home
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
