"""How workflows tell people what they are doing. The base class says nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    def note(self, message: str) -> None:
        """A fact that the user should see."""

    def detail(self, message: str) -> None:
        """A fact that few need, which the command line shows with -v."""
        self.note(message)

    def warn(self, message: str) -> None:
        """Something that may not be what the user wants."""

    @contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        """Slow work. Call the yielded function with each amount of bytes done, from any thread."""
        yield lambda _amount: None


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.1f} {unit}" if size < 10 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
