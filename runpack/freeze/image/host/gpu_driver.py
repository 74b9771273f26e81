"""Leads an image's linkers to the GPU driver that `--nv` brings.

The runtime names it only in LD_LIBRARY_PATH, which scripts replace and compilers ignore. A host has it in the
default folders, so the image has links there. Without a driver they lead nowhere, and count as missing.
"""

from __future__ import annotations

from collections.abc import Iterable

from runpack.agent.gpu_driver import FOLDER
from runpack.freeze.image.entries import Link
from runpack.freeze.image.host.linker_cache import Cached
from runpack.freeze.image.host.tree import ImageTree

_DEFAULT_FOLDERS = ("/usr/lib", "/usr/lib64")  # Debian's linkers search the first, and Red Hat's the second
_LIBRARIES = """
    libcuda.so.1 libnvidia-ml.so.1 libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4 libnvcuvid.so.1
    libnvidia-encode.so.1 libnvidia-opencl.so.1 libnvoptix.so.1 libEGL_nvidia.so.0
""".split()


def add_links(tree: ImageTree) -> None:
    for folder in filter(None, map(tree.add, _DEFAULT_FOLDERS)):
        for name in _LIBRARIES:
            tree.put(f"{folder}/{name}", Link(f"{FOLDER}/{name}"))
            tree.put(f"{folder}/{name.rpartition('.')[0]}", Link(name))  # for -lcuda


def cached(of_the_host: Iterable[Cached]) -> list[Cached]:
    """For the image's ld.so.cache, so that `ldconfig -p` shows a driver if it does on the host."""
    return [found._replace(path=f"{FOLDER}/{found.name}") for found in of_the_host if found.name in _LIBRARIES]
