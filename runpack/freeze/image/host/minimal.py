"""The base of `system: minimal`: a shell, everyday tools, and public data.

Files are chosen by name, never by asking a package manager. Of /etc, only what is listed here is taken.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from runpack.freeze.image.host import compiler, distribution
from runpack.freeze.image.host.tree import ImageTree

_COREUTILS = """
    [ arch base64 basename cat chgrp chmod chown cksum comm coreutils cp csplit cut date dd df dirname du
    echo env expand expr false fmt fold groups head id install join ln ls md5sum mkdir mkfifo mktemp mv
    nice nl nohup nproc numfmt od paste printenv printf pwd readlink realpath rm rmdir seq sha1sum
    sha256sum sha512sum shuf sleep sort split stat stty sync tac tail tee test timeout touch tr true
    truncate tsort tty uname uniq unlink wc whoami yes
"""
_TOOLS = """
    sh bash awk cmp diff egrep fgrep find grep sed xargs which bzip2 gunzip gzip tar unzip xz zcat zstd
    flock free getconf getent getopt git hostname ibv_devices ibv_devinfo kill ldconfig ldconfig.real ldd
    locale lscpu numactl pgrep pkill ps setsid taskset
"""

_PUBLIC_FILES = ("/etc/os-release", "/etc/protocols", "/etc/services")
_PUBLIC_FOLDERS = ("/etc/libibverbs.d",)
_LOCALES = "/usr/lib/locale"
_TIME_ZONES = "/usr/share/zoneinfo"
_TERMINALS = ("x/xterm", "x/xterm-256color", "s/screen", "s/screen-256color", "t/tmux-256color")


def add_system(tree: ImageTree, python_headers: str, locales: Iterable[str]) -> None:
    """Add the system's files that most jobs need."""
    for folder in ("/bin", "/sbin", "/lib", "/lib64"):
        tree.add(folder)
    add_programs(tree, [*_COREUTILS.split(), *_TOOLS.split()])
    if compiler.add_compiler(tree, python_headers):
        add_programs(tree, compiler.BINUTILS)
    terminals = [f"{folder}/terminfo/{name}" for folder in ("/lib", "/usr/share") for name in _TERMINALS]
    for file in (*_PUBLIC_FILES, *terminals):
        tree.add(file)
    for folder in _PUBLIC_FOLDERS:
        tree.add_folder(folder)
    tree.add_folder(_TIME_ZONES, lambda path: os.path.basename(path) in ("right", "posix", "localtime"))
    for locale in {"C.UTF-8", *locales} - {"C", "POSIX"}:
        _add_locale(tree, locale)


def add_programs(tree: ImageTree, names: Iterable[str]) -> None:
    """Add those of the programs `names` that the system has."""
    for name in names:
        paths = [f"{folder}/{name}" for folder in reversed(distribution.PATH)]  # the distribution's own before a site's
        present = [path for path in paths if tree.stats.is_file(path) and os.access(path, os.R_OK)]
        for path in present:
            if tree.stats.resolve(path) == tree.stats.resolve(present[0]):
                tree.add(path)


def _add_locale(tree: ImageTree, locale: str) -> None:
    """Add its folder, or else the archive in which glibc keeps all locales that have none."""
    language, dot, codeset = locale.partition(".")
    spellings = {locale, language + dot + codeset.lower().replace("-", "")}
    names = [name for name in tree.stats.names(_LOCALES) if name in spellings]
    for name in names:
        tree.add_folder(f"{_LOCALES}/{name}")
    if not names and language != "C":
        tree.add(f"{_LOCALES}/locale-archive")
