"""Asks before something that cannot be taken back."""

from __future__ import annotations

import sys
from typing import Annotated

from typer import Option

from runpack.cli import terminal

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]


def agrees(question: str) -> bool:
    """No answer, as in a script, is a no."""
    print(terminal.printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")
