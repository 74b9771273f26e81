"""Whatever image a team has builds, runs with its own ENV and PATH, and is not built twice."""

import base64
import gzip
import hashlib
import json

from tests.stack import account, engine
from tests.system.image import teams
from tests.system.image.teams import LOGIN, REPORT, REPORTED


def builds_once_and_runs(team, image, first_line="Building"):
    assert first_line in team.build(image).stderr
    assert team.python(REPORT) == REPORTED
    assert "setuptools==" in team.member("requirements.txt")
    assert first_line not in team.build(image, "again.tar").stderr
    assert team.image("again.tar") == team.image()


def test_a_moved_tag_does_not_change_an_old_bundle(team, registry, small_image):
    user, name = team.user, teams.push(team.engine, small_image, f"{registry}/team/moving")
    assert "it is private" in team.refusal(f"docker://{name}")
    login = base64.b64encode(":".join(engine.LOGIN.values()).encode()).decode()
    user.write(user.home / ".docker/config.json", json.dumps({"auths": {registry: {"auth": login}}}))
    assert "has no image" in team.refusal(f"docker://{name}:typo")
    builds_once_and_runs(team, f"docker://{name}")
    old = team.image()["resolved"]
    assert old.removeprefix("docker://") in team.engine.client.images.get(name).attrs["RepoDigests"]

    container = team.engine.client.containers.create(small_image, "true")
    teams.push(team.engine, container.commit(changes=["ENV GREETING=moved"]).id, name)
    container.remove()
    team.build(f"docker://{name}", "new.tar")
    assert team.python(REPORT, "new.tar") == "moved /opt/team/bin"
    assert team.python(REPORT) == REPORTED
    team.build(old, "by-digest.tar")
    assert team.image("by-digest.tar")["base"] == team.image()["base"]


def test_a_sif_in_a_registry_arrives_as_it_was_pushed(team, registry, small_sif):
    team.user.env |= LOGIN
    team.user.run("apptainer", "push", "--allow-unsigned", small_sif, f"oras://{registry}/team/sif:1")
    builds_once_and_runs(team, f"oras://{registry}/team/sif:1")
    assert "@sha256:" in team.image()["resolved"]


def test_an_image_of_the_engine(team, small_image):
    team.use_engine()
    builds_once_and_runs(team, f"docker-daemon://{small_image}")
    assert team.python(REPORT, "bundle.tar", "--runtime", "docker") == REPORTED
    assert "No such image" in team.refusal("docker-daemon://absent")


def test_a_docker_archive(team, small_archive):
    team.write("saved:1.tar.gz", gzip.compress(small_archive.read_bytes(), 0))
    builds_once_and_runs(team, "saved:1.tar.gz")
    assert team.python("import os; print(os.environ['PRICE'])") == "$HOME"
    team.write("cut.tar", small_archive.read_bytes()[:5_000_000])
    assert "not a whole tar file" in team.refusal("docker-archive:cut.tar")


def test_an_oci_archive(team, small_archive):
    """Docker 20.10 cannot write one, so this is its archive laid out as the OCI's."""
    folder = account.make_folder(team.user.dir / "saved")
    team.user.run("tar", "-xf", small_archive, "-C", folder)
    (saved,) = json.loads((folder / "manifest.json").read_text())

    def blob(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        team.write(f"oci/blobs/sha256/{digest}", content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    config = blob("config.v1+json", (folder / saved["Config"]).read_bytes())
    layers = [blob("layer.v1.tar+gzip", gzip.compress((folder / name).read_bytes(), 0)) for name in saved["Layers"]]
    manifest = blob("manifest.v1+json", json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode())
    team.write("oci/index.json", json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    layout = team.write("oci/oci-layout", '{"imageLayoutVersion": "1.0.0"}').parent
    team.user.run("tar", "-cf", "../oci.tar", ".", cwd=layout)
    builds_once_and_runs(team, "oci.tar")


def test_a_sandbox_and_the_same_files_from_enroot(team, small_sif):
    user, root = team.user, team.write("note", "").with_name("sandbox")
    user.run("apptainer", "build", "--sandbox", root, small_sif)
    user.run("rm", "-r", "pip", "setuptools", "pkg_resources", cwd=root / "usr/lib/python3/dist-packages")  # for speed
    builds_once_and_runs(team, "sandbox", "Packing")
    user.write(root / "opt/added", "edited")
    team.build("sandbox")
    assert team.python("print(open('/opt/added').read())") == "edited"

    user.run("sh", "-c", "rm -rf .[a-z]* singularity environment", cwd=root)
    user.write(root / "etc/environment", f"PATH=/opt/team/bin:/usr/bin:/bin\nGREETING={teams.GREETING}\n")
    user.run("mksquashfs", root, root.with_name("image.sqsh"), "-comp", "lz4")
    builds_once_and_runs(team, "image.sqsh")


def test_a_definition_file_is_built_without_root_and_again_only_when_an_input_changes(team, pushed_image):
    lines = ["Bootstrap: docker", "From: {{ BASE }}", "%files", "  in*.txt /opt/", "%post", "  id -u >>/opt/input.txt"]
    team.write("team.def", "\ufeff" + "\r\n".join([*lines, ""]))
    team.write("input.txt", "one ")
    team.user.env |= LOGIN
    image = {"from": "team.def", "args": {"BASE": pushed_image}}
    builds_once_and_runs(team, image)
    assert team.image()["resolved"].startswith(f"{pushed_image}@sha256:")
    team.write("input.txt", "two ")
    team.build(image)
    assert team.python("print(open('/opt/input.txt').read())") == "two 0"


def test_a_failed_build_shows_the_last_lines_and_leaves_nothing(team, small_archive, pushed_image):
    user = team.user
    user.use_own_store()
    temporary = account.make_folder(user.dir / "temporary")
    user.env["APPTAINER_TMPDIR"] = str(temporary)
    header = f"Bootstrap: docker\nFrom: {pushed_image}\n"
    team.write("bad.def", f"{header}%post\n  echo no $((6 * 7)) here\n  exit 3\n")
    assert "| no 42 here" in team.refusal("bad.def", env=LOGIN)
    assert list(temporary.iterdir()) == []
    with user.mounted(temporary, "-t", "tmpfs", "-o", "size=5m", "tmpfs"):
        assert "Set APPTAINER_TMPDIR" in team.refusal(str(small_archive))
    assert [file for file in user.dir.glob("runpack-home/**/*") if file.stat().st_size > 1e6] == []


def test_a_source_that_cannot_work_is_named(team):
    assert "needs an image to start from" in team.refusal({"requirements": "requirements.txt"})
