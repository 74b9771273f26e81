"""Adds the active environment and its base Python to the tree, each as a layer."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.freeze.image.entries import Folder
from runpack.freeze.image.environment import ActiveEnvironment, is_system_prefix, venv_settings
from runpack.freeze.image.host import minimal
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.host.walk import NOT_OF_A_PREFIX
from runpack.freeze.image.inventory import Inventory
from runpack.paths.aliases import names_of

NAME_WITHOUT_COLON = "/.runpack/environment"  # for PATH, which cannot hold one
_NOT_OF_THE_STDLIB = Regex(r".*/(python[^/]+/(site-packages|dist-packages|test)|libpython[^/]*\.a)")
# What conda's builds of OpenSSL, ncurses and Python read from their own prefix.
_BASE_PYTHON_DATA = ("share/zoneinfo", "share/terminfo/x")
_SHEBANG = Regex(rb"""#!(?:/bin/sh\n'''exec' ['"]?)?(/[^\n]*?)/bin/python""")


def add_environment(
    tree: ImageTree, active: ActiveEnvironment, facts: Inventory, code_roots: Sequence[str], store: Path
) -> list[str]:
    """Add the Python environment. Returns the real paths of the folders that were taken whole."""
    prefix = os.path.realpath(active.prefix)
    base = os.path.realpath(facts.base_prefix)
    home = venv_settings(active.prefix).get("home", f"{base}/bin")
    names = names_of(active.prefix, *_names_in_scripts(active.prefix))
    tree.mount([*names, *([NAME_WITHOUT_COLON] if ":" in str(active.prefix) else [])])
    if base != prefix and not is_system_prefix(base):
        tree.mount(names_of(Path(facts.base_prefix), Path(home)))

    sites = [real for site in facts.site_dirs if (real := tree.stats.resolve(site))]
    outer_sites = [site for site in dict.fromkeys(sites) if not is_within(site, prefix)]
    whole = [prefix]
    if any(is_within(site, base) for site in outer_sites) and not is_system_prefix(base):
        whole.append(base)  # its packages have their programs and libraries all over it
    elif outer_sites:
        whole += outer_sites
        shared = (found for found in facts.distributions if not is_within(os.path.realpath(found.location), prefix))
        minimal.add_programs(tree, [script for found in shared for script in found.scripts])

    left_out = {*code_roots, os.path.realpath(store), *_personal_folders()}
    left_out |= {f"{folder}/{name}" for folder in (prefix, base) for name in NOT_OF_A_PREFIX}
    interpreter = os.path.realpath(active.python)
    for folder in whole:
        tree.add_folder(folder, left_out.__contains__, frozen=[interpreter, *code_roots])
    if base not in whole:
        _add_base_python(tree, facts, [interpreter, *_interpreters_in(tree, home, facts.version)])
    for root in code_roots:
        if any(is_within(root, folder) for folder in tree.mounts):
            tree.put(root, Folder())
    return whole


def _add_base_python(tree: ImageTree, facts: Inventory, interpreters: Sequence[str]) -> None:
    """Add only the interpreter, its standard library and its headers: the prefix may hold much else."""
    for interpreter in interpreters:
        tree.add(interpreter)
    for folder in facts.stdlib_dirs:
        tree.add_folder(folder, lambda path: bool(_NOT_OF_THE_STDLIB.fullmatch(path)))
    tree.add_folder(facts.include_dir)
    if not is_system_prefix(facts.base_prefix):
        libraries = f"{facts.base_prefix}/lib"
        for name in fnmatch.filter(tree.stats.names(libraries), "libpython*.so*"):
            tree.add(f"{libraries}/{name}")
        for folder in _BASE_PYTHON_DATA:
            tree.add_folder(f"{facts.base_prefix}/{folder}")


def _interpreters_in(tree: ImageTree, folder: str, version: str) -> list[str]:
    exact = f"{folder}/python{version.rpartition('.')[0]}"
    names = (exact, f"{folder}/python3", f"{folder}/python")
    return [path for path in names if tree.stats.resolve(path) == tree.stats.resolve(exact)]


def _names_in_scripts(prefix: Path) -> list[Path]:
    """The names by which scripts start Python: whichever the environment had when they were installed."""
    names = set()
    for script in (prefix / "bin").iterdir():
        if script.is_file() and os.access(script, os.R_OK):
            with script.open("rb") as file:
                if shebang := _SHEBANG.match(file.read(1024)):
                    names.add(Path(os.fsdecode(shebang[1])))
    return sorted(names)


def _personal_folders() -> list[str]:
    """Where the prefix of a Python is ~/.local, it holds these as well."""
    return [os.path.realpath(Path.home() / ".local" / name) for name in ("share", "state")]
