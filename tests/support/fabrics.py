"""Real shared libraries in the parts of NCCL and its plug-ins, and the sysfs of network cards that are not here."""

import subprocess
from pathlib import Path

from tests.support.jobs import PROGRAMS

# It takes NCCL's minor version, and prints nothing of its own.
START_NCCL = "import ctypes, sys; ctypes.CDLL('./nccl.so').start(int(sys.argv[1]))"


def library(path, source, *links, flags=()):
    """`links` are the paths of the libraries that it needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", f"-Wl,-soname,{path.name},--no-as-needed", *flags, "-o", path]
    subprocess.run(["gcc", *options, "-x", "c", "-", "-x", "none", *links], input=source.encode(), check=True)
    return path


def nccl(folder):
    return library(folder / "nccl.so", (PROGRAMS / "nccl.c").read_text())


def says(path, function, word, *links, **options):
    return library(path, f'const char *{function}(void) {{ return "{word}"; }}', *links, **options)


def relays(path, function, other, *links, **options):
    """A library whose `function` gives what `other` of a linked one does."""
    source = f"const char *{other}(void); const char *{function}(void) {{ return {other}(); }}"
    return library(path, source, *links, **options)


def plugin(folder, word, name="libnccl-net.so"):
    """As aws-ofi-nccl links libfabric, and that libcxi. The network's name comes from the last."""
    cxi = says(folder / "libcxi.so.1", "card", word)
    return relays(folder / name, "network", "fabric", relays(folder / "libfabric.so.1", "fabric", "card", cxi))


def rdma_card(root, name, vendor="0x15b3", state="4: ACTIVE", link="InfiniBand"):
    """As Linux's Documentation/ABI/stable/sysfs-class-infiniband has it."""
    files = {"ports/1/state": state, "ports/1/link_layer": link} | ({"device/vendor": vendor} if vendor else {})
    for file, text in files.items():
        path = Path(root, "sys/class/infiniband", name, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
