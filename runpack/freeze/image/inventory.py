"""What an image's own Python says about itself, and the lists of packages that follow from it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from runpack.base import process
from runpack.base.model import Model
from runpack.bundle.image import Torch
from runpack.credentials.names import without_credentials
from runpack.freeze.image.editables import editable_project
from runpack.freeze.image.source import SCRIPTS

# Any Python can run this much. One that is too old answers "null"; the current folder is not searched.
_RUN_STDIN = """import sys
sys.path[:] = filter(None, sys.path)
exec(sys.stdin.read() if sys.version_info >= (3, 7) else "print('null')")
"""
# pip freeze leaves out the installer itself.
_NOT_FROZEN = {"pip"}


class Distribution(Model):
    name: str
    version: str
    location: str
    direct_url: str  # the text of direct_url.json, if any
    scripts: tuple[str, ...]


class Inventory(Model):
    """The output of scripts/inventory.py."""

    executable: str
    version: str
    architecture: str
    cache_tag: str
    base_prefix: str
    stdlib_dirs: tuple[str, ...]
    include_dir: str
    site_dirs: tuple[str, ...]
    user_site: str
    certificates: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    egg_links: dict[str, str]
    torch: Torch | None
    search_path: str
    programs: tuple[str, ...]
    has_verbs: bool
    own_folders: tuple[str, ...] = ()
    conda_packages: tuple[tuple[str, str, str, str], ...]

    @property
    def packages(self) -> dict[str, str]:
        return {name: distribution.version for name, distribution in self._imported().items()}

    def requirements(self, clone_origins: Mapping[Path, str] = {}) -> str:
        """The packages as pip freeze prints them. `clone_origins` has the URL of each project that pip cloned."""
        frozen = (found for name, found in self._imported().items() if name not in _NOT_FROZEN)
        return "".join(f"{self._requirement(found, clone_origins)}\n" for found in frozen)

    def conda_list(self) -> str | None:
        rows = [("# Name", "Version", "Build", "Channel"), *sorted(self.conda_packages)]
        lines = (f"{name:31} {version:15} {build:23} {channel}\n" for name, version, build, channel in rows)
        return without_credentials("".join(lines)) if self.conda_packages else None

    def _imported(self) -> dict[str, Distribution]:
        from packaging.utils import canonicalize_name  # slow to load, and an unchanged environment needs none of it

        first = {str(canonicalize_name(found.name)): found for found in reversed(self.distributions)}
        return dict(sorted(first.items()))

    def _requirement(self, found: Distribution, clone_origins: Mapping[Path, str]) -> str:
        pinned = f"{found.name}=={found.version}"
        if project := editable_project(found.direct_url) or self.egg_links.get(found.location):
            origin = clone_origins.get(Path(project))
            return f"# editable: {pinned}\n-e {f'{origin}#egg={found.name}' if origin else project}"
        url = _remote_url(found.direct_url)
        return f"{found.name} @ {url}" if url else pinned


def take(python: Sequence[str | Path], env: Mapping[str, str], hint: str) -> Inventory | None:
    """Ask the Python that the command `python` starts. None if it is too old for runpack's agent."""
    script = (SCRIPTS / "inventory.py").read_bytes()
    answer = process.run([*python, "-s", "-B", "-c", _RUN_STDIN], env=env, stdin=script, hint=hint)
    facts = json.loads(answer.stdout.splitlines()[-1])
    return Inventory.model_validate(facts) if facts else None


def _remote_url(direct_url: str) -> str | None:
    """Where a package came from, unless that was a file on the machine that built or installed it."""
    try:
        origin = json.loads(direct_url)
        url = without_credentials(origin["url"])
        fragments = [f"subdirectory={origin['subdirectory']}"] if "subdirectory" in origin else []
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        elif digest := origin.get("archive_info", {}).get("hash"):
            fragments.insert(0, digest)
    except (ValueError, KeyError, TypeError):
        return None
    if url.startswith("file:"):
        return None
    return f"{url}#{'&'.join(fragments)}" if fragments else url
