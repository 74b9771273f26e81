"""The shield keeps one sender's TERM from a process, and changes nothing else. The test plays slurmstepd."""

import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from runpack import agent
from runpack.agent.processes import ProcessTree
from runpack.agent.tracker import Bystander
from runpack.base.shell import library

AGENT = Path(agent.__file__).parent
SHIELDED = {"LD_PRELOAD": str(AGENT / f"lib/shield-{platform.machine()}.so"), "RUNPACK_SLURMSTEPD": str(os.getpid())}
HANDLER = "signal.signal(15, lambda *_: print('handled'))"


def start(lines):
    program = f"import os, signal, subprocess, sys\n{lines}\nprint('ready')\ninput()\nprint('alive')\ninput()"
    pipe = subprocess.PIPE
    child = subprocess.Popen([sys.executable, "-uc", program], env=SHIELDED, stdin=pipe, stdout=pipe, text=True)
    assert child.stdout.readline() == "ready\n"
    return child


@pytest.mark.parametrize(
    ("lines", "would_die", "rest"),
    [
        ("assert signal.getsignal(15) == signal.getsignal(16) == signal.SIG_DFL", True, ""),
        (HANDLER, False, "handled\n"),
        (f"{HANDLER}; subprocess.run('/bin/true')", False, "handled\n"),  # a child of vfork resets its handlers
        (f"{HANDLER}; signal.signal(15, signal.SIG_DFL)", True, ""),
        ("signal.signal(15, signal.SIG_IGN); os.system('kill $$; exit 0') and sys.exit()", False, ""),
    ],
)
def test_only_slurms_term_is_dropped(lines, would_die, rest):
    with start(lines) as child:
        child.terminate()
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == "alive\n"
        seen = next(found for found in ProcessTree("").descendants(os.getpid()) if found.pid == child.pid)
        assert seen.dies_of(signal.SIGTERM) == would_die

        subprocess.run(["sh", "-c", f"kill {child.pid}"], check=True)

        assert (child.communicate("\n")[0], child.returncode) == (rest, -15 if would_die else 0)


def test_a_program_that_waits_for_term_is_not_woken_by_slurms():
    blocks = "signal.pthread_sigmask(signal.SIG_BLOCK, [15, 23]); print('ready'); print(int(signal.sigwait([15, 23])))"
    with start(blocks) as child:
        child.terminate()
        child.send_signal(23)

        assert child.stdout.readline() == "23\n"
        child.kill()


def test_a_program_can_still_end_its_children():
    program = """
import multiprocessing, subprocess, time
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(time.sleep, [1000])
child = subprocess.Popen(["/bin/sleep", "1000"])
child.terminate()
assert child.wait() == -15
assert subprocess.run(["/bin/bash", "-c", "trap 'exit 7' TERM; kill $$"]).returncode == 7
"""
    subprocess.run([sys.executable, "-c", program], env=SHIELDED, check=True, timeout=60)


def test_the_bystander_tells_a_signal_for_all_from_one_for_the_agent():
    before = set(ProcessTree("").descendants(os.getpid()))
    bystander = Bystander()
    children = {p.pid for p in ProcessTree("").descendants(os.getpid()) if p.parent == os.getpid()}
    (idle,) = children - {p.pid for p in before}

    os.kill(idle, signal.SIGUSR1)

    assert (bystander.has_got(signal.SIGUSR1), bystander.has_got(signal.SIGTERM)) == (True, False)
    bystander.dismiss()


def test_the_bystander_waits_for_a_slurmstepd_that_stalls_amid_its_signals():
    program = """
import os, signal, sys
from runpack.agent import tracker
tracker._STALLED_ROUND = 600
with open("/proc/self/comm", "w") as name:
    name.write("slurmstepd")
if os.fork():
    sys.exit(os.wait()[1])
bystander = tracker.Bystander()
print(bystander._process.pid, flush=True)
input()
print(bystander.has_got(signal.SIGUSR1), bystander.has_got(signal.SIGTERM))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=AGENT.parents[1], text=True, **pipes) as slurmstepd:
        idle = int(slurmstepd.stdout.readline())
        slurmstepd.send_signal(signal.SIGSTOP)
        print(file=slurmstepd.stdin, flush=True)
        time.sleep(1)
        try:
            os.kill(idle, signal.SIGUSR1)
        finally:
            slurmstepd.send_signal(signal.SIGCONT)

        assert slurmstepd.communicate(timeout=60)[0] == "True False\n"


@pytest.mark.parametrize(
    ("line", "places", "chosen"),
    [
        ("#binary path = /none", "$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "bundled"),
        (" binary path= {site}:$PATH:/bin ", "{site}:$PATH:/bin", "site"),
        ("binary path = {site}", "{bundled}:{site}:$PATH:", "bundled"),
    ],
)
def test_the_fuse_program_that_apptainer_would_choose_is_wrapped_and_its_settings_stay(tmp_path, line, places, chosen):
    """See SetBinaryPath in Apptainer's pkg/util/apptainerconf/config.go."""
    folders = {"site": tmp_path / "site's own", "bundled": tmp_path / "apptainer/bin"}
    for name, folder in folders.items():
        folder.mkdir(parents=True)
        (folder / "squashfuse_ll").write_text(f'#!/bin/sh\nkill $$; kill -USR1 $$; echo {name} "$1"')
        (folder / "squashfuse_ll").chmod(0o755)
    settings = f"limit container paths = /images\n{line.format(**folders)}\n"
    (tmp_path / "site.conf").write_text(settings)
    script = """
    set -e; run=$PWD/a,b:c attempt=attempt-1 tmp=$PWD SLURM_JOB_ID=1
    apptainer() { printf '%s\\0\\n' "LIBEXECDIR=$PWD" "APPTAINER_CONF_FILE=$PWD/site.conf" APPTAINER_SUID_INSTALL=0; }
    shield_helpers apptainer
    bash -c 'source "$RUNPACK_PRELUDE"; helpers-$$/squashfuse_ll "x y"; cat "$APPTAINER_CONFIG_FILE"'
    """
    script = (
        "main() { :; }\n" + library("runpack.job.plan", "job.sh") + library("runpack.job.plan", "shield.sh") + script
    )

    said = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, stderr=subprocess.STDOUT, text=True)

    wrappers = next(tmp_path.glob("helpers-*[0-9]"))
    assert said == f"{chosen} x y\nbinary path = {wrappers}:{places.format(**folders)}\n{settings}"
