"""Layers that a node has unpacked."""

import shutil

from tests.stack import tools, wait_for
from tests.support.jobs import Lab, Run
from tests.system.runtimes.bundles import own_small_store

PROGRAM = """
import json, os, sys, time
kind = [row.split(" - ")[1].split()[0] for row in open("/proc/self/mountinfo") if row.split()[4] == sys.prefix][-1]
tree = [
    [name, *(os.lstat(f"{folder}/{name}")[field] for field in (0, 6, 8))]
    for folder, _, names in os.walk(sys.prefix) for name in names
]
seen = {"rank": os.environ["RANK"], "is_unpacked": "fuse" not in kind, "tree": tree}
seen |= {"open": os.listdir("/proc/self/fd"), "is_writable": os.access(sys.prefix, os.W_OK)}
with open(f"{os.environ['RUNPACK_OUTPUT']}/probe-main-{seen['rank']}.json", "w") as file:
    json.dump(seen, file)
while sys.argv[1:] and not os.path.exists(f"{os.environ['RUNPACK_OUTPUT']}/go"):
    time.sleep(0.05)
"""


def built(user):
    """With an environment that no other test has run."""
    venv = tools.empty_venv(user.dir / "venv")
    for number in range(30):
        (venv / f"file-{number}").write_text(str(user.dir))
    lab = Lab(user, venv).project("command: python main.py\nlauncher: srun", main=PROGRAM)
    lab.build()
    return lab


def unpacked(run):
    return [seen["is_unpacked"] for seen in run.probes()]


def test_later_jobs_see_the_same_files_in_the_same_order_from_the_nodes_own_disk(slurm_user):
    lab = built(slurm_user)
    memory, disk = (
        lab.site("node_cache: /dev/shm"),
        lab.site(f"node_cache: /run/scratch/$USER-{slurm_user.dir.name}", "disk"),
    )
    shape = ("--nodes", "2", "--procs-per-node", "2", "--gpus-per-node", "0")

    in_memory = lab.run("--site", memory, *shape)
    first, second = (lab.run("--site", disk, *shape) for _ in range(2))

    assert in_memory.log.count("goes without node_cache") == 2 and unpacked(in_memory) == [False] * 4
    assert unpacked(first) == [False] * 4 and unpacked(second) == [True] * 4
    assert [seen | {"is_unpacked": False} for seen in second.probes()] == first.probes()


def test_by_default_the_copies_are_in_the_store_until_gc_takes_their_layer(user):
    with own_small_store(user):
        lab = built(user)
    runs = [lab.run(), lab.run(), lab.run("--site", lab.site("node_cache_gb: 0"))]
    (copy,) = user.dir.glob("runpack-home/store/runpack-unpacked-*/*.copy")
    (user.home / ".local/state/runpack/built").unlink()  # it is now someone else's
    runs.append(lab.run())
    assert list(map(unpacked, runs)) == [[False], [True], [False], [False]]

    user.runpack("gc", "--yes")
    assert copy.exists()
    user.runpack("rm", "--yes", *(run.folder for run in runs), runs[0].status()["bundle"])
    user.runpack("gc", "--yes")
    assert not list(copy.parent.glob("*.*"))


def test_a_job_holds_its_copy_bears_its_renewal_and_ends_as_purged_if_it_loses_a_file(user):
    lab = built(user)
    site = ("--site", lab.site(f"node_cache: {user.dir}/disk"))
    lab.run(*site)

    def run_during(action):
        folder = lab.next_folder()
        job = user.start("runpack", "run", lab.bundle, "--run-dir", folder, *site, "--", "wait")
        wait_for(lambda: list(folder.glob("output/probe-*")), 180, "the program")
        (copy,) = user.dir.glob("disk/*/*.copy")
        assert user.run("flock", "--nonblock", copy, "true", check=False).returncode == 1
        action(copy)
        user.write(folder / "output/go", "")
        return job.wait(180), Run(user, folder).status()["cause"]

    def renew(copy):
        (copy / "sealed-on").write_text("1\n")
        lab.run(*site)
        assert (copy / "sealed-on").read_text() != "1\n"

    assert run_during(renew) == (0, None)
    assert run_during(lambda copy: (copy / "files/file-7").unlink()) == (1, "purged")


def test_nothing_fails_for_the_caches_sake_and_a_shell_goes_without(user):
    lab = built(user)
    real = shutil.which("singularity", path=user.env["PATH"])
    closing = f"#!/usr/bin/python3\nimport subprocess, sys\nsys.exit(subprocess.call([{real!r}, *sys.argv[1:]]))"
    wrapper = user.write("bin/singularity", closing, 0o755)

    unset = lab.run("--site", lab.site("node_cache: $UNSET/cache"))
    wrapped = [lab.run("--site", lab.site(f"setup: PATH={wrapper.parent}:$PATH")) for _ in range(2)]
    mounts = user.runpack("shell", lab.bundle, "--", "cat", "/proc/self/mounts").stdout

    assert "goes without node_cache" in unset.log and unpacked(wrapped[1]) == [True]
    assert f"{user.dir}/venv fuse" in mounts
