"""The small operating system under the environment: a shell, everyday tools, and public data.

Files are chosen by name, never by asking a package manager. Of /etc, only what is listed here is taken.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from runpack.freeze.image.entries import Folder, Generated, Link
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.source import SCRIPTS

PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")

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
_PUBLIC_FOLDERS = ("/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8", "/etc/libibverbs.d")
_TIME_ZONES = "/usr/share/zoneinfo"
_TERMINALS = ("x/xterm", "x/xterm-256color", "s/screen", "s/screen-256color", "t/tmux-256color")

# Where Debian, RHEL and SUSE keep their certificate authorities.
_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
_CA_BY_HASH = re.compile(r"[0-9a-f]{8}\.\d+")

_MOUNT_POINTS = (
    "/dev",
    "/home",
    "/proc",
    "/root",
    "/run",
    "/sys",
    "/tmp",
    "/var/tmp",
    "/.singularity.d/libs",
)
_GENERATED = {
    # The runtime adds the user who runs the job to the first two, and binds the node's own over the next.
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "/etc/resolv.conf": "",
    "/etc/localtime": "",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def add_system(tree: ImageTree) -> dict[str, str]:
    """Add the system's files that a job needs, and return the variables that go with them."""
    for folder in ("/bin", "/sbin", "/lib", "/lib64"):
        tree.add(folder)
    add_programs(tree, [*_COREUTILS.split(), *_TOOLS.split()])
    terminals = [f"{folder}/terminfo/{name}" for folder in ("/lib", "/usr/share") for name in _TERMINALS]
    for file in (*_PUBLIC_FILES, *terminals):
        tree.add(file)
    for folder in _PUBLIC_FOLDERS:
        tree.add_folder(folder)
    tree.add_folder(_TIME_ZONES, lambda path: os.path.basename(path) in ("right", "posix", "localtime"))
    for folder in _MOUNT_POINTS:
        tree.put(folder, Folder())
    for path, text in _GENERATED.items():
        tree.put(path, Generated(text.encode()))
    _add_runtime_scripts(tree)
    has_locale = any(tree.stats.is_folder(folder) for folder in _PUBLIC_FOLDERS if "locale" in folder)
    return {"LANG": "C.UTF-8"} if has_locale else {}


def add_programs(tree: ImageTree, names: Iterable[str]) -> None:
    """Add those of the programs `names` that the system has."""
    for name in names:
        paths = [f"{folder}/{name}" for folder in reversed(PATH)]  # the distribution's own before a site's
        present = [path for path in paths if tree.stats.is_file(path) and os.access(path, os.R_OK)]
        for path in present:
            if tree.stats.resolve(path) == tree.stats.resolve(present[0]):
                tree.add(path)


def add_certificates(tree: ImageTree, openssl_defaults: Sequence[str]) -> dict[str, str]:
    """Add the file and the folder that Python's OpenSSL trusts. Returns the variables that it needs."""
    stats = tree.stats
    bundles = [path for path in _CA_BUNDLES if stats.is_file(path)]
    trusted = [path for path in openssl_defaults if stats.is_file(path)]
    # A server's own certificate and key may share the folder, but OpenSSL reads only these names.
    for folder in openssl_defaults:
        trusted += [f"{folder}/{name}" for name in stats.names(folder) if _CA_BY_HASH.fullmatch(name)]
    for path in (*bundles, *trusted):
        if stats.followed(path).mode & 0o004:
            tree.add(path)
    return {"SSL_CERT_FILE": bundles[0]} if bundles and not trusted else {}


def _add_runtime_scripts(tree: ImageTree) -> None:
    tree.put("/.singularity.d/env/99-base.sh", Generated((SCRIPTS / "99-base.sh").read_bytes(), True))
    tree.put("/.singularity.d/runscript", Generated((SCRIPTS / "action.sh").read_bytes(), True))
    for action in ("exec", "run", "shell"):
        tree.put(f"/.singularity.d/actions/{action}", Link("../runscript"))
