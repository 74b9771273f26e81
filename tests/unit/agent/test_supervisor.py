"""The agent runs a program to its end, passes signals on, and leaves nothing behind."""

import os
import signal
import time
from pathlib import Path

from runpack.agent.task_group import LauncherTraits, Service
from tests.stack import wait_for

SAVES = """
    import os, signal, time
    signal.signal(signal.SIGUSR1, lambda *_: (os.write(1, b"saved\\n"), os._exit(3)))
    os.write(1, b"ready\\n")
    while True:
        time.sleep(0.05)  # pause() would never return to a signal that came just before it
"""


def test_both_streams_reach_the_job_and_the_ranks_log_without_secrets(node):
    node.plan("import os, sys; print('key', os.environ['KEY']); print('oh', file=sys.stderr)", secrets=["KEY"])

    code, output = node.finish(node.start(own={"KEY": "hunter2-hunter2"}))

    assert code == 0
    assert sorted(output.splitlines()) == sorted(node.log(0).splitlines()) == ["key ***", "oh"]


def test_what_the_program_left_running_is_stopped_and_named(node):
    node.plan("""
        import subprocess as s
        print(s.Popen(["sleep", "600"], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL).pid)
    """)

    code, output = node.finish(node.start())

    assert code == 0 and "the program left sleep running; stopped" in output
    program = f"/proc/{int(node.log(0))}/exe"  # a zombie has none either
    wait_for(lambda: not os.path.exists(program), 60, "the killed process to die")


def test_a_program_that_the_host_stops_has_not_failed(node):
    node.plan(SAVES)
    task = node.start()
    assert task.stdout.readline() == "ready\n"

    node.signal("stop")

    assert node.finish(task)[0] == 143
    assert not (node.reports / "main.failure").exists()


def test_any_exit_code_after_the_save_signal_is_a_way_to_stop(node):
    node.plan(SAVES, requeue_signal="USR1")
    task = node.start()
    assert task.stdout.readline() == "ready\n"

    node.signal("warn")

    assert node.finish(task) == (0, "saved\n")
    reports = set(os.listdir(node.reports))
    assert {"warned", "main.handled", "main.stopped"} <= reports and "main.failure" not in reports


def test_the_save_signal_passes_a_launcher_by_and_reaches_its_rank(node):
    launcher = node.write("toyrun", "import subprocess, sys; subprocess.run(sys.argv[1:]); print('launcher lived')")
    node.plan(
        SAVES,
        launcher=[*launcher, str(node.root / "agent/rank.sh")],
        traits=LauncherTraits(distributed=True, tasks_are_ranks=False, replaces_visible_gpus=False),
        launcher_pattern="toyrun",
        requeue_signal="USR1",
    )
    task = node.start()
    assert task.stdout.readline() == "ready\n"

    node.signal("warn")

    assert node.finish(task) == (0, "saved\nlauncher lived\n")
    assert node.log(0) == "ready\nsaved\n"


def await_state(pid, state):
    wait_for(lambda: f"State:\t{state}" in Path(f"/proc/{pid}/status").read_text(), 60, f"the state {state}")


def start_server(node):
    service = Service(1, "", False, False, None, None, None, 600)
    node.plan("import os, time; print(os.getpid(), flush=True); time.sleep(600)", service=service)
    task = node.start()
    return task, int(task.stdout.readline())


def test_a_server_that_is_told_to_end_has_not_failed(node):
    task, _ = start_server(node)

    node.signal("main.end")

    assert node.finish(task)[0] == 0


def test_a_server_that_died_while_its_agent_stalled_has_failed_though_it_is_told_to_end(node):
    task, server = start_server(node)
    task.send_signal(signal.SIGSTOP)
    await_state(task.pid, "T")
    os.kill(server, signal.SIGKILL)
    await_state(server, "Z")
    node.signal("main.end")
    time.sleep(0.1)  # the agent's next look at the signals is due

    task.send_signal(signal.SIGCONT)

    assert (node.finish(task)[0], node.report("main.failure")["signal"]) == (137, 9)
