"""Whatever kills runpack, nothing is lost, and the next command needs no clean-up by hand."""

import hashlib
import signal
from pathlib import Path

import pytest

from tests.stack import account
from tests.support.direct import job_of, recorded, submit_project
from tests.support.jobs import PROGRAMS, Lab, Run

# Counts runpack's file and process operations, and kills it at the chosen one.
KILLER = (PROGRAMS / "killed_at.py").read_text()


def killed_at(lab, step, *arguments, cwd=None):
    """Returns how many steps the command took, or None if it was killed."""
    user = lab.user
    user.write("killed_at.py", KILLER)
    done = user.run(lab.runpack_python, user.dir / "killed_at.py", step, *arguments, cwd=cwd, check=False)
    if done.returncode == -signal.SIGKILL:
        return None
    assert done.returncode == 0, done.stderr
    return int(done.stderr.rpartition("steps: ")[2])


def assert_store_is_sound(user):
    for blob in Path(user.env["RUNPACK_HOME"], "store/blobs/sha256").glob("*"):
        assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name


@pytest.fixture
def own_lab(user):
    user.use_own_store()
    user.run("/usr/bin/python3", "-m", "venv", "--without-pip", "venv")
    return Lab(user, user.dir / "venv").project()


def test_a_killed_build_leaves_the_previous_bundle_and_a_sound_store(own_lab):
    lab, user = own_lab, own_lab.user
    build = ("build", "-o", lab.bundle, "--", "probe.py")
    packages = next((user.dir / "venv").glob("lib/*/site-packages"))

    def change(number):
        user.write(lab.root / "new.py", f"{number}")
        user.write(packages / "new.py", f"{number}")

    user.runpack(*build, cwd=lab.root)
    change(0)
    steps = killed_at(lab, 0, *build, cwd=lab.root)
    previous = lab.bundle.read_bytes()

    for step in (steps * part // 6 for part in range(1, 7)):
        change(step)
        killed_at(lab, step, *build, cwd=lab.root)
        if lab.bundle.read_bytes() != previous:  # it was killed after it had finished
            user.runpack("verify", lab.bundle)
            previous = lab.bundle.read_bytes()

    assert_store_is_sound(user)
    assert lab.build_and_run("--", "probe.py").probes()


def test_a_run_killed_while_unpacking_or_submitting_queues_its_job_exactly_once(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    lab.project()
    user.runpack("build", "-o", lab.bundle, "--", "probe.py", cwd=lab.root)
    user.use_own_store()

    def run_in(folder):
        return ("run", lab.bundle, "--sbatch=--hold", "--run-dir", folder)

    cold, warm = (killed_at(lab, 0, *run_in(name)) for name in ("cold", "warm"))  # a full store saves most steps
    while_submitting, while_unpacking = (warm // 2, warm - 9, warm - 5, warm - 1), (cold // 16, cold // 2)
    recovered = set()
    for index, step in enumerate((*while_submitting, *while_unpacking)):
        if index >= len(while_submitting):
            user.run("rm", "-rf", Path(user.env["RUNPACK_HOME"], "store"))
        folder = user.dir / f"killed-{index}"
        assert killed_at(lab, step, *run_in(folder)) is None
        assert_store_is_sound(user)

        again = user.runpack(*run_in(folder), check=False)
        recovered.add(again.returncode)
        queued = [line.partition(" ") for line in user.run("squeue", "-h", "-o", "%i %Z").stdout.splitlines()]
        run = Run(user, folder)
        known = job_of(run) or run.status()["job_id"]  # if it was killed before it noted the job, `status` finds that
        assert [job for job, _, where in queued if where == str(folder)] == [known], step
    assert recovered == {0, 2}  # sometimes the first had not queued it, and sometimes it had


def test_a_job_whose_submission_timed_out_keeps_its_folder_and_is_found(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    lab.project().build("--", "probe.py")
    said = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    slow = user.write("slow/sbatch", f'#!/bin/sh\n/usr/bin/sbatch "$@" >/dev/null\necho "{said}" >&2\nexit 1', 0o755)
    folder, timing_out = user.dir / "unanswered", {"PATH": f"{slow.parent}:{user.env['PATH']}"}

    refusal = lab.refusal("--run-dir", folder, env=timing_out)

    assert "may have queued" in refusal
    user.runpack("logs", "--follow", folder)
    assert recorded(Run(user, folder))["state"] == "completed"

    user.write(lab.root / "sweep.yaml", "command: probe.py\nsweep: {a: [1, 2]}")
    sweep = submit_project(lab, "sweep.yaml", "--sbatch=--hold", check=False, env=timing_out).folder
    assert str(sweep) in user.run("squeue", "-h", "-o", "%Z").stdout
    user.runpack("cancel", sweep)
    assert str(sweep) not in user.run("squeue", "-h", "-o", "%Z").stdout


def test_a_full_disk_gets_a_clear_error_and_loses_nothing(slurm_lab, cluster):
    lab, user = slurm_lab, slurm_lab.user
    disk = account.make_folder(user.dir / "small-disk")
    cluster.admin("mount", "-t", "tmpfs", "-o", f"size=4m,uid={account.UID}", "tmpfs", str(disk))
    try:
        lab.project()
        user.runpack("build", "--thin", "-o", disk / "bundle.tar", "--", "probe.py", cwd=lab.root)
        before = user.run("sha256sum", disk / "bundle.tar").stdout
        user.runpack("build", "-o", lab.bundle, "--", "probe.py", cwd=lab.root)
        crowded = {"cwd": lab.root, "check": False}
        on_disk = {"env": {"RUNPACK_HOME": disk / "home"}, **crowded}

        failures = [
            user.runpack("build", "-o", disk / "bundle.tar", "--", "probe.py", **crowded),
            user.runpack("build", "-o", lab.bundle, "--", "probe.py", **on_disk),
            user.runpack("run", lab.bundle, **on_disk),
        ]

        assert [(done.returncode, "No space left" in done.stderr) for done in failures] == [(2, True)] * 3, failures
        assert user.run("sha256sum", disk / "bundle.tar").stdout == before
        assert int(user.run("du", "-sk", disk).stdout.split()[0]) < 1000  # nothing half written is left
        assert lab.run().probes()
    finally:
        cluster.admin("umount", str(disk))


def test_two_builds_and_runs_share_a_store_with_gc_beside_them(own_lab):
    lab, user = own_lab, own_lab.user
    lab.build("--", "probe.py")
    script = 'runpack build --thin -o "../$0.tar" -- probe.py "$0" && runpack run "../$0.tar" --run-dir "../run-$0"'
    user.write(next((user.dir / "venv").glob("lib/*/site-packages")) / "new.py", "")  # so both pack one layer
    collector = user.start("bash", "-c", "until [[ -e done ]]; do runpack gc --yes >/dev/null || exit; done")
    workers = [user.start("bash", "-c", script, f"n{number}", cwd=lab.root) for number in range(2)]

    said = [worker.communicate(timeout=300)[1] for worker in workers]
    user.write("done", "")

    assert [worker.returncode for worker in workers] == [0] * 2, said
    assert collector.wait(60) == 0
    for name in ("n0", "n1"):
        assert Run(user, user.dir / f"run-{name}").probes()[0]["argv"] == [name]
    assert_store_is_sound(user)
