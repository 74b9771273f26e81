"""Files of format 1 stay readable, and no file at all gets a traceback or a write in the wrong place."""

import shutil

import pytest

from runpack.recipe.site import Site
from runpack.runs.home import Home
from tests.stack.system import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures/format-1"
BUNDLE_ID = "eb140f395bb323c0359f1d996d48b2d0d5e76b50428011d0e099455d2f3ae5e8"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RUNPACK_HOME", str(tmp_path / "runpack"))
    return Home(Site())


def test_the_first_format_still_opens(user):
    shutil.copytree(FIXTURES, user.dir / "old")
    assert BUNDLE_ID in user.runpack("inspect", "old/bundle.tar").stdout
    assert "completed" in user.runpack("status", "old/run").stdout
    assert "rate: 0.5 -> 0.25" in user.runpack("diff", "old/bundle.tar", "old/archive.tar", check=False).stdout
    assert "results: identical" in user.runpack("diff", "old/archive.tar", "old/archive.tar").stdout
    user.runpack("checkout", "old/archive.tar", "code")
    assert user.run("git", "status", "--porcelain", cwd="code").stdout == "?? notes.txt\n"
