"""What runpack writes is never more readable than what went into it."""

import os
import stat
from pathlib import Path

import pytest

from tests.stack import account
from tests.stack.system import IS_ROOT, call

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can be a second user")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def can_read(uid, path):
    become = ("setpriv", f"--reuid={uid}", f"--regid={account.GID}", "--clear-groups")
    return "yes" in call(*become, "sh", "-c", 'test -r "$0" && echo yes; true', path)


def test_bundle_store_run_and_archive_are_as_readable_as_the_project_while_it_opens_up(lab):
    lab.user.use_own_store()
    project, bundles = lab.user.project({"a.py": ""}, "mine/project"), set()
    for above, of_file in ((0o700, 0o600), (0o750, 0o640), (0o711, 0o644)):
        project.parent.chmod(above)
        lab.user.runpack("build", "--thin", "-o", lab.bundle, "--", "a.py", cwd=project)
        run = lab.run()
        lab.user.runpack("export", run["id"], "-o", paper := lab.dir / f"paper-{above:o}.tar")
        lab.user.runpack("export", run["bundle"], "-o", full := lab.dir / f"full-{above:o}.tar")

        stored = (*lab.store.glob("blobs/*/*"), *lab.store.glob("bundles/*"))
        assert {mode(file) for file in (lab.bundle, paper, full)} == {of_file}
        assert {mode(file) for file in stored} == {of_file & 0o444}
        assert mode(run["folder"]) & 0o444 == of_file & 0o444
        assert {mode(folder) for folder in lab.store.glob("cache/*")} == {0o700}
        bundles.add(run["bundle"])
    assert len(bundles) == 1


def test_a_private_loose_file_or_bundle_passes_that_on(lab):
    config = lab.user.write("private/config.yaml", "a: 1")
    config.parent.chmod(0o700)
    lab.build({"a.py": ""}, "--thin", "--", "a.py", config)
    assert mode(lab.bundle) == 0o600
    lab.rebuild("--thin", "--", "a.py")
    assert mode(lab.run()["folder"]) == 0o755
    assert mode(lab.run("--", "--api-key", "0a1b2c3d4e")["folder"]) == 0o700
    lab.user.run("mv", lab.bundle, "private")
    assert mode(lab.ask("run", "private/bundle.tar")["folder"]) == 0o700


@needs_root
def test_two_users_with_private_projects_share_one_store(lab):
    store = account.make_folder(lab.dir / "lab")
    store.chmod(0o2775)
    env, owner, other, third = {"RUNPACK_HOME": str(store)}, account.UID, account.UID + 1, account.UID + 2
    script = 'umask 002; exec runpack "$@"'
    for name in ("first", "second"):
        lab.user.project({"a.py": "print('ran')"}, f"{name}/project").parent.chmod(0o700)

    def runpack(*arguments, cwd=None):
        return lab.user.run("sh", "-c", script, "sh", *arguments, cwd=cwd, env=env)

    def swap_users():
        """The stack has one account, so the files change hands instead."""
        for path in store.rglob("*"):
            os.lchown(path, other if path.lstat().st_uid == owner else owner, -1)
        for folder in store.glob("store/cache/*"):
            folder.rename(folder.with_suffix(f".{folder.stat().st_uid}"))

    runpack("build", "--thin", "-o", "../../first.tar", "--", "a.py", cwd="first/project")
    runpack("run", "first.tar")
    theirs = list(store.glob("store/blobs/*/*"))
    swap_users()
    runpack("build", "--thin", "-o", "../../second.tar", "--", "a.py", cwd="second/project")
    assert "ran" in runpack("run", "second.tar").stdout
    assert len(runpack("ls").stdout.splitlines()) == 2
    assert "warning" not in runpack("gc", "--yes").stderr

    assert all(can_read(other, blob) for blob in theirs)
    assert not any(can_read(third, blob) for blob in store.glob("store/blobs/*/*"))


def test_the_names_in_a_private_input_make_a_bundle_and_its_checkout_private(lab):
    data = lab.user.write("data/patient-17.bin", "").parent
    data.chmod(0o700)
    lab.build({"a.py": ""}, "--thin", "--input", f"data={data}", "--", "a.py")

    lab.user.runpack("checkout", lab.bundle, "restored")

    assert (mode(lab.bundle), mode(lab.dir / "restored")) == (0o600, 0o700)
