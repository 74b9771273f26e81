"""The commands open what the first format wrote."""

import shutil

from typer.testing import CliRunner

from runpack.cli import application
from tests.stack.system import CHECKOUT
from tests.support.trees import git

BUNDLE_ID = "eb140f395bb323c0359f1d996d48b2d0d5e76b50428011d0e099455d2f3ae5e8"
GIT = shutil.which("git")


def said(*words, code=0):
    result = CliRunner().invoke(application(list(words)), words, obj=[], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_the_first_format_still_opens(tmp_path, monkeypatch):
    for name in ("RUNPACK_HOME", "HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))  # with no Slurm
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(GIT)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "tests/fixtures/format-1", "old")

    assert BUNDLE_ID in said("inspect", "old/bundle.tar")
    assert "completed" in said("status", "old/run")
    assert "rate: 0.5 -> 0.25" in said("diff", "old/bundle.tar", "old/archive.tar", code=1)
    assert "results: identical" in said("diff", "old/archive.tar", "old/archive.tar")
    said("checkout", "old/archive.tar", "code")
    assert git("code", "status", "--porcelain") == "?? notes.txt\n"
