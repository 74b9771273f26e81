"""After the save signal, a program that finished completes, one that saved is requeued, and none loops."""

from tests.stack import wait_for
from tests.support.direct import await_record, job_of, submit_project
from tests.support.jobs import Run
from tests.support.signalling import warn_of_the_time_limit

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
if kind == "stops":
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
if kind in ("says", "flags"):
    signal.signal(signal.SIGUSR1, lambda *_: told.append(1) or print("noted"))
if kind in ("dies", "checkpoints"):
    open("train.log" if kind == "dies" else "last.ckpt", "w").write("x")
if kind == "elsewhere":
    open(os.path.expanduser("~/last.ckpt"), "w").write("x")
wait_for_the_warning()
if kind == "late":
    time.sleep(0.5)
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
if kind == "flags":
    wait_until(lambda: "noted" in open("/runpack/logs/main.0.log").read())
if kind in ("stops", "late", "dies", "checkpoints", "elsewhere"):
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
    "flags": ("completed", None),
    "says": ("completed", None),
    "stops": ("timeout", "timeout"),
    "late": ("timeout", "timeout"),
    "checkpoints": ("timeout", "timeout"),
    "elsewhere": ("timeout", "timeout"),
    "dies": ("failed", "not_saved"),
    "fails": ("failed", None),
}
# A program with no handler gets the signal after a third of `before`. These wait for that, and others must beat it.
KILLED = ("checkpoints", "elsewhere", "dies")


def warn_when_running(run, count=1):
    run.await_log("is running", count=count)
    warn_of_the_time_limit(run)


def await_leaving_the_queue(user, job):
    wait_for(lambda: not user.run("squeue", "--noheader", "--jobs", job).stdout, 300, "the job's end")


def test_each_way_to_meet_the_signal_gets_its_own_ending(slurm_lab):
    common = "command: main.py ${{ kind }}\nresources: {time: 1h, mem: 1G}\n"
    recipes = {
        f"{before}s.yaml": f"{common}requeue: {{before: {before}, limit: 0}}\nsweep: {{kind: [{', '.join(kinds)}]}}"
        for before, kinds in {12: KILLED, 60: [kind for kind in ENDINGS if kind not in KILLED]}.items()
    }
    user = slurm_lab.project(main=PROGRAM, **recipes).user
    sweeps = [submit_project(slurm_lab, name) for name in recipes]
    points = [Run(user, folder) for sweep in sweeps for folder in sorted(sweep.folder.glob("points/*"))]

    for point in points:
        warn_when_running(point)

    for point in (points[0], points[-1]):
        await_leaving_the_queue(user, job_of(point).partition("_")[0])
    ended = {run["point"]["kind"]: run for sweep in sweeps for run in sweep.status()["runs"]}
    assert {kind: (run["state"], run["cause"]) for kind, run in ended.items()} == ENDINGS
    assert "--time MORE" in ended["dies"]["advice"] and ended["fails"]["exit_code"] == 3


def test_a_program_that_writes_checkpoints_but_starts_over_is_requeued_only_once(slurm_lab):
    program = """
    import time
    open("last.ckpt", "w").write("x")
    print(*(f"step {step}" for step in range(9)), "is running", sep="\\n")
    time.sleep(1000)
    """
    # At the limit the job waits for a late signal. An attempt that it would requeue then ends as `timeout`.
    recipe = "command: sh -c 'python main.py; true'\nrequeue: {before: 12, limit: 1}\nresources: {time: 1h}"
    slurm_lab.project(recipe, main=program)
    run = submit_project(slurm_lab)

    warn_when_running(run)
    warn_when_running(run, count=2)

    assert [attempt["outcome"] for attempt in await_record(run)["attempts"]] == ["requeued", "not_saved"]


def test_a_program_that_saves_and_then_finishes_every_time_ends_completed(slurm_lab):
    program = """
    import os, signal, sys, time
    signal.signal(signal.SIGUSR1, lambda *_: print("saved", open("last.ckpt", "w").write("x")))
    print("is running")
    while len(open(sys.argv[1] + "/turns.log").read()) <= int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        time.sleep(0.05)
    print("has finished")
    """
    recipe = "command: main.py ${{ test }}\ninputs: {test: ../test}\nrequeue: {before: 60}\nresources: {time: 1h}"
    turns = slurm_lab.user.write("test/turns.log", "")
    slurm_lab.project(recipe, main=program)
    run = submit_project(slurm_lab)

    for turn in (1, 2, 3):
        warn_when_running(run, count=turn)
        run.await_log(*(("saved", turn) if turn < 3 else ("is not told", 1)))
        slurm_lab.user.write(turns, "x" * turn)

    assert [attempt["outcome"] for attempt in await_record(run)["attempts"]] == ["requeued", "requeued", "completed"]


def test_a_program_that_finishes_while_it_is_preempted_does_not_start_again(slurm_lab):
    recipe = "command: main.py ignores\nrequeue: {before: 60}\nresources: {time: 1h}"
    slurm_lab.project(recipe, main=PROGRAM)
    run = submit_project(slurm_lab)
    run.await_log("is running")
    job = job_of(run)

    run.user.run("scontrol", "requeue", job)

    await_leaving_the_queue(run.user, job)
    assert (run.status()["state"], run.log.count("is running")) == ("completed", 1)
