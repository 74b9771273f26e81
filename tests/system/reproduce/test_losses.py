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


def test_rm_refuses_to_take_or_orphan_another_run(lab):
    job = "import os, shutil; shutil.copy(os.environ.get('A', 'a.py').replace('|', '/'), '/runpack/output/model')"
    data = lab.user.write("data/a", "").parent
    lab.run_project({"a.py": job}, "--run-dir", lab.dir / "outer", "--input", f"data={data}", "--", "a.py")
    by_path = f"A={lab.dir}/outer/output/model".replace("/", "|")  # so that only the watcher knows
    uses = [("--from", "outer"), ("--path", "data=outer"), ("--env", by_path)]
    users = [lab.run(*flags)["id"] for flags in uses]

    lab.run("--run-dir", "outer/inner")
    assert "holds another run" in lab.refusal("rm", "--yes", "--force", "outer")
    lab.user.run("mv", "outer/inner", "outer/unlisted")
    assert "outer/unlisted" in lab.refusal("rm", "--yes", "outer")

    message = lab.refusal("rm", "--yes", "outer", "outer/unlisted")
    assert all(user in message for user in users)
    lab.user.runpack("rm", "--yes", "--force", "outer", "outer/unlisted")
    assert not (lab.dir / "outer").exists()
