import os
from types import SimpleNamespace

import pytest

from runpack.base.report import Reporter
from runpack.freeze.learned import Learned, learned
from runpack.job.lessons import Lesson, Lessons
from runpack.runs.folder import RunFolder


@pytest.fixture
def teach(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    run = SimpleNamespace(whole_folder=RunFolder(tmp_path), record=SimpleNamespace(whole_id="a"))

    def taught(kind, paths, is_expected=True, takes_software=True):
        if is_expected:
            Lessons.of(tmp_path).expect(run)
        Lessons.of(tmp_path).learn(run, [Lesson(kind=kind, path=str(path), run="a") for path in paths])
        return learned(tmp_path, takes_software, Reporter())

    return taught


def test_a_build_takes_missed_software_but_nothing_private_or_of_the_site(teach, tmp_path):
    public, private = os.path.realpath("/etc/os-release"), tmp_path / "model.cfg"
    private.touch(0o600)
    assert teach("software", [public, "/etc/passwd", private, "/usr/share/gone"]).software == [public]
    assert teach("program", ["sh", "uninstalled"]).software == [public, "sh"]
    assert teach("program", [], takes_software=False) == Learned()


def test_a_build_sorts_unfrozen_code_and_leaves_credentials_out(teach, tmp_path):
    texts = {"pkg/__init__.py": "", "venv/pyvenv.cfg": "", "x.sh": "", "login.sh": "DB_PASSWORD=" + "horse-battery9"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = teach("unfrozen", [tmp_path / name for name in ("pkg", "venv", "x.sh", "login.sh", "gone.py")])
    assert found == Learned([str(tmp_path / "venv")], [tmp_path / "pkg"], [tmp_path / "x.sh"])


def test_a_run_that_was_not_submitted_here_teaches_nothing(teach):
    assert teach("program", ["sh"], is_expected=False) == Learned()
