"""`-o`, `rm` and `gc` take nothing that the user did not name."""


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
    code = {"a.py": "open('/runpack/output/model', 'w').write('1')"}
    lab.build(code, "--thin", "--input", f"data={lab.user.write('data/a', '').parent}", "--", "a.py")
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
