"""Puts the host image together: chooses its files, packs them, and describes the result."""

from __future__ import annotations

import os
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.git import git_at, git_is_installed
from runpack.bundle.image import Image
from runpack.credentials.names import without_credentials
from runpack.freeze.code.privacy import CREDENTIALS
from runpack.freeze.image import inventory
from runpack.freeze.image.entries import is_program
from runpack.freeze.image.environment import ActiveEnvironment, venv_settings
from runpack.freeze.image.host import (
    activation,
    distribution,
    layers,
    linker_cache,
    minimal,
    needs,
    privacy,
    programs,
    python,
    system,
    walk,
)
from runpack.freeze.image.host.bytecode import Bytecode
from runpack.freeze.image.host.facts import Composed, Host
from runpack.freeze.image.host.libraries import Libraries
from runpack.freeze.image.host.packing import Packer
from runpack.freeze.image.host.prefixes import Prefixes
from runpack.freeze.image.host.shell import Shell, paths_in
from runpack.freeze.image.host.software import Software
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.inventory import Inventory
from runpack.freeze.image.source import ImageRequest
from runpack.freeze.image.stat_cache import StatCache
from runpack.freeze.image.variables import secret_warning, secrets_among
from runpack.paths import filetypes


def compose(request: ImageRequest, host: Host, stats: StatCache) -> Composed:
    """Make an image of the active environment, the system, and the software that the shell has beside them."""
    active, facts = host.active, _inventory(host.active)
    prefix = os.path.realpath(active.prefix)
    code_roots = [os.path.realpath(root) for root in request.code_roots]
    for project in facts.egg_links:  # `setup.py develop` keeps the version with the source
        for info in Path(project).glob("*.egg-info/PKG-INFO"):
            stats.stamp(str(info))
    tree = ImageTree(stats)
    whole = python.add_environment(tree, active, facts, code_roots, request.store.root)

    variables, secrets = _activation(active)
    warnings = _user_site_warnings(stats, active, facts)
    data = [os.path.realpath(path) for path in (request.base_dir, request.store.root, *request.project.data)]
    software = Software(tree, Prefixes(host.shell, data), [*whole, *code_roots], host.system)
    _add_software(software, tree, host, facts)
    env = system.add_certificates(tree, facts.certificates) | variables
    if package := needs.compiles_cuda(facts):
        cuda_env = {**host.shell.env, **variables}
        if home := needs.add_cuda(software, host.programs, cuda_env, facts.site_dirs, f"{package} compiles CUDA"):
            env["CUDA_HOME"] = home
        else:
            warnings.append(
                f"{package} runs nvcc on a GPU node, and this shell has none. "
                "Load a CUDA module or set CUDA_HOME, and build again."
            )

    library_path = _library_path(stats, host.shell, env.pop("LD_LIBRARY_PATH", ""))
    libraries = Libraries(tree, str(active.python), library_path, software, host.system)
    libraries.add_all(host.extensions)
    env["PATH"] = ":".join(_program_path(stats, host, software, variables.get("PATH", "")))
    env |= {"LD_LIBRARY_PATH": ":".join(library_path)} if library_path else {}

    scanner = request.project.scanner
    found = {top: privacy.files_with_credentials(tree, top, scanner, request.store) for top in software.taken}
    removed = privacy.remove_private(tree, whole, found, secrets)
    setters = dict.fromkeys(secrets, "the conda environment") | removed.variables
    warnings = [*(secret_warning(setter, name) for name, setter in setters.items()), *warnings]
    withheld = {path for path in software.loose if filetypes.is_private(Path(path))}

    names = {top: top for top in software.taken} | {prefix: "environment"}
    names[os.path.dirname(linker_cache.REPLACEABLE)] = "linker"
    base, *parts = layers.split(tree, names, [os.path.realpath(site) for site in facts.site_dirs])
    bytecode = Bytecode(active.python, facts.cache_tag, prefix if active.is_venv else None, request.reporter)
    packed = Packer(request, bytecode, salt=facts.version).pack(parts if host.system else [base, *parts])
    image = Image(
        source=request.source,
        architecture=facts.architecture,
        base=host.system.base if host.system else packed.pop(0).blob,
        layers=tuple(packed),
        python=os.path.normpath(active.python),
        python_version=facts.version,
        env=env,
        programs=_programs(tree, host, env["PATH"]),
        packages=facts.packages,
        torch=facts.torch,
        has_verbs=libraries.has("libibverbs.so.1"),
        own_folders=host.system.own_folders if host.system else system.own_folders(base.entries),
    )
    return Composed(
        image=image,
        requirements=facts.requirements(_clone_origins(stats, active)),
        conda_list=facts.conda_list(),
        settings_files=tuple(sorted(removed.to_scan)),
        private=removed.files | software.private | dict.fromkeys(sorted(withheld), CREDENTIALS),
        rewritten=tuple(removed.rewritten),
        permissions=removed.permissions,
        warnings=tuple(warnings),
        taken=dict(sorted(software.taken.items())),
        left=tuple(sorted(software.left)),
        loose=tuple(sorted(software.loose - withheld)),
    )


