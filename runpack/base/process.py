"""The one place where runpack starts other programs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from runpack.base.errors import RunpackError, ToolError
from runpack.base.files import CHUNK

Argv = Sequence[str | os.PathLike[str]]
Child = subprocess.Popen[bytes]
DEVNULL = subprocess.DEVNULL
PIPE = subprocess.PIPE
STDOUT = subprocess.STDOUT

_REPLAYED_LINES = 15


class Result(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout)


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    check: bool = True,
    timeout: float | None = None,
    hint: str = "",
) -> Result:
    """Run a program quietly to its end. If it fails, the error replays its last lines."""
    name = Path(argv[0]).name
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, input=stdin, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} gave no answer in {timeout:g} s", hint) from None
    except OSError as error:
        raise _cannot_start(name, error, hint) from None
    if check and done.returncode:
        output = (done.stderr or done.stdout).decode(errors="replace")
        raise failure(f"{name} failed with status {done.returncode}", output.splitlines(), hint)
    return Result(done.returncode, done.stdout, done.stderr)


def start(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: IO[bytes] | int | None = subprocess.DEVNULL,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    own_session: bool = False,
) -> Child:
    """Start a program whose output or lifetime the caller manages."""
    try:
        return subprocess.Popen(
            argv, CHUNK, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=own_session
        )
    except OSError as error:
        raise _cannot_start(Path(argv[0]).name, error, "") from None


def failure(what: str, output: Sequence[str], hint: str) -> ToolError:
    """It replays the last lines that say something. Apptainer's INFO lines do not."""
    lines = [line for line in output if line.strip() and not line.startswith("INFO:")][-_REPLAYED_LINES:]
    return ToolError(f"{what}:" + "".join(f"\n  | {line}" for line in lines), hint, output="\n".join(output))


def _cannot_start(name: str, error: OSError, hint: str) -> RunpackError:
    return ToolError(f"cannot start {name}: {error.strerror}", hint or f"Check that {name} is on PATH.")
