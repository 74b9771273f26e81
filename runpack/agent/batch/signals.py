"""The signals that pass between a script, its stand-ins and the tasks of its steps."""

import signal

PASSED_ON = [getattr(signal, f"SIG{name}") for name in "HUP INT QUIT USR1 USR2 ALRM TERM CONT URG XCPU".split()]
ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
