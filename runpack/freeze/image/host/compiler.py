"""Adds the distribution's GCC to a minimal base. Triton and torch extensions compile with it at run time."""

from __future__ import annotations

import os
import re
from pathlib import Path

from runpack.base import process
from runpack.base.regex import Regex
from runpack.freeze.image.entries import Link
from runpack.freeze.image.host import distribution
from runpack.freeze.image.host.tree import ImageTree

BINUTILS = ("as", "ld", "ld.bfd", "ar", "ranlib", "nm", "objdump", "readelf", "strip", "make", "ninja")
_HELPERS = ("cc1", "cc1plus", "collect2", "lto-wrapper", "liblto_plugin.so", "as", "ld")
_LINKED_BY_DEFAULT = Regex(
    r"\w*crt\w*\.o|specs|libgomp\.spec"
    r"|lib(c|m|mvec|pthread|dl|rt|util|gcc_s|stdc\+\+|gomp|atomic|aio)\.so"
    r"|lib(gcc|gcc_eh|[\w+]+_nonshared|pthread|dl|rt|util|stdc\+\+fs)\.a"
)
# The folders of /usr/include that belong to the C library, the kernel and verbs. The rest can be gigabytes.
_HEADER_FOLDERS = (
    "arpa",
    "asm",
    "asm-generic",
    "bits",
    "gnu",
    "infiniband",
    "linux",
    "net",
    "netinet",
    "rdma",
    "sys",
)
_SHARED_HEADERS = Regex(r"/usr/include(/\w+-linux-\w+)?")


def add_compiler(tree: ImageTree, python_headers: str) -> bool:
    """Add GCC with its headers and link inputs. False if the system has none."""
    driver = _find_driver(tree)
    if not driver:
        return False
    folder = os.path.dirname(driver)
    for name, alias in (("gcc", "cc"), ("g++", "c++")):
        if tree.add(f"{folder}/{name}") and (place := tree.add(folder)):
            tree.put(f"{place}/{alias}", Link(name))
            tree.add(f"{folder}/{os.uname().machine}-linux-gnu-{name}")  # as Debian's Python calls it

    search = dict(re.findall(r"^(\w+): =?(.*)$", _ask(driver, "-print-search-dirs").text, re.MULTILINE))
    for programs in search.get("programs", "").split(":"):
        for name in _HELPERS:
            tree.add(f"{programs}{name}")
    for libraries in filter(None, search.get("libraries", "").split(":")):
        for name in filter(_LINKED_BY_DEFAULT.fullmatch, tree.stats.names(libraries)):
            _add_link_input(tree, f"{libraries}{name}")

    language = "c++" if driver.endswith("++") else "c"
    report = os.fsdecode(_ask(driver, "-x", language, "-E", "-v", "/dev/null").stderr)
    listed = report.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    for headers in map(str.strip, listed.splitlines()):
        _add_headers(tree, headers, python_headers)
    return True


def _find_driver(tree: ImageTree) -> str | None:
    for name in ("g++", "gcc"):
        for folder in distribution.PATH:
            path = f"{folder}/{name}"
            real = tree.stats.resolve(path)
            if not real or not distribution.is_system(real) or not os.access(real, os.R_OK):
                continue
            # A wrapper, such as ccache, has the real compiler after it.
            if name in os.path.basename(real) and _ask(path, "-print-prog-name=cc1").text.startswith("/"):
                return path
    return None


def _ask(driver: str, *arguments: str) -> process.Result:
    """Ask the compiler, without CPATH and its like, which lead to modules."""
    return process.run([driver, *arguments], env={"PATH": ":".join(distribution.PATH)}, check=False)


def _add_link_input(tree: ImageTree, path: str) -> None:
    if not (tree.stats.is_file(path) and os.access(path, os.R_OK)):
        return
    tree.add(path)
    if path.endswith(".so") and tree.stats.followed(path).size < 4096:  # a script that names the real files
        script = re.sub(r"(?s)/\*.*?\*/", "", os.fsdecode(Path(path).read_bytes()))
        for name in re.findall(r"[^\s()]+\.(?:a|so[.\d]*)", script):
            tree.add(os.path.join(os.path.dirname(path), name))


def _add_headers(tree: ImageTree, folder: str, python_headers: str) -> None:
    if _SHARED_HEADERS.fullmatch(folder):
        wanted = (*_HEADER_FOLDERS, os.path.basename(python_headers))  # Debian has pyconfig.h here
        for name in tree.stats.names(folder):
            if name in wanted:
                tree.add_folder(f"{folder}/{name}")
            elif name.endswith(".h") and os.access(f"{folder}/{name}", os.R_OK):
                tree.add(f"{folder}/{name}")
    elif folder != "/usr/local/include":
        tree.add_folder(folder)
