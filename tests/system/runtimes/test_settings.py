"""Under a site's apptainer.conf, a bundle runs in whatever form it may, or is refused before the job."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.stack import account
from tests.stack.system import IS_ROOT, call
from tests.system.runtimes.bundles import PROGRAM, first_on_path, own_small_store, run, seen

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can give the user's host a file system or a group")


def changed(original, lines):
    """The text of a settings file, with `lines` in place of what it says of them."""
    names = {line.partition(" =")[0] for line in lines} - {"bind path"}
    kept = [line for line in original.read_text().splitlines() if line.partition(" =")[0] not in names]
    return "\n".join([*kept, *lines, ""])


@pytest.fixture
def configure(user, apptainer, old_singularity):
    """Always the same files, so what was learnt under the last settings has to be noticed as outdated."""

    def configure(*lines):
        """Returns the variables that choose Singularity 3.8 with the same settings."""
        for name, prefix in (("apptainer", apptainer.prefix), ("singularity", Path(old_singularity).resolve().parent)):
            user.write(f"{name}.conf", changed(prefix / f"etc/{name}/{name}.conf", lines))
        user.env["APPTAINER_CONFIG_FILE"] = f"{user.dir}/apptainer.conf"
        return first_on_path(user, old_singularity) | {"SINGULARITY_CONFIG_FILE": f"{user.dir}/singularity.conf"}

    return configure


def forms_in(user, name):
    """Of the base and of the layer, as that run's script has them."""
    script = (user.dir / name / "job.sh").read_text()
    layer, base = re.findall(r"\$store/(?:blobs/sha256|converted)/\w{64}\.?(\w*)", script.partition("container=(")[2])
    return base, layer


def test_a_bundle_from_below_a_sites_bind_runs_when_its_paths_are_gone_or_closed(user, build, configure):
    user.run("mkdir", "disk")
    with user.mounted("/srv", "--bind", user.dir / "disk"):
        user.run("python3", "-m", "venv", "--without-pip", "/srv/alice/venv")
        user.run("mkdir", "/srv/alice/code")
        user.write("disk/alice/code/runpack.yaml", "command: python main.py")
        user.write(
            "disk/alice/code/main.py", "import os, sys; print('in', os.getcwd(), sys.prefix, os.listdir('/srv'))"
        )
        user.activate("/srv/alice/venv")
        user.runpack("build", "--thin", "-o", user.dir / "bundle.tar", cwd="/srv/alice/code")
        user.run("rm", "-r", "/srv/alice")
        user.run("mkdir", "/srv/data")

        def sees(*flags, **env):
            output = user.runpack("run", "bundle.tar", *flags, env=env).stdout
            assert os.listdir(user.dir / "disk") == ["data"]
            assert "in /srv/alice/code /srv/alice/venv" in output and "WARNING" not in output
            return "'data'" in output

        old = configure("bind path = /srv/", "mount hostfs = yes")
        assert sees()
        assert not sees("--isolated")
        assert not sees("--isolated", **old)
        os.chown(user.dir / "disk", 0, 0)  # as a colleague's folder is
        assert sees()

        by_module = f"export APPTAINER_CONFIG_FILE={user.env.pop('APPTAINER_CONFIG_FILE')} APPTAINER_BIND=/srv"
        assert not sees("--isolated", "--site", user.write("site.yaml", f"setup: {by_module}"))


def test_each_kind_of_image_that_a_site_forbids_gives_way_to_another(user, build, configure):
    with own_small_store(user):
        bundle = build(user)

    def forms_without(name, *kinds):
        configure(*(f"allow container {kind} = no" for kind in kinds))
        done = run(user, bundle, name)
        assert seen(user, name)["code"] == "frozen\n" and "could not start" not in done.stderr
        return *forms_in(user, name), "Converting" in done.stderr

    assert forms_without("only-sif", "squashfs", "dir") == ("", "folder", True)
    assert forms_without("only-squashfs", "sif", "dir") == ("squashfs", "", True)
    assert forms_without("only-dir", "sif", "squashfs") == ("folder", "folder", True)
    assert forms_without("again", "sif", "squashfs") == ("folder", "folder", False)


def test_limits_on_where_images_lie_and_whose_they_are(user, build, configure):
    with own_small_store(user):
        bundle = build(user, "import os; print('from', os.environ['SINGULARITY_CONTAINER'])")
    store = Path(user.env["RUNPACK_HOME"], "store")
    allowed = account.make_folder(user.dir / "allowed")

    def refusal():
        done = run(user, bundle, "refused", check=False)
        assert done.returncode == 2 and not (user.dir / "refused").exists()
        return " ".join(done.stderr.split())

    configure("user bind control = no")
    assert "apptainer.conf has `user bind control = no`" in refusal()
    configure("allow container dir = no")
    with user.without("/dev/fuse"):
        assert "`allow container dir = no`, and no image starts here" in refusal()
    configure(f"limit container paths = {allowed}")
    assert f"`store` in a site file, to a folder below {allowed}" in refusal()
    doctor = user.runpack("doctor", check=False)
    assert doctor.returncode and "`limit container paths" in " ".join(doctor.stdout.split())

    site = user.write("site.yaml", f'install_image: cp "$image" {allowed}/x.sif && echo {allowed}/x.sif')
    assert f"from {allowed}/x.sif" in run(user, bundle, "installed", "--site", site).stdout

    configure(
        f"limit container paths = {store}", "limit container owners = researcher", "limit container groups = researcher"
    )
    blobs = [blob for blob in store.glob("blobs/sha256/*") if blob.stat().st_size > 4000]
    for blob in blobs:
        os.chown(blob, -1, 0)
    assert "could not start" not in run(user, bundle, "inside").stderr
    assert forms_in(user, "inside") == ("", "")


def test_a_runtime_that_mounts_only_gzip_gets_gzip_images_that_fit_into_its_loop_devices(user, build, configure):
    """Singularity 3.8 takes the same path for root as it does where it is setuid."""
    with own_small_store(user), user.mounted("/mnt", "-t", "tmpfs", "tmpfs"):
        user.run("python3", "-m", "venv", "--without-pip", "/mnt/venv")
        mounts = "print('on', [line.split()[0] for line in open('/proc/self/mounts') if ' /mnt/venv ' in line])"
        bundle = build(user, PROGRAM + mounts, venv="/mnt/venv")
    home, site = user.dir / "home-of-root", user.write("site.yaml", f"binds: {user.home}:/mnt\n")
    shutil.copytree(f"{user.env['RUNPACK_HOME']}/store/blobs", home / "store/blobs", copy_function=os.link)

    def is_on_a_loop_device(name, *lines, flags=()):
        env = user.env | configure(*lines)
        env |= {"RUNPACK_HOME": str(home), "SINGULARITY_NO_PRIVS": "true", "API_TOKEN": "token"}
        call("runpack", "run", bundle, "--local", "--isolated", "--run-dir", user.dir / name, *flags, env=env)
        assert seen(user, name)["python"] == "/mnt/venv/bin/python"
        return "on ['/dev/loop" in (user.dir / name / "logs/job.log").read_text()

    def forms():
        return sorted(file.suffix for file in (home / "store/converted").iterdir())

    assert is_on_a_loop_device("plain") and forms() == [".gzip", ".gzip"]
    assert not is_on_a_loop_device("layer-inside-a-bind", flags=("--site", site))
    assert forms() == [".folder", ".gzip", ".gzip"]
    assert is_on_a_loop_device("shared", "max loop devices = 15", "shared loop devices = yes")
    assert not is_on_a_loop_device("few", "max loop devices = 15")
