"""A log holds all that the program printed, less its secrets, or the run says that it does not."""

import pytest

from tests.stack import account, wait_for
from tests.support.direct import job_of, recorded, run_project, submit_project
from tests.support.jobs import Run

VALUE = "s3cr3t-" + "v4lu3/0f-7h3-k3y"
FILLS_THE_DISK = """
import os, sys, time
if not os.path.exists("tried"):
    open("tried", "w").close()
    with open("filler", "wb", buffering=0) as filler:
        try:
            while True:
                filler.write(b"x" * 4096)
        except OSError:
            pass
    print("lost\\n" * 100_000)
    while not os.path.exists("/runpack/reports/not-written"):
        time.sleep(0.05)
    if sys.argv[1] == "for-a-while":
        os.unlink("filler")
print("the end")
"""


@pytest.mark.parametrize("how_long", ["for-a-while", "to-the-end"])
def test_a_run_whose_disk_filled_is_not_completed_and_says_so_once_there_is_room(lab, how_long):
    user = lab.user
    lab.project(f"command: main.py {how_long}", main=FILLS_THE_DISK)
    # The event of the step then fills a block, so that the last one needs another.
    site = lab.site("""setup: ['printf "%$((4074 - $(stat -c %s .runpack/events)))s\\n" >>.runpack/events']""")
    disk = account.make_folder(user.dir / "small-disk")
    with user.mounted(disk, "-t", "tmpfs", "-o", f"size=1m,uid={account.UID}", "tmpfs"):
        run = Run(user, disk / "run")

        done = user.runpack("run", "--run-dir", run.folder, "--site", site, cwd=lab.root, check=False)

        user.run("rm", "-f", run.folder / "work/project/filler")
        assert done.returncode == 1 and "disk full" in done.stderr
        status = run.status()
        assert (status["state"], status["cause"]) == ("failed", "disk_full")
        assert status["attempts"][0]["outcome"] == "disk_full"
        user.runpack("resume", run.folder, "--site", lab.site("name: plain", "plain"))
        assert "logs of attempt 1 is missing" in user.runpack("status", run.folder).stdout


def test_a_job_log_that_alone_could_not_be_written_fails_the_run(slurm_lab):
    run = submit_project(slurm_lab.project(), "--sbatch=--hold", "--", "echo", "hello")
    slurm_lab.user.run("ln", "-s", "/dev/full", run.folder / "logs/job.log")

    slurm_lab.user.run("scontrol", "release", job_of(run))

    wait_for(lambda: not slurm_lab.user.run("squeue", "-h", "-j", job_of(run)).stdout, 300, "the end of the job")
    assert run.status()["cause"] == "disk_full"


def test_no_log_or_report_holds_a_secret_that_the_program_or_the_site_prints(lab):
    program = """
    import os, sys, time, urllib.parse
    key = os.environ["MY_KEY"]
    print("whole", key, urllib.parse.quote(key, safe=""), "step 1")
    sys.stdout.write("parts " + key[:9])
    log = "/runpack/logs/main.0.log"  # which is made once the program has started
    while not os.path.exists(log) or "parts" not in open(log).read():
        time.sleep(0.05)
    print(key[9:])
    raise ValueError(key)
    """
    lab.project("command: main.py\nsecrets: [MY_KEY]", main=program)

    run = run_project(lab, "--site", lab.site("setup: [env]"), env={"MY_KEY": VALUE}, check=False)

    assert "whole *** *** step 1\n" in run.log and "parts ***\n" in run.log
    assert "ValueError: ***" in recorded(run)["failure"]["output"] and recorded(run)["masks_secrets"]
    assert not [path for path in run.folder.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]
