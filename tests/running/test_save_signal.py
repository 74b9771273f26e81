"""After the save signal, a program that finished completes, one that saved is requeued, and none loops."""

import subprocess
import sys
from pathlib import Path

import pytest

from runpack import agent
from tests.running.support import Run

PROGRAM = """
import os, signal, sys, threading, time
kind, stop, told = sys.argv[1], threading.Event(), []
def wait_for_the_warning():
    print("is running")
    while not os.path.exists("/runpack/reports/warned"):
        time.sleep(0.05)
def wait_until(condition):
    while not condition():
        time.sleep(0.05)

if kind == "ignores":
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
if kind == "notes":
    signal.signal(signal.SIGUSR1, lambda *_: print("noted"))
if kind == "stops":
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
if kind == "says":
    signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
if kind in ("dies", "checkpoints"):
    open("train.log" if kind == "dies" else "last.ckpt", "w").write("x")
wait_for_the_warning()
if kind == "late":
    time.sleep(0.5)
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
if kind == "notes":
    wait_until(lambda: "noted" in open("/runpack/logs/main.0.log").read())
if kind in ("stops", "late", "dies", "checkpoints"):
    wait_until(stop.is_set)
if kind == "says":
    wait_until(lambda: told)
    open(os.environ["RUNPACK_FINISHED"], "w").close()
time.sleep(0.5)
sys.exit(3 if kind == "fails" else 0)
"""
# With `limit: 0`, a run that would be requeued ends as `timeout`.
ENDINGS = {
    "ignores": ("completed", None),
    "unaware": ("completed", None),
    "notes": ("completed", None),
    "says": ("completed", None),
    "stops": ("timeout", "timeout"),
    "late": ("timeout", "timeout"),
    "checkpoints": ("timeout", "timeout"),
    "dies": ("failed", "not_saved"),
    "fails": ("failed", None),
}


def warn_when_running(run, count=1):
    run.await_log("is running", count=count)
    run.user.run("scancel", "--batch", "--signal=USR1", run.status()["job_id"])


def test_each_way_to_meet_the_signal_gets_its_own_ending(slurm_lab):
    recipe = "command: main.py ${{ kind }}\nrequeue: {before: 12, limit: 0}\nresources: {time: 1h, mem: 1G}\n"
    slurm_lab.project(recipe + f"sweep: {{kind: [{', '.join(ENDINGS)}]}}", main=PROGRAM).build()
    sweep = slurm_lab.submit()
    points = [Run(sweep.user, sweep.folder / f"points/{index}") for index in range(len(ENDINGS))]

    for point in points:
        warn_when_running(point)

    ended = {kind: point.await_end() for kind, point in zip(ENDINGS, points, strict=True)}
    assert {kind: (run["state"], run["cause"]) for kind, run in ended.items()} == ENDINGS
    assert "--time MORE" in ended["dies"]["advice"] and ended["fails"]["exit_code"] == 3


def test_a_program_that_writes_checkpoints_but_starts_over_is_requeued_only_once(slurm_lab):
    program = """
    import time
    open("last.ckpt", "w").write("x")
    print(*(f"step {step}" for step in range(9)), "is running", sep="\\n")
    time.sleep(1000)
    """
    recipe = "command: sh -c 'python main.py; true'\nrequeue: {before: 6}\nresources: {time: 1h}"
    slurm_lab.project(recipe, main=program).build()
    run = slurm_lab.submit()

    warn_when_running(run)
    warn_when_running(run, count=2)

    assert [attempt["outcome"] for attempt in run.await_end()["attempts"]] == ["requeued", "not_saved"]


@pytest.mark.parametrize(
    ("handler", "afterwards", "has_finished"),
    [
        ("lambda *_: None", "", True),
        ("lambda number, _: print(f'got {signal.Signals(number).name}', file=sys.stderr, flush=True)", "", True),
        ("lambda *_: log.warning('soon')", "", True),
        ("lambda *_: stop.set()", "", True),
        ("lambda *_: stop.set()", "stop.is_set()", False),
        ("lambda *_: stop.set()", "stop.wait()", False),
        ("lambda *_: stop.set()", "bound_earlier()", False),
        ("lambda *_: stop.set()", "stop.is_set(); signal.signal(signal.SIGUSR1, lambda *_: None)", False),
        ("lambda *_: told.append(1)", "", False),
        ("lambda *_: sys.exit(0)", "", False),
        ("lambda *_: exit(0)", "", False),
        ("lambda *_: open('stop', 'w').close()", "", False),
        ("lambda *_: flag()", "", False),
        ("flag", "", False),
        ("lambda *_: None", "signal.set_wakeup_fd(-1)", False),
    ],
)
def test_a_handler_counts_as_harmless_only_if_the_program_cannot_have_learned_of_the_signal(
    tmp_path, handler, afterwards, has_finished
):
    program = f"""
import logging, signal, sys, threading
stop, told, log = threading.Event(), [], logging.getLogger()
bound_earlier = stop.is_set
def flag(*_):
    global stopping
    stopping = True
signal.signal(signal.SIGUSR1, {handler})
stop.is_set()
signal.raise_signal(signal.SIGUSR1)
{afterwards}
"""
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    hook = Path(agent.__file__).parent / "hook"
    env = {"PYTHONPATH": f"{hook}:{tmp_path}", "RUNPACK_HANDLERS": f"10 {tmp_path}/notes"}

    said = subprocess.run([sys.executable, "-B", "-c", program], env=env, cwd=tmp_path, capture_output=True, check=True)

    assert said.stdout == b"their own\n"
    assert (tmp_path / "notes").exists() == has_finished
