"""killed_at.py STEP ARGUMENTS...: runpack, killed as it is about to take its STEP-th step that changes anything."""

import os
import signal
import sys

from runpack.cli import main

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.symlink", "os.link", "os.utime", "os.chmod", "subprocess.Popen"}
fatal, steps = int(sys.argv.pop(1)), 0


def count(event, details):
    global steps
    if event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
        steps += 1
        if steps == fatal:
            os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(count)
try:
    main()
finally:
    print(f"steps: {steps}", file=sys.stderr)
