"""Finds the program, script or module in the words of a command."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Sequence

from runpack.base.regex import Regex

PYTHON = Regex(r"(.*/)?python[\d.]*")


def script_position(command: Sequence[str]) -> int:
    """The index of the script or module in `python -u train.py ...`, and 0 for any other program."""
    if not PYTHON.fullmatch(command[0]):
        return 0
    position = 1
    while position < len(command) and command[position].startswith("-"):
        position += 2 if command[position] in ("-W", "-X") else 1
    return min(position, len(command) - 1)


def script_of(command: Sequence[str]) -> str | None:
    """The file that a command runs, if it names one: `python train.py`, `bash run.sh` or `./run.sh`."""
    if command[0] == "env":
        folder, rest = (command[2], command[3:]) if command[3:] and command[1] == "-C" else ("", command[1:])
        inner = list(itertools.dropwhile(lambda word: "=" in word, rest))
        return posixpath.join(folder, script) if inner and (script := script_of(inner)) else None
    if position := script_position(command):
        return (
            None
            if re.fullmatch(r"-\w*[cm]", command[position - 1]) or command[position][:1] == "-"
            else command[position]
        )
    is_shell = posixpath.basename(command[0]) in ("bash", "sh") and len(command) > 1
    script = command[1 if is_shell else 0]
    return script if script.endswith((".sh", ".bash")) and (is_shell or "/" in script) else None


def from_entry_point(words: Sequence[str]) -> list[str]:
    """The command from its module on, as in `python -m MODULE ...`, or else with the bare name of its program."""
    position = script_position(words)
    if position and words[position - 1].endswith("m"):
        return list(words[position:])
    return [posixpath.basename(words[0]), *words[1:]]


def with_python(words: Sequence[str]) -> tuple[str, ...]:
    """The command, with `python` before a bare script or `-m`."""
    return ("python", *words) if words[0].endswith(".py") or words[0] == "-m" else tuple(words)
