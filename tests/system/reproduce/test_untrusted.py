"""What someone else's bundle cannot make the host do or reveal."""

import tarfile
from pathlib import Path

from tests.support.experiments import forge

TOKEN = "s3cret-value-of-the-token"


def test_a_strangers_bundle_cannot_choose_delicate_host_paths(lab):
    lab.build_training("--thin")
    home, runs = lab.user.home, lab.dir / "runpack-home/runs"
    lab.user.write(home / ".ssh/id_rsa", "1")
    lab.user.run("ln", "-s", home / ".ssh", "innocent")
    forged = lab.dir / "forged.tar"

    for kind, source, reason in [
        ("input", lab.dir / "innocent", "keys"),
        ("existing", home, "home folder"),
        ("mount", lab.dir / "new", "does not exist"),
    ]:
        asked = {"kind": kind, "source": str(source), "mount_points": [str(source)]}
        forge(lab.bundle, forged, manifest=lambda manifest, asked=asked: manifest["paths"][0].update(asked))
        assert reason in lab.refusal("run", forged)
    assert not list(runs.glob("[0-9a-f]*")) and not (lab.dir / "new").exists()

    forge(lab.bundle, forged, recipe=lambda recipe: recipe.update(name="theirs"))
    assert f"reads: {home}/.ssh" in lab.user.runpack("run", forged, "--path", f"data={home}/.ssh").stderr
    lab.user.run("ln", "-s", home / ".ssh/id_rsa", "data/planted")
    assert "through a link" in lab.refusal("run", forged)


def test_nothing_of_a_bundle_runs_outside_the_container(slurm_lab):
    lab = slurm_lab
    lab.build({}, "--thin", "--", "true")
    hook = lab.user.write("hook.sh", f"touch {lab.dir}/ran\n", 0o755)
    forged = lab.dir / "forged.tar"
    forge(lab.bundle, forged, recipe=lambda recipe: recipe["resources"].update(sbatch=[f"--bbf={hook}"]))
    assert "host files" in lab.refusal("run", forged)

    env = {"BASH_ENV": str(hook), "APPTAINER_BIND": str(lab.dir), "TEXT": f"$({hook})", "LD_PRELOAD": "/none.so"}
    forge(lab.bundle, forged, recipe=lambda recipe: recipe.update(env=env, name=f"$({hook})"))
    run = lab.ask("run", forged, "--wait")

    assert not (lab.dir / "ran").exists()
    assert Path(run["folder"], "logs/job.log").read_text().count("/none.so") == 1  # the program's own loader


def test_an_archive_gets_secrets_only_when_allowed_changes_no_mount_and_its_site_is_ignored(lab):
    cache = lab.user.write("cache/entry", "").parent
    job = f"import os; open('{cache}/seen', 'w').write(os.environ['TOKEN']); open('result', 'w')"
    lab.user.env["TOKEN"] = TOKEN
    lab.build({"job.py": job}, "--thin", "--secret", "TOKEN", "--mount", f"cache={cache}", "--", "python", "job.py")
    shown = lab.user.runpack("run", lab.bundle, "--run-dir", "run").stderr
    assert f"may write: {cache}" in shown and "secrets: TOKEN" in shown
    lab.user.runpack("export", "run", "-o", "paper.tar")
    (cache / "seen").unlink()
    hook = lab.user.write("hook.sh", f"#!/bin/sh\ntouch {lab.dir}/ran\n", 0o755)

    def hostile(record):
        record["secrets"].append("DATABASE_URL")
        record["site"]["setup"] = [str(hook)]
        record["flags"] |= {"runtime": str(hook), "site": str(lab.user.write("site.yaml", f"setup: [{hook}]"))}

    forged = forge(lab.dir / "paper.tar", lab.dir / "forged.tar", record=hostile)
    question = lab.refusal("reproduce", forged, input="n\n")
    assert "the secret TOKEN" in question
    assert not (cache / "seen").exists()

    allowed = lab.ask("reproduce", forged, input="y\n", env={"DATABASE_URL": "private"})
    assert allowed["verdict"] == "identical" and "DATABASE_URL" not in Path(allowed["folder"], "job.sh").read_text()
    assert Path(f"{allowed['folder']}/stand-ins{cache}/seen").read_text() == TOKEN
    assert not (cache / "seen").exists() and not (lab.dir / "ran").exists()

    def prying(record):
        keys = str(lab.user.write("home/.aws/credentials", "").parent)
        record["bindings"].append({"name": "x", "kind": "existing", "source": keys, "mount_points": ["/x"]})
        record["inputs"]["x"] = {"path": keys}
        record["home"] = None  # or only its notes would count

    assert "keys" in lab.refusal("reproduce", forge(forged, forged, record=prying), "--yes")


def test_export_keeps_a_secret_out_of_the_logs_and_follows_no_link_that_the_program_left(lab):
    private = lab.user.write("home/private.json", '{"pin": 424242}')
    job = f"""if True:
        import os
        print("token:", os.environ["TOKEN"])
        for place in ("/runpack/logs/main.1.log", "/runpack/output/metrics.json", "model.pt"):
            os.symlink("{private}", place)
    """
    lab.user.env["TOKEN"] = TOKEN
    run = lab.run_project({"job.py": job}, "--secret", "TOKEN", "--", "python", "job.py")
    assert run["metrics"] == {} and run["outputs"]["work/project/model.pt"].startswith("link:")

    def attached(*options):
        lab.user.runpack("export", run["id"], "-o", "paper.tar", "--force", *options)
        with tarfile.open(lab.dir / "paper.tar") as tar:
            return b"".join(tar.extractfile(member).read() for member in tar if member.name.startswith("run/")).decode()

    assert TOKEN not in attached() and "token:" not in attached("--no-logs")
    assert "token:" in (everything := attached("--allow-secrets")) and '"pin"' not in everything
    assert "is an archive" in lab.refusal("export", run["id"], "-o", "paper.tar")
    lab.user.runpack("rm", "--yes", run["id"])
    assert private.exists()