def _add_software(software: Software, tree: ImageTree, host: Host, facts: Inventory) -> None:
    of_the_environment = list(tree.entries)
    if host.system:
        software.add_local(host.in_local)
    else:
        minimal.add_system(tree, facts.include_dir, host.shell.locale().values())
        system.add_frame(tree)
    needs.add_search_paths(software, host.shell)
    needs.add(software, host.needs)
    needs.add_java(software, host.programs, of_the_environment)


def _inventory(active: ActiveEnvironment) -> Inventory:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    hint = f"Check that it works in this shell: {active.python} -V"
    if facts := inventory.take([active.python], env | {"PATH": ""}, hint):
        return facts
    raise RunpackError(f"{active.python} is older than Python 3.7", "Make the environment with a newer one.")


def _activation(active: ActiveEnvironment) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that activating the environment sets: those to freeze, and the secret ones."""
    if active.is_venv:
        # A `uv run` in the job would take the project for changed, and try to install into the read-only image.
        of_uv = {"UV_NO_SYNC": "1"} if "uv" in venv_settings(active.prefix) else {}
        return {"VIRTUAL_ENV": str(active.prefix), **of_uv}, {}
    variables = activation.conda_variables(active.prefix) if active.is_conda else {}
    secrets = secrets_among(variables)
    return {name: value for name, value in variables.items() if name not in secrets}, secrets


def _program_path(stats: StatCache, host: Host, software: Software, activated: str) -> list[str]:
    """The shell's PATH in its own order, with the environment's folders first if the shell lacks them."""
    prefix = str(host.active.prefix)
    own = f"{python.NAME_WITHOUT_COLON if ':' in prefix else prefix}/bin"
    added = [path for path in paths_in(activated) if is_within(os.path.realpath(path), os.path.realpath(prefix))]
    of_the_shell = [path for path in host.shell.paths("PATH") if stats.is_folder(path)]
    first = [path for path in (*added, own) if path not in of_the_shell]
    usable = [
        path for path in of_the_shell if software.holds(os.path.realpath(path)) or not programs.serves_the_host(path)
    ]
    return list(dict.fromkeys([*first, *usable, *distribution.PATH]))


def _library_path(stats: StatCache, shell: Shell, activated: str) -> list[str]:
    """The shell's LD_LIBRARY_PATH, less a toolkit's stubs, which would hide the GPU driver."""
    folders = paths_in(shell.env.get("LD_LIBRARY_PATH", ""), activated)
    return [path for path in folders if stats.is_folder(path) and walk.can_list(path) and not path.endswith("/stubs")]


def _programs(tree: ImageTree, host: Host, search_path: str) -> tuple[str, ...]:
    folders = [*search_path.split(":"), f"{host.active.prefix}/bin"]
    places = {*folders, *map(os.path.realpath, folders)}
    paths = [path for path, entry in tree.entries.items() if path.rpartition("/")[0] in places and is_program(entry)]
    paths += [path for path in (host.system.programs if host.system else ()) if os.path.dirname(path) in places]
    # The code's own, loose files, and those that are used in place.
    others = (folder for folder in folders if not distribution.is_system(folder) and walk.can_list(folder))
    paths += [path for folder in others for path in _executables(tree.stats, folder)]
    return tuple(sorted(set(map(os.path.basename, paths))))


def _executables(stats: StatCache, folder: str) -> list[str]:
    paths = (f"{folder}/{name}" for name in stats.names(folder))
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]


def _user_site_warnings(stats: StatCache, active: ActiveEnvironment, facts: Inventory) -> list[str]:
    if venv_settings(active.prefix).get("include-system-site-packages", "true").lower() != "true":
        return []
    names = [name.partition("-")[0] for name in stats.names(facts.user_site) if name.endswith(".dist-info")]
    if not names:
        return []
    return [
        f"{facts.user_site} holds packages that Python sees here and the job will not: {', '.join(names)}. "
        "Install those that it needs into the environment."
    ]


def _clone_origins(stats: StatCache, active: ActiveEnvironment) -> dict[Path, str]:
    """The origins of what `pip install -e git+URL` cloned into the environment."""
    origins = {}
    for project in active.source_dirs if git_is_installed() else ():
        if is_within(project.resolve(), active.prefix.resolve()) and stats.names(f"{project}/.git"):
            stats.stamp(f"{project}/.git/logs/HEAD")  # it grows with every commit and checkout
            git = git_at(project)
            url, commit = git.ask("config", "remote.origin.url"), git.ask("rev-parse", "--verify", "-q", "HEAD")
            if url and commit:
                if "://" not in url:
                    url = f"file://{url}" if url.startswith("/") else f"ssh://{url.replace(':', '/', 1)}"
                origins[project] = f"git+{without_credentials(url)}@{commit}"
    return origins
