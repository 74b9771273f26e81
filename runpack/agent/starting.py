"""Starts a program, and says why it did not start."""

from __future__ import annotations

import os
import shutil
from typing import Mapping, NoReturn

from .job import AgentError

CANNOT_START = 127  # the exit code, as a shell has it


def enter_folder(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise AgentError(f"cannot enter the working folder {folder}: {error.strerror}") from None


def become(argv: list[str], env: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise cannot_start(argv[0], env, error) from None


def cannot_start(program: str, env: Mapping[str, str], error: OSError) -> AgentError:
    """Say why a program did not start. The kernel reports a missing interpreter as a missing script."""
    file = shutil.which(program, path=env.get("PATH"))
    if file and isinstance(error, FileNotFoundError):
        with open(file, "rb") as script:
            first_line = script.readline(500).rstrip(b"\n")
        if first_line.startswith(b"#!"):
            return AgentError(
                f"cannot start {file}: its interpreter {os.fsdecode(first_line[2:])!r} is not in the image. "
                "Correct its first line; in a venv that was copied or moved, install its package again."
            )
    return AgentError(f"cannot start {program}: {error.strerror}")
