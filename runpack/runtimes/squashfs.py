"""Runs mksquashfs and unsquashfs, so that the bytes of a SquashFS file depend on its content alone."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from runpack.base import process
from runpack.base.errors import RunpackError
from runpack.runtimes import apptainer

_READS_TAR_SINCE = (4, 5)
_MOST_THREADS = 16  # a login node is shared
_OPTIONS = (
    *("-noappend", "-quiet", "-no-progress", "-exit-on-error", "-mem", "64M"),
    *("-all-root", "-no-xattrs", "-root-mode", "755", "-root-time", "0", "-mkfs-time", "0"),
    "-no-duplicates",  # in 4.7.5 that search can write a large file wrongly, with no error
    "-no-fragments",  # or each small file that Python imports costs a whole block's decompression
)
LEVEL = 2  # of compression; docs/reference/performance.md says what other levels cost
_QUICK = ("-Xcompression-level", str(LEVEL))


def find_tool(name: str, runtime: apptainer.Apptainer | None) -> Path:
    """mksquashfs or unsquashfs, new enough. The runtime's own copy wins, since it is the one that fits."""
    folders = [runtime.prefix / "libexec/apptainer/bin", runtime.prefix / "bin"] if runtime else []
    folders += [apptainer.default_prefix() / "bin", *map(Path, os.get_exec_path()), Path("/usr/sbin"), Path("/sbin")]
    for folder in folders:
        if program := shutil.which(name, path=folder):
            version = re.search(r"version (\d+)\.(\d+)", process.run([program, "-version"], check=False).text)
            if version and (int(version[1]), int(version[2])) >= _READS_TAR_SINCE:
                return Path(program)
    raise RunpackError(f"this machine has no {name} 4.5 or newer", "Install one without root: runpack setup --force")


def unpack(unsquashfs: Path, file: Path, target: Path, *only: str, offset: int = 0) -> None:
    """All of `file`, or `only` those paths, as files that their owner can read and delete."""
    # Devices are left out, since only root may make them. A failed write is still an error.
    flags = ("-quiet", "-no-progress", "-no-xattrs", "-no-exit-code", "-force", "-processors", _threads())
    hint = f"Check that {file} is a whole SquashFS image, and that there is room in {target.parent}."
    process.run([unsquashfs, *flags, "-offset", str(offset), "-dest", target, file, *only], hint=hint)
    process.run(["chmod", "-R", "u+rwX,a-s", target])


def pack_folder(mksquashfs: Path, folder: Path, output: Path, compression: str, *, offset: int = 0) -> None:
    hint = f"Check that you can read all of {folder}, and that there is room in {output.parent.parent}."
    process.run([mksquashfs, folder, output, *options(compression, offset)], env=environment(), hint=hint)


def options(compression: str, offset: int) -> list[str]:
    """Those of mksquashfs."""
    return [*_OPTIONS, "-comp", compression, *_QUICK, "-processors", _threads(), "-offset", str(offset)]


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}


def _threads() -> str:
    return str(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
