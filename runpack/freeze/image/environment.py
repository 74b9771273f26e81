"""Finds the Python environment that the user's shell has active."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.base.hostpath import holds_home
from runpack.freeze.image import editables
from runpack.paths import filetypes

_OF_A_PROJECT = (".venv", ".pixi/envs/default")
_ACTIVATE_HINT = (
    "Activate the venv or conda environment that you train in, or give an image: --image FILE.sif. "
    "To make a venv: python3 -m venv .venv && . .venv/bin/activate"
)


class ActiveEnvironment(NamedTuple):
    prefix: Path  # by the name that the shell uses, which may lead through a symlink
    source_dirs: tuple[Path, ...]  # the projects of editable installs, and folders that .pth files add

    @property
    def python(self) -> Path:
        return _python_of(self.prefix)

    @property
    def is_venv(self) -> bool:
        return (self.prefix / "pyvenv.cfg").is_file()

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()


def find_active() -> ActiveEnvironment:
    prefix = _active_prefix()
    if not _python_of(prefix).exists():
        raise RunpackError(
            f"the active environment {prefix} has no working bin/python",
            f"It was moved, its base Python is gone, or it never had one. {_ACTIVATE_HINT}",
        )
    if holds_home(prefix.resolve()):
        raise RunpackError(f"the active environment {prefix} holds your whole home folder", _ACTIVATE_HINT)
    return ActiveEnvironment(prefix, editables.source_dirs(prefix, _site_dirs(prefix)))


def shell_for(folder: Path) -> dict[str, str]:
    """This process's variables. Where no environment is active, with that of the project around `folder`."""
    shell = dict(os.environ)
    if not _is_one_chosen():
        for above in (folder, *folder.parents):
            if holds_home(above):
                break
            if prefix := next(filter(_is_environment, (above / name for name in _OF_A_PROJECT)), None):
                enter(prefix, shell)
            if prefix or (above / ".git").exists():
                break
    return shell


def _is_one_chosen() -> bool:
    """A Python that is merely installed, such as pyenv's or conda's base on PATH, was not chosen for this project."""
    if os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return True
    try:
        prefix = _active_prefix()
    except RunpackError:
        return False
    return _is_environment(prefix) and not (prefix / "bin/conda").exists()


def enter(prefix: Path, shell: dict[str, str]) -> None:
    """Change the variables as activating it would."""
    left = [f"{shell.pop(name)}/bin" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in shell]
    others = (path for path in shell.get("PATH", "").split(":") if path and path not in left)
    shell["PATH"] = ":".join([f"{prefix}/bin", *others])
    shell["VIRTUAL_ENV" if (prefix / "pyvenv.cfg").is_file() else "CONDA_PREFIX"] = str(prefix)


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Within the block, this process has these variables and no others."""
    before = dict(os.environ)
    try:
        os.environ.clear()
        os.environ.update(variables)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def is_system_prefix(prefix: str | Path) -> bool:
    """Whether Python shares this prefix with the rest of the operating system."""
    return os.path.realpath(prefix) in ("/", "/usr", "/usr/local")


def venv_settings(prefix: Path) -> dict[str, str]:
    """The keys of pyvenv.cfg; none where `prefix` is not a venv."""
    file = prefix / "pyvenv.cfg"
    lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
    return {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _active_prefix() -> Path:
    variables = ("VIRTUAL_ENV", "CONDA_PREFIX")
    declared = [Path(os.environ[name]).absolute() for name in variables if os.environ.get(name)]
    on_path = [Path(folder).absolute().parent for folder in os.get_exec_path() if Path(folder).name == "bin"]
    if any(prefix in on_path for prefix in declared):
        return next(prefix for prefix in on_path if prefix in declared or _is_environment(prefix))
    if declared:
        return declared[0]
    python = shutil.which("python") or shutil.which("python3")
    if not python:
        raise RunpackError("no Python environment is active, and PATH has no python", _ACTIVATE_HINT)
    # A shim, such as pyenv's, shows where it leads only when it runs.
    ask = [python, "-E", "-s", "-B", "-c", "import sys; print(); print(sys.prefix)"]
    prefix = Path(process.run(ask, hint=_ACTIVATE_HINT).text.splitlines()[-1])
    if is_system_prefix(prefix):
        raise RunpackError(f"no Python environment is active: {python} is the system's own", _ACTIVATE_HINT)
    return prefix


def _is_environment(prefix: Path) -> bool:
    return filetypes.is_environment(str(prefix)) and _python_of(prefix).exists()


def _python_of(prefix: Path) -> Path:
    python = prefix / "bin/python"
    return python if python.exists() else prefix / "bin/python3"


def _site_dirs(prefix: Path) -> list[Path]:
    if venv_settings(prefix).get("include-system-site-packages", "").lower() == "true":
        # Each distribution of Linux has its own idea of where the system's packages are.
        code = "import site; print(); print(*site.getsitepackages(), sep='\\0')"
        answer = process.run([_python_of(prefix), "-I", "-B", "-c", code], hint=_ACTIVATE_HINT)
        return [folder for folder in map(Path, answer.text.splitlines()[-1].split("\0")) if folder.is_dir()]
    return sorted({folder.resolve() for folder in prefix.glob("lib*/python*/site-packages")})
