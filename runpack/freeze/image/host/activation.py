"""The variables that activating a conda environment sets."""

from __future__ import annotations

import json
import os
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.freeze.image import variables
from runpack.freeze.image.host import distribution
from runpack.freeze.image.source import SCRIPTS

_TIMEOUT = 120


def conda_variables(prefix: Path) -> dict[str, str]:
    """The variables that conda's activation sets. It runs in an empty shell, so that no others come along."""
    env = {"CONDA_PREFIX": str(prefix), "PATH": ":".join([f"{prefix}/bin", *distribution.PATH])}
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        env |= _read_json(file)
    if (state := prefix / "conda-meta/state").is_file():
        env |= {name: value for name, value in _read_json(state, "env_vars").items() if value != "***unset***"}
    if scripts := sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        argv: process.Argv = ["/bin/bash", SCRIPTS / "activate.sh", *scripts]
        hint = f"A script in {scripts[0].parent} fails in a new shell. Fix it, and build again."
        env["HOME"] = str(Path.home())
        answer = process.run(argv, cwd=prefix, env=env, timeout=_TIMEOUT, hint=hint)
        env = variables.parse(answer.text)
    return variables.of_a_script(env)


def _read_json(file: Path, key: str | None = None) -> dict[str, str]:
    try:
        content = json.loads(os.fsdecode(file.read_bytes()) or "{}")
        return {name: str(value) for name, value in (content.get(key, {}) if key else content).items()}
    except (ValueError, AttributeError) as error:
        raise RunpackError(f"{file} is not a JSON object: {error}", "Fix or remove it.") from None
