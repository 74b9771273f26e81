"""One line of `runpack doctor`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str = ""  # empty where it is ok
    required: bool = False  # otherwise runs work without it
