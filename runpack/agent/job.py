"""What passes between a task and the host while the job runs: the task's own variables, and its reports."""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import re
from typing import Any, Iterator, Mapping

from . import layout

_PLACEHOLDER = re.compile(r"@\{([\w.-]*)\}")


class AgentError(Exception):
    """Stops the task with a message and no traceback."""


def take_task_variables() -> dict[str, str]:
    """Slurm's variables and the secrets. They cross into the container encoded, so no runtime can alter them."""
    return variables_in(binascii.a2b_base64(os.environ.pop("RUNPACK_TASK")))


def variables_in(packed: bytes) -> dict[str, str]:
    """Those of a text such as `env -0` prints."""
    return dict(word.split("=", 1) for word in os.fsdecode(packed).split("\0") if "=" in word)


def fill(text: str, late: Mapping[str, str]) -> str:
    """Put in the values that are known only now. `@{}` is an @ that the user wrote before a brace."""
    return _PLACEHOLDER.sub(lambda match: late[match.group(1)] if match.group(1) else "@", text)


def publish(name: str, content: Any) -> None:
    """Write a report whole, unless there is one of that name already."""
    path = f"{layout.REPORTS}/{name}"
    with noting_loss(), _drafted(json.dumps(content, indent=0).encode(), layout.REPORTS) as draft:
        try:
            os.link(draft, path)
        except OSError:  # it exists, or the file system has no hard links
            if not os.path.exists(path):
                os.rename(draft, path)


def write_atomically(path: str, content: bytes, drafts: str | None = None) -> None:
    """Replace a file in one step. It is written in the folder `drafts`, or else beside its place."""
    with _drafted(content, drafts or os.path.dirname(path)) as draft:
        os.rename(draft, path)


@contextlib.contextmanager
def _drafted(content: bytes, folder: str) -> Iterator[str]:
    draft = f"{folder}/.{os.urandom(8).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        yield draft
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def mark(name: str) -> None:
    """Write a report that has only a name."""
    with noting_loss(), open(f"{layout.REPORTS}/{name}", "a"):
        pass


def is_first_to(deed: str) -> bool:
    """True for one of all the job's tasks."""
    try:
        open(f"{layout.REPORTS}/{deed}", "x").close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def noting_loss() -> Iterator[None]:
    """A write that fails does not end the training, but the host learns of it: by a rename, which needs no room."""
    try:
        yield
    except OSError:
        with contextlib.suppress(OSError):
            os.rename(f"{layout.REPORTS}/all-written", f"{layout.REPORTS}/not-written")
