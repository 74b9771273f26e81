"""One bundle runs under every runtime, whatever that can mount."""

import os
import time
from pathlib import Path

import pytest

from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.store import Store
from runpack.runs.folder import RunFolder
from runpack.runs.notes import read as read_notes
from tests.stack import account
from tests.stack.system import IS_ROOT
from tests.system.runtimes.bundles import AWKWARD, first_on_path, own_small_store, run, runtime_of, seen


def test_one_bundle_gives_the_same_output_under_apptainer_old_singularity_and_docker(
    docker_user, build, old_singularity
):
    user, old = docker_user, first_on_path(docker_user, old_singularity)
    bundle = build(user)
    assert "Converting" not in run(user, bundle, "new").stderr
    run(user, bundle, "old", env=old)
    assert "$store/converted/" in (user.dir / "old/job.sh").read_text()
    run(user, bundle, "docker", "--runtime", "docker")

    names = ("new", "old", "docker")
    assert [runtime_of(user, name).split()[0] for name in names] == ["apptainer", "singularity", "docker"]
    assert "3.8" in runtime_of(user, "old")
    for name in names:  # the watcher has notes, and no program that it could not enter
        assert [(bool(notes), unwatched) for notes, unwatched in read_notes(RunFolder(user.dir / name))] == [(True, [])]
    expected = seen(user, "new")
    assert expected["arguments"] == [AWKWARD, ""]
    assert [expected["variables"][name] for name in ("VALUE", "API_TOKEN", "OF_THE_SHELL")] == [
        AWKWARD,
        AWKWARD[::-1],
        None,
    ]
    assert (expected["user"], expected["writable"]) == ([account.UID, account.NAME], [True, False, False])
    assert seen(user, "old") == expected
    assert seen(user, "docker") == expected


def test_old_singularity_runs_a_job_on_two_nodes(slurm_user, build, old_singularity):
    slurm_user.env |= first_on_path(slurm_user, old_singularity)
    run(slurm_user, build(slurm_user), "run", "--nodes", "2")
    assert "3.8" in runtime_of(slurm_user, "run")
    assert seen(slurm_user, "run", rank=1)["arguments"] == [AWKWARD, ""]


def test_a_path_that_old_singularity_would_split_is_refused(user, build, old_singularity):
    bundle = build(user, name="a,b")
    refusal = run(user, bundle, "run", env=first_on_path(user, old_singularity), check=False)
    assert refusal.returncode == 2
    assert "too old to mount" in refusal.stderr


@pytest.mark.skipif(not IS_ROOT, reason="only root can take /dev/fuse away")
def test_without_fuse_the_image_is_unpacked_once_and_again_when_a_purge_has_thinned_it_out(user, build):
    with own_small_store(user):
        bundle = build(user)
    converted = Path(user.env["RUNPACK_HOME"], "store/converted")
    with user.without("/dev/fuse"):
        run(user, bundle, "first")
        assert seen(user, "first")["code"] == "frozen\n"
        script = (user.dir / "first/job.sh").read_text()
        assert "image-src" not in script and "$store/converted/" in script
        advice = user.runpack("doctor").stdout
        assert "Access to /dev/fuse" in advice
        assert "runpack setup" not in advice, "a newer runtime would not help"

        files = [file for file in converted.rglob("*.py") if not file.is_symlink()]
        assert min(file.stat().st_atime for file in files) >= time.time() - 600
        assert "Converting" not in run(user, bundle, "second").stderr
        files[0].unlink()
        assert "Converting" in run(user, bundle, "third").stderr
    assert files[0].exists() and list(converted.glob("*.stale"))
    user.runpack("gc", "--yes")
    assert files[0].exists() and not list(converted.glob("*.stale"))


def test_the_image_is_copied_to_each_node_once_and_reused_by_later_jobs(slurm_user, build):
    user, program = slurm_user, "import os; print('from', os.environ['SINGULARITY_CONTAINER'])"
    bundle = build(user, program)
    site = user.write("site.yaml", f"stage_image: /run/scratch/$USER-{user.dir.name}\n")
    flags = ("--nodes", "2", "--procs-per-node", "2", "--site", site)
    first, second = (run(user, bundle, name, *flags).stdout for name in ("first", "second"))
    assert sorted(line.split()[-1] for line in first.splitlines() if "copying" in line) == ["node1"] * 2 + ["node2"] * 2
    assert "copying" not in second
    assert second.count(f"from /run/scratch/{account.NAME}-{user.dir.name}/") == 4


def test_a_damaged_copy_is_made_again_and_a_job_runs_even_where_none_can_be_made(user, build):
    bundle, site = build(user), user.write("site.yaml", f"stage_image: {user.dir}/disk\n")
    run(user, bundle, "first", "--site", site)
    for copy in user.dir.glob("disk/*/blobs/sha256/" + "?" * 64):
        copy.chmod(0o644)
        os.truncate(copy, 100)
    assert run(user, bundle, "second", "--site", site).stdout.count("copying") == 2

    site = user.write("site.yaml", "stage_image: /usr/not-yours\n")
    output = run(user, bundle, "third", "--site", site).stdout
    assert "reads it from the store" in output
    assert "rank 0 is done" in output


def test_a_bundle_for_another_cpu_is_refused_before_the_queue(slurm_user, build):
    built = open_bundle(build(slurm_user), Store(Path(slurm_user.env["RUNPACK_HOME"], "store")))
    image = built.manifest.image.model_copy(update={"architecture": "ppc64le"})
    other = slurm_user.dir / "other.tar"
    Bundle(built.manifest.model_copy(update={"image": image}).to_json(), built.store).save(other, Reporter(), thin=True)
    refusal = run(slurm_user, other, "run", check=False)
    assert refusal.returncode == 2
    assert f"built for ppc64le CPUs, and this cluster has {os.uname().machine}" in refusal.stderr
    assert not (slurm_user.dir / "run").exists()
