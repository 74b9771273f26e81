"""The mounts of a run that sees the host's data."""

from runpack.base.shell import ScriptPath
from runpack.paths.host_data import HostData
from runpack.paths.mounts import Mount, plan_mounts
from tests.support.planning import load, plan


def mounts_over(host, tmp_path, *bound):
    manifest = plan(load(tmp_path, "command: train.py")).request.manifest
    mounts = plan_mounts(manifest, bound, (), ScriptPath.of("/agent"), host)
    return {mount.target: mount for mount in mounts if not mount.target.startswith("/runpack")}


def test_frozen_folders_cover_the_live_ones_under_each_name_that_a_link_at_the_top_gives(tmp_path):
    real = {name: f"/gpfs{name}" for name in ("/home", "/home/me/project", "/home/me/venv")}

    mounts = mounts_over(HostData(("/gpfs", "/home"), (), real), tmp_path)

    for top in ("/home", "/gpfs/home"):
        assert mounts[f"{top}/me/project"].source == ScriptPath("run", "work/project")
        assert mounts[f"{top}/me/venv"].is_layer


def test_only_what_differs_from_the_host_gets_a_mount_of_its_own(tmp_path):
    def bind(source, target, read_only=False):
        return Mount(ScriptPath.of(source), target, read_only)

    same, hidden = bind("/scratch/a", "/scratch/a"), bind("/home/me/project/data", "/home/me/project/data")
    moved, read_only = bind("/scratch/new", "/scratch/b"), bind("/scratch/c", "/scratch/c", True)
    unshown = bind("/var/data", "/var/data")

    mounts = mounts_over(HostData(("/home", "/scratch"), (), {}), tmp_path, same, hidden, moved, read_only, unshown)

    assert same.target not in mounts
    assert [mounts[mount.target] for mount in (hidden, moved, read_only, unshown)] == [
        hidden,
        moved,
        read_only,
        unshown,
    ]
