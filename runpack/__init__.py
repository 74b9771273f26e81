"""Freeze an ML training run into one file, and run it on Slurm in a container."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter

if TYPE_CHECKING:
    from runpack.bundle.bundle import Bundle
    from runpack.freeze.build import build
    from runpack.freeze.execute import execute
    from runpack.job.options import RunOptions
    from runpack.job.run import preview, run
    from runpack.reproduction.differences import Difference
    from runpack.reproduction.reproduce import Reproduction, reproduce
    from runpack.reproduction.verdict import Comparison
    from runpack.runs.catalog import Run
    from runpack.runs.folder import RunFolder
    from runpack.runs.record import Record

__version__ = "0.1.0"
__all__ = [
    "Bundle",
    "Comparison",
    "Difference",
    "Record",
    "Reporter",
    "Reproduction",
    "Run",
    "RunFolder",
    "RunOptions",
    "RunpackError",
    "build",
    "execute",
    "preview",
    "reproduce",
    "run",
]

_MODULES = {
    "Bundle": "bundle.bundle",
    "Comparison": "reproduction.verdict",
    "Difference": "reproduction.differences",
    "Record": "runs.record",
    "Reproduction": "reproduction.reproduce",
    "Run": "runs.catalog",
    "RunFolder": "runs.folder",
    "RunOptions": "job.options",
    "build": "freeze.build",
    "execute": "freeze.execute",
    "preview": "job.run",
    "reproduce": "reproduction.reproduce",
    "run": "job.run",
}


def __getattr__(name: str) -> Any:
    """These load on first use, so that `runpack --help` does not wait for them."""
    if name not in _MODULES:
        raise AttributeError(f"module 'runpack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"runpack.{_MODULES[name]}"), name)
