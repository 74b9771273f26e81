"""Asks the server at the address that it is given, notes the answer, and then does as $THEN says."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
import urllib.request
from pathlib import Path

output, step, then = Path(os.environ["RUNPACK_OUTPUT"]), os.environ["RUNPACK_STEP"], os.environ.get("THEN")


def ask(path="/"):
    return urllib.request.urlopen(f"http://{sys.argv[1]}{path}").read().decode().split()


def save(*_):
    time.sleep(1)
    (output / "checkpoint").write_text(" ".join(ask()))
    sys.exit(0)


signal.signal(signal.SIGUSR1, save)
run, server = ask()
seen = {"run": run, "server": server, "node": socket.gethostname(), "arguments": sys.argv[1:]}
seen |= {name: os.environ.get(name) for name in ("WORLD_SIZE", "CUDA_VISIBLE_DEVICES", "RUNPACK_RUN_ID")}
if then != "nothing":
    (output / f"{step}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(seen))
print("asked, loss=0.5")
if then == "crash":
    ask("/crash")
if then in ("quit", "quit-and-end"):
    with contextlib.suppress(OSError):
        ask("/quit")
if then == f"fail-{step}" and not (output / "mended").exists():
    sys.exit(5)
while then in ("wait", "quit") and not (output / "checkpoint").exists():
    time.sleep(0.1)
