"""Makes a venv that also sees all the packages of the Python that runs this, and lets pip add to it.

A venv, because pip then uses what is there and never tries to remove it. Needs only Python 3.7.
"""

from __future__ import annotations

import glob
import json
import os
import shlex
import site
import subprocess
import sys
import venv


def create(prefix: str) -> None:
    venv.create(prefix, symlinks=True)
    # Not --system-site-packages, which skips the packages of a base that is itself a venv.
    inherited = [folder for folder in site.getsitepackages() if os.path.isdir(folder)]
    (own,) = glob.glob(prefix + "/lib/python*/site-packages")
    with open(own + "/zz-base.pth", "w") as file:
        file.writelines(f"import site; site.addsitedir({folder!r})\n" for folder in inherited)


def adopt_scripts(prefix: str) -> None:
    """The base's own commands, such as torchrun, name a Python that would not see the new packages."""
    taken = set(os.listdir(prefix + "/bin"))
    for folder in filter(os.path.isdir, os.get_exec_path()):
        for name in set(os.listdir(folder)) - taken:
            taken.add(name)
            if runs_on_this_python(f"{folder}/{name}"):
                with open(f"{prefix}/bin/{name}", "w") as file:
                    file.write(f'#!/bin/sh\nexec {prefix}/bin/python {shlex.quote(f"{folder}/{name}")} "$@"\n')
                os.chmod(file.name, 0o755)


def runs_on_this_python(script: str) -> bool:
    try:
        with open(script, "rb") as file:
            first = os.fsdecode(file.readline(256))
        python = first[2:].strip()
        is_same = first.startswith("#!") and os.path.samefile(python, sys.executable)
        return is_same and os.path.samefile(os.path.dirname(python), os.path.dirname(sys.executable))
    except (OSError, ValueError):
        return False


def main() -> int:
    order = json.load(sys.stdin)
    prefix, file = order["prefix"], order["file"]
    create(prefix)
    pip = [prefix + "/bin/python", "-m", "pip", "install", "--no-cache-dir", "--no-input", "--requirement", file]
    env = {**os.environ, **order["env"], "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    status = subprocess.call(pip, cwd=os.path.dirname(file), env=env)
    adopt_scripts(prefix)
    return status


if __name__ == "__main__":
    sys.exit(main())
