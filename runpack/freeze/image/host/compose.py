"""Puts the host image together: chooses its files, packs them, and describes the result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.git import git_at, git_is_installed
from runpack.base.model import Model
from runpack.bundle.image import Image
from runpack.credentials.names import without_credentials
from runpack.freeze.image import inventory
from runpack.freeze.image.entries import HostFile, ImageEntry, Link
from runpack.freeze.image.environment import ActiveEnvironment, venv_settings
from runpack.freeze.image.host import activation, compiler, layers, privacy, python, system
from runpack.freeze.image.host.bytecode import Bytecode
from runpack.freeze.image.host.libraries import Libraries
from runpack.freeze.image.host.packing import Packer
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.inventory import Inventory
from runpack.freeze.image.source import ImageRequest
from runpack.freeze.image.stat_cache import StatCache
from runpack.freeze.image.variables import secret_warning, secrets_among

_NAME_WITHOUT_COLON = "/.runpack/environment"


class Composed(Model):
    image: Image
    requirements: str
    conda_list: str | None
    settings_files: tuple[str, ...]
    private: dict[str, str]  # path -> why it is left out
    rewritten: tuple[str, ...]
    permissions: int
    warnings: tuple[str, ...]


def compose(request: ImageRequest, active: ActiveEnvironment, extensions: Sequence[str], stats: StatCache) -> Composed:
    """Make an image of the active environment, with the libraries that the code's compiled `extensions` load."""
    facts = _inventory(active)
    prefix = os.path.realpath(active.prefix)
    code_roots = [os.path.realpath(root) for root in request.code_roots]
    for project in facts.egg_links:  # `setup.py develop` keeps the version with the source
        for info in Path(project).glob("*.egg-info/PKG-INFO"):
            stats.stamp(str(info))
    tree = ImageTree(stats)
    whole = python.add_environment(tree, active, facts, code_roots, request.store.root)
    frozen = [*whole, *code_roots]

    variables, secrets = _activation(active)
    env = system.add_system(tree) | system.add_certificates(tree, facts.certificates) | variables
    compiler_path = compiler.add_compiler(tree, frozen, facts.include_dir)
    env["PATH"] = ":".join(_program_path(tree, active, whole, variables.get("PATH", ""), compiler_path))

    search_path = _folders(os.environ.get("LD_LIBRARY_PATH", ""), env.pop("LD_LIBRARY_PATH", ""))
    libraries = Libraries(tree, str(active.python), search_path, frozen)
    libraries.add_all(extensions)
    if folders := libraries.container_search_path():
        env["LD_LIBRARY_PATH"] = ":".join(folders)

    removed = privacy.remove_private(tree, whole, secrets)
    setters = dict.fromkeys(secrets, "the conda environment") | removed.variables
    warnings = [secret_warning(setter, name) for name, setter in setters.items()]
    warnings += _user_site_warnings(stats, active, facts)

    parts = layers.split(tree, prefix, [os.path.realpath(site) for site in facts.site_dirs])
    bytecode = Bytecode(active.python, facts.cache_tag, prefix if active.is_venv else None, request.reporter)
    base, packed = Packer(request, bytecode, salt=facts.version).pack(parts)
    image = Image(
        source=request.source,
        architecture=facts.architecture,
        base=base,
        layers=packed,
        python=os.path.normpath(active.python),
        python_version=facts.version,
        env=env,
        programs=_programs(tree, env["PATH"]),
        packages=facts.packages,
        torch=facts.torch,
        has_verbs=libraries.has("libibverbs.so.1"),
    )
    return Composed(
        image=image,
        requirements=facts.requirements(_clone_origins(stats, active)),
        conda_list=facts.conda_list(),
        settings_files=tuple(sorted(removed.to_scan)),
        private=removed.files,
        rewritten=tuple(removed.rewritten),
        permissions=removed.permissions,
        warnings=tuple(warnings),
    )


def _inventory(active: ActiveEnvironment) -> Inventory:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    hint = f"Check that it works in this shell: {active.python} -V"
    if facts := inventory.take([active.python], env | {"PATH": ""}, hint):
        return facts
    raise RunpackError(f"{active.python} is older than Python 3.7", "Make the environment with a newer one.")


def _activation(active: ActiveEnvironment) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that activating the environment sets: those to freeze, and the secret ones."""
    if active.is_venv:
        return {"VIRTUAL_ENV": str(active.prefix)}, {}
    variables = activation.conda_variables(active.prefix) if active.is_conda else {}
    secrets = secrets_among(variables)
    return {name: value for name, value in variables.items() if name not in secrets}, secrets


def _program_path(
    tree: ImageTree, active: ActiveEnvironment, whole: Sequence[str], activated: str, compiler_path: Sequence[str]
) -> list[str]:
    own = str(active.prefix)
    if ":" in own:  # which PATH cannot hold
        tree.put(_NAME_WITHOUT_COLON, Link(own))
        own = _NAME_WITHOUT_COLON
    added = [path for path in _folders(activated) if is_within(os.path.realpath(path), whole[0])]
    shared = [f"{top}/bin" for top in whole[1:] if top in tree.mounts and ":" not in top]
    return list(dict.fromkeys([*added, f"{own}/bin", *shared, *compiler_path, *system.PATH]))


def _folders(*search_paths: str) -> list[str]:
    folders = (folder for search_path in search_paths for folder in search_path.split(":"))
    return list(dict.fromkeys(os.path.normpath(folder) for folder in folders if os.path.isabs(folder)))


def _programs(tree: ImageTree, search_path: str) -> tuple[str, ...]:
    own = tree.entries.get(_NAME_WITHOUT_COLON)
    folders = [*search_path.split(":"), *([f"{own.target}/bin"] if isinstance(own, Link) else [])]
    places = {*folders, *map(os.path.realpath, folders)}
    paths = (path for path in tree.entries if path.rpartition("/")[0] in places)
    return tuple(sorted({os.path.basename(path) for path in paths if _is_program(tree.entries[path])}))


def _is_program(entry: ImageEntry) -> bool:
    return isinstance(entry, Link) or (isinstance(entry, HostFile) and bool(entry.stamp.mode & 0o111))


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
