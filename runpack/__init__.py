"""Freeze an ML training run into one file, and run it on Slurm in a container."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from runpack.errors import RunpackError
from runpack.report import Reporter

if TYPE_CHECKING:
    from runpack.workflows.build import build
    from runpack.workflows.reproduce import reproduce
    from runpack.workflows.run import preview, run

__version__ = "0.1.0"
__all__ = ["Reporter", "RunpackError", "build", "preview", "reproduce", "run"]

_WORKFLOWS = {"build": "build", "preview": "run", "reproduce": "reproduce", "run": "run"}


def __getattr__(name: str) -> Any:
    """Workflows load on first use, so that `runpack --help` does not wait for them."""
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'runpack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"runpack.workflows.{_WORKFLOWS[name]}"), name)
