"""What every base has, whole or minimal: mount points, generated settings, certificates and the runtime's scripts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from runpack.base.regex import Regex
from runpack.freeze.image.entries import Folder, Generated, Link
from runpack.freeze.image.host import distribution, gpu_driver
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.source import SCRIPTS

# Where Debian, RHEL and SUSE keep their certificate authorities.
_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
_CA_BY_HASH = Regex(r"[0-9a-f]{8}\.\d+")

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


def add_frame(tree: ImageTree) -> None:
    """Add what a container runtime expects of a root file system."""
    for folder in _MOUNT_POINTS:
        tree.put(folder, Folder())
    for path, text in _GENERATED.items():
        tree.put(path, Generated(text.encode()))
    tree.put("/.singularity.d/env/99-base.sh", Generated((SCRIPTS / "99-base.sh").read_bytes(), True))
    tree.put("/.singularity.d/runscript", Generated((SCRIPTS / "action.sh").read_bytes(), True))
    for action in ("exec", "run", "shell"):
        tree.put(f"/.singularity.d/actions/{action}", Link("../runscript"))
    gpu_driver.add_links(tree)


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


def is_of_the_base(path: str) -> bool:
    """Whether a base may hold it. Anywhere else, the host's own folders would hide it from a job."""
    return distribution.is_system(path) or path in _MOUNT_POINTS or path == "/var" or path.startswith("/.")


def own_folders(paths: Iterable[str]) -> tuple[str, ...]:
    """The folders at the top of a base that hold anything. `paths` are below its root."""
    return tuple(sorted({f"/{path.partition('/')[0]}" for path in paths if "/" in path}))
