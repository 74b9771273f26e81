"""`-o`, `rm` and `gc` take nothing that the user did not name."""

import shutil
from pathlib import Path

import pytest

from runpack.base.errors import RunpackError
from runpack.bundle import target
from runpack.bundle.archive import Entry
from runpack.bundle.readers import EVERYONE

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


def test_only_a_whole_bundle_is_replaced_without_force(tmp_path):
    bundle, archive = (Path(shutil.copy(FIXTURES / name, tmp_path)) for name in ("bundle.tar", "archive.tar"))
    (tmp_path / "cut.tar").write_bytes(archive.read_bytes()[:7000])
    (tmp_path / "t.py").write_text("print(1)")
    (tmp_path / "link").symlink_to(archive)
    (tmp_path / "dangling").symlink_to("nowhere")
    shutil.make_archive(tmp_path / "data", "tar", FIXTURES / "run")
    target.check(bundle, force=False)
    for file in set(tmp_path.iterdir()) - {bundle}:
        with pytest.raises(RunpackError, match="--force"):
            target.check(file, force=False)
        target.check(file, force=True)


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    file, entries = tmp_path / "out.tar", [Entry("a", FIXTURES / "bundle.tar")]
    with pytest.raises(RunpackError, match="is not a bundle"):
        target.write(file, entries, lambda _amount: file.write_text("mine"), EVERYONE, force=False)
    assert file.read_text() == "mine" and list(tmp_path.iterdir()) == [file]


def test_build_and_export_replace_an_archive_only_with_force(lab):
    lab.build_training("--thin")
    lab.user.runpack("export", lab.bundle, "-o", lab.bundle)
    run = lab.run()["id"]
    lab.user.runpack("export", run, "-o", "paper.tar")
    assert "is an archive" in lab.refusal("export", run, "-o", "paper.tar")
    assert "is an archive" in lab.refusal("build", "--thin", "-o", "../paper.tar", cwd=lab.project)
    assert "is not a bundle" in lab.refusal("build", "-o", "train.py", cwd=lab.project)
    lab.user.runpack("build", "--thin", "--force", "-o", "../paper.tar", cwd=lab.project)
    assert lab.ask("inspect", "paper.tar")["thin"]


def test_rm_refuses_to_take_or_orphan_another_run(lab):
    lab.build({"a.py": ""}, "--thin", "--input", f"data={lab.user.write('data/a', '').parent}", "--", "a.py")
    lab.run("--run-dir", "outer")
    lab.run("--run-dir", "outer/inner")
    assert "holds another run" in lab.refusal("rm", "--yes", "--force", "outer")
    lab.user.run("mv", "outer/inner", "outer/unlisted")
    assert "outer/unlisted" in lab.refusal("rm", "--yes", "outer")

    users = [lab.run(*flags)["id"] for flags in (("--from", "outer"), ("--path", "data=outer"))]
    message = lab.refusal("rm", "--yes", "outer", "outer/unlisted")
    assert all(user in message for user in users)
    lab.user.runpack("rm", "--yes", "--force", "outer", "outer/unlisted")
    assert not (lab.dir / "outer").exists()


def test_gc_keeps_what_a_run_that_is_out_of_reach_needs(lab):
    lab.build_training()
    lab.user.use_own_store()
    lab.user.write("data/c.txt", "7")
    run = lab.run("--run-dir", "disk/runs/one")
    lab.user.runpack("rm", "--yes", run["bundle"])
    lab.user.run("mv", "disk", "unmounted")
    assert lab.ask("gc", "--yes")["freed"] == 0
    lab.user.run("mv", "unmounted", "disk")
    lab.user.runpack("export", run["id"], "-o", "paper.tar")
