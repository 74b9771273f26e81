"""Tells programs where the runtime has put the node's GPU driver."""

from __future__ import annotations

import os

FOLDER = "/.singularity.d/libs"


def in_reach(env: dict[str, str]) -> dict[str, str]:
    """`env` with the driver last in its search paths, as a host has it in the default folders."""
    if not (os.path.isdir(FOLDER) and os.listdir(FOLDER)):
        return env
    has_cuda = os.path.exists(f"{FOLDER}/libcuda.so.1")
    env = dict(env)
    for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH") if has_cuda else ("LD_LIBRARY_PATH",):
        if FOLDER not in env.get(name, "").split(":"):
            env[name] = ":".join(filter(None, [env.get(name), FOLDER]))
    if has_cuda:  # or Triton believes `ldconfig -p`, which may name a library that the image came with
        env.setdefault("TRITON_LIBCUDA_PATH", FOLDER)
    return env
