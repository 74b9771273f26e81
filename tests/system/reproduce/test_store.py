import os
import shutil
import signal
import time
from pathlib import Path

from runpack.base.report import Reporter
from runpack.bundle import archive, leases
from runpack.bundle.store import Store
from tests.support.experiments import flip


def in_own_store(lab):
    """The training bundle, with a store that holds nothing else. Returns its facts."""
    lab.build_training()
    lab.user.use_own_store()
    lab.user.runpack("verify", lab.bundle, "--restore")
    return lab.manifest()


def blobs(lab):
    return set(os.listdir(lab.store / "blobs/sha256"))


def test_a_flipped_byte_is_named_and_the_store_heals_from_the_bundle(lab):
    facts = in_own_store(lab)
    code = "blobs/sha256/" + facts["code"][0]["tar"]["sha256"]
    stored, sound = lab.store / code, (lab.store / code).read_bytes()

    flip(stored, 600)
    lab.run()
    assert stored.read_bytes() == sound

    before = stored.stat()
    flip(stored, 600)
    os.utime(stored, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "lacks 1 blob" in lab.refusal("export", facts["id"], "-o", "copy.tar")
    assert "the code of project" in lab.ask("verify", facts["id"], code=1)["problems"][0]
    assert lab.ask("verify", lab.bundle)["mended"] == [f"{code} (the code of project)"]
    assert stored.read_bytes() == sound

    flip(lab.bundle, archive.index(lab.bundle)[code].offset + 600)
    assert lab.ask("verify", lab.bundle, code=1)["problems"] == [
        f"{code} (the code of project) does not match its hash"
    ]
    assert "damaged" in lab.refusal("run", lab.bundle)


def test_rm_asks_and_gc_frees_only_what_nothing_needs(lab):
    lab.build_training()
    lab.user.use_own_store()
    facts = lab.manifest()
    site = lab.user.write("other.yaml", f"runs: {lab.dir}/other-runs")
    run, everything = lab.run("--site", site), blobs(lab)
    converted = lab.user.write(lab.store / f"converted/{facts['image']['base']['sha256']}.folder/file", "x")
    lab.user.run("chmod", "a-w", Path(run["folder"], "output"))

    assert "nothing was removed" in lab.refusal("rm", lab.bundle)
    assert lab.ask("gc", "--yes")["freed"] == 0
    assert run["id"] in lab.user.runpack("rm", facts["id"][:8], input="y\n").stdout
    assert lab.ask("gc", "--yes")["freed"] == 0
    assert lab.ask("verify", facts["id"])["sound"] and blobs(lab) == everything

    assert "nothing was removed" in lab.refusal("rm", run["folder"], input="n\n")
    lab.user.runpack("rm", "--yes", run["folder"])
    assert not Path(run["folder"]).exists() and not list(lab.dir.glob("*/runs/*"))
    assert lab.ask("gc")["size"] > facts["image"]["base"]["size"] and blobs(lab) == everything
    assert converted.exists()
    assert lab.ask("gc", "--yes")["freed"] > facts["image"]["base"]["size"] and not blobs(lab)
    assert lab.bundle.exists() and not converted.exists()


def test_a_queued_run_survives_rm_of_its_bundle_and_gc_and_so_does_the_listing_that_a_sweep_waited_for(slurm_lab):
    lab = slurm_lab
    lab.build_training()
    lab.user.write(lab.project / "sweep.yaml", "command: ls ${{ data }}\ninputs: {data: ../data}\nsweep: {a: [1]}")
    lab.user.runpack("build", "sweep.yaml", "--thin", "-o", "../sweep.tar", cwd=lab.project)
    lab.user.use_own_store()
    lab.user.write("data/c.txt", "7")  # so the run needs a listing that the bundle lacks
    queued, needed = lab.ask("run", lab.bundle, "--sbatch=--hold", "--run-dir", "disk/runs/one"), blobs(lab)
    assert "still pending" in lab.refusal("rm", "--yes", queued["id"])
    lab.user.runpack("rm", "--yes", queued["bundle"])

    lab.user.runpack("gc", "--yes")
    lab.user.run("mv", "disk", "unmounted")
    assert lab.ask("gc", "--yes")["freed"] == 0 and blobs(lab) == needed
    lab.user.run("mv", "unmounted", "disk")

    lab.user.run("ln", "-s", lab.dir / "runpack-home", "linked")
    flags = ("--after", queued["id"], "--path", f"data={queued['id']}")
    point = lab.ask("run", "sweep.tar", *flags, env={"RUNPACK_HOME": lab.dir / "linked"})["id"] + ".0"
    lab.user.run("scontrol", "release", queued["job_id"])
    lab.user.runpack("logs", "-f", point)
    assert lab.ask("status", point)["inputs"]["data"]["fingerprint"]["files"] == 4  # all that the first run wrote
    lab.user.runpack("gc", "--yes")
    for run in (queued["id"], point):
        lab.user.runpack("export", run, "-o", f"{run}.tar")


def test_a_command_waits_for_gc_which_removes_no_blob_while_a_record_is_unreadable_or_the_store_is_in_use(lab):
    facts, runs = in_own_store(lab), lab.dir / "runpack-home/runs"
    with leases.collecting(Store(lab.store)) as is_free:
        waiting = lab.user.start("runpack", "run", lab.bundle)
        assert is_free and "Waiting for `runpack gc`" in waiting.stderr.readline()
        assert not runs.exists()
    assert waiting.wait(300) == 0
    with leases.using(Store(lab.store), Reporter()), leases.collecting(Store(lab.store)) as is_free:
        assert not is_free

    (record,), everything = runs.glob("[0-9a-f]*/run.json"), blobs(lab)
    lab.user.runpack("rm", "--yes", facts["id"])
    record.write_text('{"format": 2}')
    assert "format 2" in lab.ask("gc", "--yes")["obstacle"]
    record.unlink()
    lease = lab.user.write(lab.store / "tmp/use.another-host/x", "").parent
    assert "using the store" in lab.ask("gc", "--yes")["obstacle"]
    assert blobs(lab) == everything

    os.utime(lease, (time.time() - leases.LIFETIME - 1,) * 2)
    assert lab.ask("gc", "--yes")["obstacle"] is None and not blobs(lab)


def test_builds_and_runs_beside_gc_lose_nothing(lab):
    lab.user.use_own_store()
    lab.build_training("--thin")
    # The first build's blobs become garbage, so the second reuses blobs that gc is after.
    script = """set -e
        runpack build --thin --env N=a -o ../a.tar; runpack rm --yes ../a.tar
        runpack build --thin --env N=a -o ../a.tar; runpack run ../a.tar --run-dir ../run
        runpack verify ../a.tar; runpack rm --yes ../run ../a.tar"""
    worker, freed = lab.user.start("bash", "-c", script, cwd=lab.project), 0
    while worker.poll() is None:
        freed += lab.ask("gc", "--yes")["freed"]
    assert worker.returncode == 0, worker.stderr.read()
    assert freed + lab.ask("gc", "--yes")["freed"] > 0


DIES_AT_A_RENAME = """
import os, signal, sys
from runpack.cli import main
last = sys.argv.pop()
def die(event, arguments):
    if event == "os.rename" and last in str(arguments):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
main()
"""


def kill_at_the_rename_of(name, lab, *arguments):
    python = Path(shutil.which("runpack", path=lab.user.env["PATH"])).read_text().splitlines()[0].removeprefix("#!")
    done = lab.user.run(python, "-c", DIES_AT_A_RENAME, *arguments, name, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr


def test_a_killed_export_or_gc_harms_and_blocks_nothing_and_the_next_one_leaves_no_litter(lab):
    facts = in_own_store(lab)
    whole, needed = lab.bundle.read_bytes(), blobs(lab)

    kill_at_the_rename_of(".bundle.tar.", lab, "export", facts["id"], "-o", lab.bundle)
    assert lab.bundle.read_bytes() == whole and list(lab.dir.glob(".bundle.tar.*")) and os.listdir(lab.store / "tmp")
    lab.user.runpack("export", facts["id"], "-o", lab.bundle)
    assert not list(lab.dir.glob(".bundle.tar.*")) and not os.listdir(lab.store / "tmp")

    garbage = [f"{number:064x}" for number in range(10)]
    for name in garbage:
        (lab.store / "blobs/sha256" / name).touch()
    partial = lab.user.write(lab.store / "bundles/.x.json.0.partial", "half")
    kill_at_the_rename_of(garbage[5], lab, "gc", "--yes")
    assert blobs(lab) - needed == set(garbage[5:])

    lab.user.runpack("export", facts["id"], "-o", "copy.tar")  # it would wait for a gc that it took for live
    os.utime(partial, (1, 1))
    lab.ask("gc", "--yes")
    assert blobs(lab) == needed and not os.listdir(lab.store / "tmp") and not partial.exists()
