"""`-o` and `rm` take nothing that the user did not name."""

from runpack.bundle import archive
from tests.stack.system import CHECKOUT


def test_build_and_export_replace_an_archive_only_with_force(lab):
    lab.build_training("--thin")
    lab.user.runpack("export", lab.bundle, "-o", lab.bundle)
    lab.user.write("paper.tar", (CHECKOUT / "tests/fixtures/format-1/archive.tar").read_bytes())
    assert "is an archive" in lab.refusal("export", lab.bundle, "-o", "paper.tar")
    assert "is an archive" in lab.refusal("build", "--thin", "-o", "../paper.tar", cwd=lab.project)
    lab.user.runpack("build", "--thin", "--force", "-o", "../paper.tar", cwd=lab.project)
    assert lab.ask("inspect", "paper.tar")["thin"] and "run/run.json" not in archive.index(lab.dir / "paper.tar")


def test_rm_refuses_to_orphan_a_run_that_read_its_outputs_unannounced(lab):
    job = "import os, shutil; shutil.copy(os.environ.get('A', 'a.py').replace('|', '/'), '/runpack/output/model')"
    lab.run_project({"a.py": job}, "--run-dir", lab.dir / "first", "--", "a.py")
    reader = lab.run("--env", f"A={lab.dir}/first/output/model".replace("/", "|"))  # so that only the watcher knows

    assert reader["id"] in lab.refusal("rm", "--yes", "first")
    lab.user.runpack("rm", "--yes", "--force", "first")
    assert not (lab.dir / "first").exists()
