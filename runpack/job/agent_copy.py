"""Puts the agent into the store, where compute nodes see it and an upgrade of runpack cannot change it."""

from __future__ import annotations

import functools
import hashlib
import sys
from pathlib import Path

from runpack import agent
from runpack.agent.layout import AGENT
from runpack.base import process
from runpack.bundle.readers import EVERYONE
from runpack.bundle.store import Store
from runpack.runtimes import copies


def folder_in(store: Store) -> Path:
    return store.root / "agents" / _digest()


def install(store: Store) -> None:
    target = folder_in(store)
    if copies.reuse(store, target, EVERYONE, keep_mtimes=False):
        return
    with store.scratch() as scratch:
        for name, content in _files().items():
            file = scratch / "agent" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755 if content.startswith(b"#!") else 0o644)
        _compile(scratch / "agent")
        copies.put(store, scratch / "agent", target, EVERYONE, keep_mtimes=False)


def _compile(folder: Path) -> None:
    """It is mounted read-only, so each start would compile it anew. An image with another Python still does."""
    options = ("-q", "-d", AGENT, "--invalidation-mode=unchecked-hash")
    process.run([sys.executable, "-I", "-S", "-m", "compileall", *options, folder])


@functools.cache
def _digest() -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in _files().items()}
    return hashlib.sha256(repr([sys.implementation.cache_tag, *sorted(hashes.items())]).encode()).hexdigest()[:16]


@functools.cache
def _files() -> dict[str, bytes]:
    root = Path(agent.__file__).parent
    found = (path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(root)): path.read_bytes() for path in found}
