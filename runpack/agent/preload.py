"""Puts one of runpack's libraries into a program, by LD_PRELOAD."""

from __future__ import annotations

import subprocess


def can_be_loaded(library: str) -> bool:
    """An image may lack libdl, and then no program would start. The shell is a quick one to try."""
    trial = subprocess.run(["/bin/sh", "-c", ":"], env={"LD_PRELOAD": library}, capture_output=True)
    return not (trial.returncode or trial.stderr)


def with_library(env: dict[str, str], library: str) -> dict[str, str]:
    """The user's own libraries stay first."""
    return dict(env, LD_PRELOAD=":".join(filter(None, [env.get("LD_PRELOAD"), library])))
