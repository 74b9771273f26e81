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
