"""Decides which software outside the environment a bundle needs."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError
from runpack.freeze.image.host import programs
from runpack.freeze.image.host.facts import Needs
from runpack.freeze.image.host.programs import Programs
from runpack.freeze.image.host.shell import Shell
from runpack.freeze.image.source import ImageRequest

if TYPE_CHECKING:
    from runpack.freeze.image.host.software import Software
    from runpack.freeze.image.inventory import Inventory

_COMPILERS = ("cc", "gcc", "g++")  # torch and Triton call them, whatever the code says
_COMPILE_CUDA = ("deepspeed", "flashinfer-python", "pycuda")


def of_the_project(request: ImageRequest, on_path: Programs) -> Needs:
    """What the code names, the recipe lists, and earlier runs missed."""
    files = {path: "a compiler on PATH" for name in _COMPILERS for path in on_path.reached_by(name)}
    files |= {path: f"the code names {name}" for path, name in on_path.named_in(request.project.texts()).items()}
    needs = Needs(files, {}, [])
    for entry in request.missed:
        if path := _located(request, entry, on_path):
            _note(needs, path, "an earlier run missed it", on_path)
    for entry in request.wanted.with_:
        if not (path := _located(request, entry, on_path)):
            raise RunpackError(
                f"image.with: {entry} is neither a program on PATH nor a path that you can read",
                f"Load its module before the build. For a file or folder here, write ./{entry}"
                if "/" not in entry
                else "Check the path.",
            )
        needs.insisted.append(path)
        _note(needs, path, "in image.with", on_path)
    return needs


def add_search_paths(software: Software, shell: Shell) -> None:
    """Add what the shell would find programs, libraries and packages in."""
    for path, variable, is_loaded_from in shell.search_paths():
        if not (programs.serves_the_host(f"{os.path.dirname(path)}/bin") or path.endswith("/stubs")):
            software.add(path, f"on {variable}" if is_loaded_from else "")
            if variable == "EBPYTHONPREFIXES":
                software.add_folder(path, f"on {variable}")
    for path in shell.module_paths():
        if not any(programs.serves_the_host(f"{folder}/bin") for folder in (path, os.path.dirname(path))):
            software.add(path, only_prefix=True)


def add(software: Software, needs: Needs) -> None:
    for path, need in needs.files.items():
        software.add(path, need)
    for path, need in needs.folders.items():
        if not software.add_folder(path, need) and path in needs.insisted:
            raise RunpackError(
                f"image.with: {path} cannot be frozen, as it holds your home, the code, data of the run or the system",
                "List the folder in it that holds the software.",
            )


def add_java(software: Software, on_path: Programs, environment_files: Iterable[str]) -> None:
    """Add the JVM if a package ships a program for it."""
    if jar := next((path for path in environment_files if path.endswith(".jar")), None):
        for path in on_path.reached_by("java"):
            software.add(path, f"the environment has {os.path.basename(jar)}")


def compiles_cuda(facts: Inventory) -> str | None:
    """The package that runs nvcc when it finds a GPU."""
    has_cuda = bool(facts.torch and facts.torch.cuda)
    return next((name for name in _COMPILE_CUDA if name in facts.packages and (has_cuda or name == "pycuda")), None)


def add_cuda(software: Software, on_path: Programs, env: Mapping[str, str], sites: Sequence[str], need: str) -> str:
    """Add the toolkit that torch would find, or else one from NVIDIA's wheels. Returns its folder; empty if none."""
    declared = [f"{env[name]}/bin/nvcc" for name in ("CUDA_HOME", "CUDA_PATH") if os.path.isabs(env.get(name, ""))]
    in_wheels = [path for site in sites for path in sorted(glob.glob(f"{glob.escape(site)}/nvidia/*/bin/nvcc"))]
    for nvcc in filter(None, [*declared, on_path.find("nvcc"), "/usr/local/cuda/bin/nvcc", *in_wheels]):
        if os.path.isfile(nvcc):
            reached = [nvcc, *on_path.reached_from(nvcc)]  # it may be a wrapper
            for path in reached:
                software.add(path, need)
            homes = (Path(name).parents[1] for path in reached for name in (path, os.path.realpath(path)))
            return str(next((home for home in homes if (home / "nvvm").is_dir()), Path(nvcc).parents[1]))
    return ""


def _located(request: ImageRequest, entry: str, on_path: Programs) -> str | None:
    path = str(request.path(entry)) if "/" in entry or entry.startswith(("~", "$", ".")) else on_path.find(entry)
    return path if path and os.access(path, os.R_OK) else None


def _note(needs: Needs, path: str, need: str, on_path: Programs) -> None:
    if os.path.isdir(path):
        needs.folders[path] = need
    else:
        name = os.path.basename(path)
        more = on_path.reached_by(name) if on_path.find(name) == path else on_path.reached_from(path)
        needs.files.update(dict.fromkeys([path, *more], need))
