"""After the save signal, a program that finished completes, one that saved is requeued, and none loops."""

import subprocess
import sys
from pathlib import Path

import pytest

from runpack import agent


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
        ("lambda *_: told.append(1)", "", True),
        ("lambda *_: told.append(1)", "len(told)", False),
        ("lambda *_: shared.append(1)", "len(alias)", False),
        ("put", "", True),
        ("put", "state['stop']", False),
        ("flag", "step += 1", True),
        ("flag", "assert stopping is True", False),
        ("flag", "assert is_stopping()", False),
        ("flag", "threading.Thread(target=is_stopping).start()", False),
        ("flag", "os.wait() if os.fork() else os._exit(is_stopping())", False),
        ("flag", "assert signal.getsignal(signal.SIGUSR1) is flag is signal.signal(signal.SIGUSR1, print)", True),
        ("killer.note", "assert not Killer().now and not Killer.now and pickle.dumps(killer)", True),
        ("killer.note", "assert killer.now is True", False),
        ("killer.save", "", False),
        ("in_a_closure()", "", False),
        ("lambda *_: setattr(sys, 'stop', 1)", "", False),
        ("lambda *_: os.kill(os.getpid(), 0)", "", False),
        ("lambda *_: sys.exit(0)", "", False),
        ("lambda *_: exit(0)", "", False),
        ("lambda *_: open('stop', 'w').close()", "", False),
        ("lambda *_: flag()", "", False),
        ("lambda *_: None", "signal.set_wakeup_fd(-1)", False),
    ],
)
def test_a_handler_counts_as_harmless_only_if_the_program_cannot_have_learned_of_the_signal(
    tmp_path, handler, afterwards, has_finished
):
    program = f"""
import logging, os, pickle, signal, sys, threading
stop, told, log = threading.Event(), [], logging.getLogger()
bound_earlier = stop.is_set
shared = alias = []
state, stopping, step = dict(stop=False), False, 0
def flag(*_):
    global stopping
    stopping = True
    log.info(f"at step {{step}}")
def is_stopping():
    for _ in range(100):
        seen = stopping
    return seen
is_stopping()
def put(*_):
    state["stop"] = True
def in_a_closure():
    stop = False
    def handler(*_):
        nonlocal stop
        stop = True
    return handler
class Killer:
    now = False
    def note(self, *_):
        self.now = True
    def save(self, *_):
        self.note()
killer = Killer()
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
