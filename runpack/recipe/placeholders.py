"""What an expression can give in place of a plain value: one that only the job knows, or none at all."""

from __future__ import annotations

import re
from typing import NoReturn

from runpack.base.errors import RunpackError

LATE_NAMES = ("node_rank", "local_rank", "master_addr", "master_port", "job_id", "tmp", "rank", "hostnames")


class Nothing(str):
    """What `'--flag' if condition` gives when the condition is false."""


class Placeholder:
    """A value known only inside the job. In text it leaves a mark, which no argument can hold otherwise."""

    MARK = re.compile(r"\0<(\d)>\0")

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return f"\0<{LATE_NAMES.index(self.name)}>\0"

    def _refuse(self, *_operands: object) -> NoReturn:
        raise RunpackError(
            f"{self.name} is known only inside the job",
            "It can be part of a text, but not of arithmetic or tests.",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __int__ = __float__ = __repr__ = _refuse
