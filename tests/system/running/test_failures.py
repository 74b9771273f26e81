"""A failed run names what failed first, and each way of ending stays distinguishable."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from tests.stack import wait_for
from tests.support.direct import await_record, job_of, recorded, run_project, submit_project
from tests.support.jobs import Run, processes_of

SLEEPS = """
import os, subprocess, time
subprocess.Popen(["sleep", "1000"], start_new_session=True)
print(f"rank {os.environ.get('RANK', 0)} is pid {os.getpid()}\\n", end="")  # in one write
time.sleep(1000)
"""
FAILS_IN_TRAINING = """
import os, time, traceback, torch, torch.distributed as dist
dist.init_process_group("gloo")
pids = torch.zeros(4, dtype=torch.long)
pids[dist.get_rank()] = os.getpid()
dist.all_reduce(pids)
if dist.get_rank() == 3:
    try:
        raise ValueError("the true cause")
    except ValueError:
        traceback.print_exc()
    dist.destroy_process_group()
    while all(os.path.exists(f"/proc/{pid}") for pid in pids.tolist()):  # a peer fails and exits before it does
        time.sleep(0.05)
    os._exit(7)  # without torch's slow clean-up, as the peer's report waits only 5 s
dist.all_reduce(torch.ones(1))
"""


def assert_nothing_is_left(run):
    wait_for(lambda: not processes_of(run.folder), 30, "the job's processes to end")


def await_relay(process):
    """The job can be well ahead of the runpack that started it."""
    assert any("is pid" in line for line in process.stdout)


def forgotten(run):
    """Its status once the controller has forgotten the job, with no accounting and nothing noted before."""
    user = run.user
    user.write("amnesia/squeue", "#!/bin/sh\n", 0o755)
    record = json.loads((run.folder / "run.json").read_text())
    user.write(run.folder / "run.json", json.dumps(record | {"state": "pending", "cause": None, "events_seen": 0}))
    return run.status(env={"PATH": f"{user.dir}/amnesia:{user.env['PATH']}"})


def test_wait_gives_the_code_and_traceback_of_the_rank_that_failed_first(torch_lab):
    torch_lab.project(main=FAILS_IN_TRAINING)

    run = run_project(torch_lab, "--nodes", "2", "--", "torchrun", "--nproc-per-node=2", "main.py", check=False)

    assert run.result.returncode == 7
    assert "by peer" in run.log
    for report in (run.result.stderr, torch_lab.user.runpack("status", run.folder).stdout):
        assert "rank 3 on node2 failed first: exit code 7" in report
        assert "ValueError: the true cause" in report and "by peer" not in report
    assert_nothing_is_left(run)


@pytest.mark.parametrize("where", [(), ("--local",)])
def test_a_killed_rank_ends_the_job_and_is_named(slurm_lab, where):
    slurm_lab.project("launcher: srun\ncommand: main.py\nrequeue: true", main=SLEEPS)
    run = Run(slurm_lab.user, slurm_lab.next_folder())
    waiting = slurm_lab.user.start(
        "runpack", "run", "--run-dir", run.folder, "--wait", "--nodes", "2", *where, cwd=slurm_lab.root
    )
    run.await_log("is pid", count=2)

    os.kill(int(run.log.partition("rank 1 is pid")[2].split()[0]), signal.SIGKILL)

    assert "failed first: killed by SIGKILL" in waiting.communicate(timeout=120)[1]
    status = recorded(run)
    assert (waiting.returncode, status["state"], status["failure"]["rank"]) == (137, "failed", 1)
    assert len(status["attempts"]) == 1  # a plain failure does not loop
    assert_nothing_is_left(run)


def test_a_known_cause_comes_with_the_next_step(lab):
    known = {
        "missing_module": ("import no_such_module", "no_such_module is not in the bundle"),
        "not_mounted": ("import os; open(os.environ['WHERE'][1:])", "Declare it under `inputs`"),
        "out_of_memory": ("bytearray(1 << 50)", "--mem"),
        "rendezvous": ("raise OSError('DistStoreError: rendezvous timed out')", "NCCL_SOCKET_IFNAME"),  # an echo
        "read_only": ("open('/usr/new', 'w')", "read-only, like the image"),
    }
    main = "import sys\n" + "".join(f"if sys.argv[1] == {cause!r}:\n    {line}\n" for cause, (line, _) in known.items())
    lab.project("command: main.py ${{ fault }}\nsweep: " + json.dumps({"fault": list(known)}), main=main)
    lab.build("--env", f"WHERE=x{lab.user.write('data/rows', '')}")

    sweep = lab.run("--isolated", check=False)

    points = sweep.status()["runs"]
    assert [(point["exit_code"], point["cause"]) for point in points] == [(1, cause) for cause in known]
    for point in points:
        assert known[point["cause"]][1] in point["advice"]
    assert sweep.result.returncode == 1 and points[0]["advice"] in sweep.result.stderr


def test_a_rank_that_the_kernel_kills_for_memory_is_told_from_other_failures(slurm_lab, memory_limit):
    hog = (
        "import os, time\nprint('pid', os.getpid())\nwhile not os.path.exists('go'): time.sleep(0.1)\nb'x' * (1 << 30)"
    )
    slurm_lab.project(main=hog)
    run = submit_project(slurm_lab, "--", "main.py")
    run.await_log("pid ")

    memory_limit(int(run.log.split()[1]), 50 << 20)
    slurm_lab.user.write(run.folder / "work/project/go", "")

    assert await_record(run)["cause"] == "out_of_memory"
    later = forgotten(run)
    assert (later["state"], later["cause"]) == ("failed", "out_of_memory")


def test_states_stay_distinguishable_after_slurm_has_forgotten_the_job(slurm_lab, cluster):
    user = slurm_lab.user
    slurm_lab.project(main=SLEEPS, fails="raise SystemExit(3)").build("--", "python")
    runs = {
        "completed": slurm_lab.submit("--", "probe.py"),
        "failed": slurm_lab.submit("--", "fails.py"),
        "cancelled": slurm_lab.submit("--", "main.py"),
        "timeout": slurm_lab.submit("--time", "10", "--", "main.py"),
    }
    runs["cancelled"].await_log("is pid"), runs["timeout"].await_log("is pid")
    user.run("scancel", job_of(runs["cancelled"]))
    end = f"scontrol update job={job_of(runs['timeout'])} EndTime=now+"
    cluster.admin("sh", "-c", f"{end}1 || {end}5 || {end}30")  # Slurm refuses a time that has passed on the way

    for state, run in runs.items():
        assert await_record(run)["state"] == state
        assert forgotten(run)["state"] == state
        assert_nothing_is_left(run)
    assert recorded(runs["failed"])["exit_code"] == 3

    # With its last words gone too, there is no evidence.
    events = runs["completed"].folder / ".runpack/events"
    user.write(events, events.read_text().rpartition(" ended ")[0].rpartition("\n")[0] + "\n")
    assert forgotten(runs["completed"])["state"] == "unknown"


def test_ctrl_c_on_wait_detaches_and_cancel_stops_the_job(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project("launcher: srun\ncommand: main.py\nrequeue: true", main=SLEEPS)
    run = Run(user, slurm_lab.next_folder())
    waiting = user.start("runpack", "run", "--run-dir", run.folder, "--nodes", "2", "--wait", cwd=slurm_lab.root)
    run.await_log("is pid", count=2)
    await_relay(waiting)

    os.killpg(waiting.pid, signal.SIGINT)

    status = run.status()
    assert f"runpack cancel {status['id']}" in waiting.communicate(timeout=60)[1]
    assert (waiting.returncode, status["state"]) == (130, "running")
    user.runpack("cancel", status["id"][:5])
    ended = run.await_end()
    assert (ended["state"], len(ended["attempts"])) == ("cancelled", 1)
    assert_nothing_is_left(run)


def test_ctrl_c_on_a_local_run_stops_every_process_and_leaves_no_mount(lab):
    lab.project("launcher: srun\ncommand: main.py", main=SLEEPS)
    run = Run(lab.user, lab.next_folder())
    running = lab.user.start("runpack", "run", "--run-dir", run.folder, "--nodes", "2", cwd=lab.root)
    run.await_log("is pid", count=2)
    await_relay(running)
    assert processes_of(run.folder)

    os.killpg(running.pid, signal.SIGINT)

    running.communicate(timeout=60)
    assert (running.returncode, run.status()["state"]) == (130, "cancelled")
    assert_nothing_is_left(run)


def test_a_stalled_job_is_ended_with_each_ranks_stack(slurm_lab):
    stuck = "import time\ndef waits_for_ever():\n    print('started')\n    time.sleep(1000)\nwaits_for_ever()"
    slurm_lab.project("launcher: srun\ncommand: main.py\nstall_limit: 6s", main=stuck)
    # The silence counts from the step's start, so the log is kept growing until both ranks run.
    talk = "until (($(grep -c ^started logs/job.log) == 2)); do echo starting; sleep 0.5; done &"

    run = run_project(slurm_lab, "--nodes", "2", "--site", slurm_lab.site(f"setup: ['{talk}']"), check=False)

    assert (run.result.returncode, recorded(run)["cause"]) == (124, "stalled")
    for rank in range(2):
        assert "line 4 in waits_for_ever" in slurm_lab.user.runpack("logs", run.folder, "--rank", rank).stdout


def test_ls_status_and_logs_show_runs_with_one_question_to_slurm(slurm_lab):
    user = slurm_lab.user
    program = "import os\nfor step in range(8): print(f'rank {os.environ[\"RANK\"]} loss={8 - step}')"
    slurm_lab.project("launcher: srun\ncommand: main.py\nmetrics: {loss: 'loss=(\\S+)'}", main=program).build()
    done = slurm_lab.run("--nodes", "2")
    held = [slurm_lab.submit("--sbatch=--hold") for _ in range(2)]
    user.write("spy/squeue", f'#!/bin/sh\necho called >> {user.dir}/calls\nexec /usr/bin/squeue "$@"', 0o755)

    listed = json.loads(user.runpack("ls", "--json", env={"PATH": f"{user.dir}/spy:{user.env['PATH']}"}).stdout)

    states = {row["folder"]: row["state"] for row in listed}
    assert states == {str(done.folder): "completed"} | {str(run.folder): "pending" for run in held}
    assert (user.dir / "calls").read_text() == "called\n"
    assert "█▇▆▅▄▃▂▁ 8 -> 1" in user.runpack("status", done.folder).stdout
    assert user.runpack("logs", done.folder, "--rank", "1").stdout == "".join(
        f"rank 1 loss={8 - n}\n" for n in range(8)
    )
    assert "\x1b" not in user.runpack("logs", done.folder).stdout

    screen, terminal = pty.openpty()
    subprocess.run(user.command_line(["runpack", "logs", done.folder]), env=user.env, stdout=terminal, check=True)
    os.close(terminal)
    shown = ""
    with contextlib.suppress(OSError):  # a terminal hands its text over in pieces, and ends with an error
        while piece := os.read(screen, 65536):
            shown += piece.decode()
    assert shown.count("\x1b[36mrank 0 loss") == shown.count("\x1b[33mrank 1 loss") == 8


def test_a_controller_that_is_briefly_down_fails_nothing(slurm_lab, breakable_cluster):
    user = slurm_lab.user
    program = "import os, time\nprint('started')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    slurm_lab.project(main=program)
    run = Run(user, slurm_lab.next_folder())
    waiting = user.start("runpack", "run", "--run-dir", run.folder, "--wait", "--", "main.py", cwd=slurm_lab.root)
    run.await_log("started")

    breakable_cluster.stop_controller()
    during = user.runpack("status", run.folder, "--json")
    breakable_cluster.start_controller()
    user.write(run.folder / "work/project/go", "")

    assert json.loads(during.stdout)["state"] == "running" and "does not answer" in during.stderr
    waiting.communicate(timeout=120)
    assert waiting.returncode == 0


def test_a_script_saved_with_windows_line_ends_names_its_interpreter(lab):
    lab.project()
    lab.user.write(lab.root / "train.sh", "#!/bin/bash\r\necho ran\r\n", 0o755)

    run = run_project(lab, "--", "./train.sh", check=False)

    assert r"its interpreter '/bin/bash\r' is not in the image" in run.result.stderr


def test_a_rendezvous_or_a_collective_that_times_out_comes_with_the_next_step(torch_lab):
    program = """
    import datetime, os, sys, time
    late = os.environ["RANK"] == "1"
    time.sleep(1000 if late and sys.argv[1] == "rendezvous" else 0)
    import torch, torch.distributed as dist
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=2 if sys.argv[1] == "rendezvous" else 120))
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))  # only now, as the ranks may be slow to meet
    time.sleep(1000 if late else 0)
    dist.all_reduce(torch.ones(1))
    """
    torch_lab.project("launcher: srun\ncommand: main.py\nresources: {nodes: 2}", main=program).build()

    for cause, next_step in (("rendezvous", "NCCL_SOCKET_IFNAME"), ("collective_timeout", "stall_limit")):
        run = torch_lab.run("--", cause, check=False)
        assert recorded(run)["cause"] == cause, run.log
        assert next_step in run.result.stderr


@pytest.mark.skipif(os.path.exists("/etc/slurm/slurm.conf"), reason="this machine has a Slurm configuration")
def test_slurms_commands_without_a_cluster_are_named_as_the_cause_and_local_works(slurm_lab):
    user = slurm_lab.user
    slurm_lab.project(main="print('the answer is', 6 * 7)").build("--", "main.py")
    del user.env["SLURM_CONF"]  # the login node has no network but the test cluster's, so it finds no other

    for env in ({}, {"SLURM_CONF": str(user.write("slurm.conf", ""))}):
        refused = user.runpack("run", slurm_lab.bundle, env=env, check=False)
        examined = user.runpack("doctor", env=env, check=False)
        assert refused.returncode and "SLURM_CONF" in refused.stderr and "--local" in refused.stderr
        assert examined.returncode and "no usable configuration" in examined.stdout

    assert json.loads(user.runpack("ls", "--json").stdout) == []
    assert "the answer is 42" in user.runpack("run", slurm_lab.bundle, "--local").stdout
