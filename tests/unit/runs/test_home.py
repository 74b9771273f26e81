"""Which runs a home knows of."""

from pathlib import Path

from runpack.bundle import pins
from runpack.recipe.site import Site
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home


def test_a_pin_that_is_removed_while_the_runs_are_listed_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNPACK_HOME", str(tmp_path))
    home, kept, removed = Home(Site()), RunFolder(tmp_path / "kept"), RunFolder(tmp_path / "removed")
    home.store.root.mkdir(exist_ok=True)
    for folder in (kept, removed):
        folder.record.parent.mkdir(parents=True)
        folder.record.touch()
        pins.add(home.store, folder.path)
    readlink = Path.readlink
    monkeypatch.setattr(Path, "readlink", lambda pin: pins.remove(home.store, removed.path) or readlink(pin))

    assert home.run_folders() == [kept]
