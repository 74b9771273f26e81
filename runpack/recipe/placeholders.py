"""What an expression can give in place of a plain value: one that only the job knows, or none at all."""

from __future__ import annotations

import re
from typing import NoReturn

from runpack.base.errors import RunpackError
from runpack.base.regex import Regex

LATE_NAMES = ("node_rank", "local_rank", "master_addr", "master_port", "job_id", "tmp", "rank", "hostnames")
_OTHER_NAMES = Regex(r"config|steps\.([\w.-]+)\.(?:host|port)", re.ASCII)


class Nothing(str):
    """What `'--flag' if condition` gives when the condition is false."""


class Placeholder:
    """A value known only inside the job. In text it leaves a mark, which no argument can hold otherwise."""

    MARK = re.compile(r"\0<(\d{1,400})>\0")

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def address(cls, step: str, part: str) -> Placeholder:
        """The `host` or `port` of a background step."""
        return cls(f"steps.{step}.{part}")

    @classmethod
    def of(cls, mark: re.Match[str]) -> Placeholder:
        number = int(mark[1])
        if number < len(LATE_NAMES):
            return cls(LATE_NAMES[number])
        name = number.to_bytes(200, "big").lstrip(b"\0").decode(errors="replace")
        if not _OTHER_NAMES.fullmatch(name):
            raise RunpackError("a value holds a NUL character, or a changed piece of a value known only in the job")
        return cls(name)

    @classmethod
    def find(cls, text: str) -> list[Placeholder]:
        return [cls.of(mark) for mark in cls.MARK.finditer(text)]

    @property
    def step(self) -> str | None:
        """The step whose address this is."""
        found = _OTHER_NAMES.fullmatch(self.name)
        return found[1] if found else None

    def __str__(self) -> str:
        # Only digits, so that a filter such as `upper` leaves it whole.
        number = LATE_NAMES.index(self.name) if self.name in LATE_NAMES else int.from_bytes(self.name.encode(), "big")
        return f"\0<{number}>\0"

    def _refuse(self, *_operands: object) -> NoReturn:
        raise RunpackError(
            f"{self.name} is known only inside the job",
            "It can be part of a text, but not of arithmetic or tests.",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __int__ = __float__ = __repr__ = _refuse
