"""Stands in for conda, mamba and micromamba, whose one environment is the frozen one."""

from __future__ import annotations

import glob
import os
import shlex
import sys

from ..dialect import Dialect
from ..job import AgentError
from .container import Container
from .live_environments import how_to_freeze
from .spec import FUNCTIONS, ScriptSpec

DIALECT = Dialect(
    {"n": "name", "p": "prefix", "r": "root-prefix", "s": "shell"},
    {"name", "prefix", "cwd", "root-prefix", "shell"}.__contains__,
)


def main(words: list[str], env: dict[str, str]) -> int:
    spec = ScriptSpec.read()
    is_for_shell = "".join(words[:1]).startswith("shell")
    verb, *rest = words[is_for_shell:] or ["help"]
    options = dict(DIALECT.take(rest))
    if is_for_shell and verb not in ("activate", "deactivate"):
        print(f". {FUNCTIONS}")
    elif verb == "activate":
        for name, value in _activation(options.get("name") or options.get("prefix") or "".join(rest[:1]), spec, env):
            print(f"export {name}={shlex.quote(value)}")
    elif verb == "run" and rest:
        env.update(_activation(options.get("name") or options.get("prefix") or spec.environment, spec, env))
        os.chdir(options.get("cwd") or ".")
        os.execvpe(rest[0], rest, env)
    elif verb == "info" and "base" in options:
        print(spec.conda_base or spec.environment)
    elif verb == "list" or (verb, rest[:1]) == ("env", ["export"]):
        for file in sorted(glob.glob(f"{glob.escape(spec.environment)}/conda-meta/*.json")):
            print(*os.path.basename(file)[: -len(".json")].rsplit("-", 2))
    elif verb == "info" or (verb, rest[:1]) == ("env", ["list"]):
        print(f"{os.path.basename(spec.environment)}  *  {spec.environment}")
    elif verb in ("--version", "-V"):
        print("runpack's stand-in for conda", file=sys.stderr)
    elif verb not in ("deactivate", "init", "config"):
        raise AgentError(f"`{verb}` cannot work in a frozen run. Do that before you submit.")
    return 0


def _activation(target: str, spec: ScriptSpec, env: dict[str, str]) -> list[tuple[str, str]]:
    """The image has the environment's other variables from the start."""
    prefix = spec.environment
    if target not in spec.environment_names and os.path.realpath(target or "/") != os.path.realpath(prefix):
        if target not in ("", "base", spec.conda_base):
            Container.find().stop(how_to_freeze(target, prefix), "other_environment")
        # Usually only the way to another. If a program of it starts, the watcher stops the job.
        target, prefix = "base", spec.conda_base or prefix
    left = (f"{spec.conda_base}/bin", f"{prefix}/bin")
    path = [f"{prefix}/bin", *(folder for folder in env.get("PATH", "").split(":") if folder not in left)]
    name = target if target and "/" not in target else prefix
    if os.path.basename(os.path.dirname(name)) == "envs":
        name = os.path.basename(name)
    return [("PATH", ":".join(path)), ("CONDA_PREFIX", prefix), ("CONDA_DEFAULT_ENV", name), ("CONDA_SHLVL", "1")]
