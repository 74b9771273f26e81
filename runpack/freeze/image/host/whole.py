"""The base of a whole system. It depends on no environment, so it is packed once for a machine."""

from __future__ import annotations

import glob
import json
import os
import stat
from pathlib import Path

from runpack.base.files import is_within
from runpack.credentials.scanner import Scanner
from runpack.freeze.image.entries import Folder, Generated, HostFile, ImageEntries, Link, is_program
from runpack.freeze.image.host import distribution, gpu_driver, linker_cache, privacy, system, walk
from runpack.freeze.image.host.facts import WholeSystem
from runpack.freeze.image.host.layers import Part
from runpack.freeze.image.host.packing import Packer
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.source import ImageRequest
from runpack.freeze.image.stat_cache import Stamp, StatCache, stamp_of
from runpack.paths import filetypes

_WORTH_SHARING = 1_000_000
_CERTIFICATES = ("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem")


def make(request: ImageRequest, stats: StatCache) -> WholeSystem:
    """With any change to what this takes, raise the format of its memo in source.py."""
    tree = ImageTree(stats)
    system.add_certificates(tree, _CERTIFICATES)
    for path in [path for path in tree.entries if path.startswith(f"{distribution.LOCAL}/")]:
        del tree.entries[path]  # a layer has these
    large_trees = _add_folders(tree)
    system.add_frame(tree)
    if stats.is_file("/etc/localtime"):  # not as a link, or the runtime would bind the node's over that zone's file
        tree.put("/etc/localtime", Generated(Path("/etc/localtime").read_bytes()))
    libraries = [found for found in linker_cache.of_this_machine(stats) if _leads_to_a_file(tree, found.path)]
    libraries += gpu_driver.cached(linker_cache.of_this_machine(stats))
    tree.put(linker_cache.PATH, Link(linker_cache.REPLACEABLE))
    tree.put(linker_cache.REPLACEABLE, Generated(linker_cache.render(libraries)))

    entries = {path: entry for path, entry in sorted(tree.entries.items()) if system.is_of_the_base(path)}
    _share_hard_links(entries)
    _remove_credentials(request, entries)
    part = Part("system", ("/",), {path[1:]: entry for path, entry in entries.items()})
    [packed] = Packer(request).pack([part])
    return WholeSystem(
        base=packed.blob,
        own_folders=system.own_folders(part.entries),
        programs=tuple(path for path, entry in entries.items() if _is_on_a_path(path) and is_program(entry)),
        libraries=tuple(libraries),
        large_trees=tuple(large_trees),
    )


def _add_folders(tree: ImageTree) -> list[str]:
    """Add all that everyone may read of the distribution's folders. Returns the large trees, which stay empty."""
    large_trees = []

    def stamp(path: str) -> Stamp | None:
        # Package managers replace files by rename, which shows in the folder. People edit settings and scripts.
        is_watched = path.startswith("/etc/") or _is_on_a_path(path)
        return tree.stats.stamp(path) if is_watched else stamp_of(path)

    def is_wanted(path: str, stamp: Stamp) -> bool:
        if distribution.is_left_out(path) or not stamp.mode & stat.S_IROTH:
            return False
        if not stat.S_ISDIR(stamp.mode) or path in distribution.FOLDERS or distribution.is_library_folder(path):
            return True
        if not stamp.mode & stat.S_IXOTH or filetypes.is_credential_folder(os.path.basename(path)):
            return False
        if os.path.ismount(path) or _is_large_tree(path):
            large_trees.append(path)
            tree.put(path, Folder())
            return False
        return True

    for folder in ("/usr", "/etc", "/var/lib"):  # a new package may add one of the public names
        tree.stats.names(folder)
    public = sorted(path for pattern in distribution.PUBLIC for path in glob.glob(pattern))
    for top in (*distribution.FOLDERS, *public):
        if tree.stats.resolve(os.path.dirname(top)) == os.path.dirname(top):
            for path, entry in walk.entries_at(top, tree.stats, stamp, is_wanted):
                tree.put(path, entry)
    tree.put(distribution.LOCAL, Folder())
    return large_trees


def _is_large_tree(folder: str) -> bool:
    """Whether it is a prefix of its own, such as a JVM. A folder of data is never one, as no program would name it."""
    if not os.path.isdir(f"{folder}/bin") or "-packages/" in folder:
        return False
    return filetypes.is_environment(folder) or walk.is_larger(folder)


def _is_on_a_path(path: str) -> bool:
    return os.path.dirname(path) in distribution.PATH or is_within(path, "/usr/games")


def _leads_to_a_file(tree: ImageTree, path: str) -> bool:
    return not distribution.belongs_to_the_node(path) and tree.stats.resolve(path) in tree.entries


def _share_hard_links(entries: ImageEntries) -> None:
    """Make the later names of a large file symlinks to the first. Mesa's drivers are one file with a dozen names."""
    first: dict[tuple[str, Stamp], str] = {}
    for path, entry in entries.items():
        if isinstance(entry, HostFile) and entry.stamp.size > _WORTH_SHARING:
            other = first.setdefault((os.path.dirname(path), entry.stamp), path)
            if other != path and os.path.samefile(other, path):
                entries[path] = Link(os.path.basename(other))


def _remove_credentials(request: ImageRequest, entries: ImageEntries) -> None:
    """Take out what an administrator left readable by mistake."""
    store = request.store
    key = json.dumps([Scanner({}).cache_key, Part("system", ("/",), entries).digests()])
    files = {path: entry for path, entry in entries.items() if isinstance(entry, HostFile)}
    if (found := store.recall("credentials", key)) is None:
        with request.reporter.task("Searching the system for credentials"):
            found = [path for path, file in files.items() if privacy.may_hold_logins(path, file)]
        store.remember("credentials", key, found)
    for path in found:
        if entry := privacy.without_logins(path, files[path]):
            entries[path] = entry
        else:
            request.reporter.note(f"left out of the system (credentials): {path}")
            del entries[path]
