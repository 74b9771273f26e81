"""Packs entries into a SquashFS file whose bytes depend on nothing else.

mksquashfs is fed a tar stream. So nothing is staged on disk, files can come from anywhere, and
owners, permissions and the times of folders are ours to choose.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runpack import apptainer, process
from runpack.errors import RunpackError, ToolError
from runpack.image import tar_stream
from runpack.image.entries import Entries
from runpack.report import Advance

_READS_TAR_SINCE = (4, 5)
_MOST_THREADS = 16  # a login node is shared
_OPTIONS = (
    *("-noappend", "-quiet", "-no-progress", "-exit-on-error", "-mem", "64M"),
    *("-all-root", "-no-xattrs", "-root-mode", "755", "-root-time", "0", "-mkfs-time", "0"),
)
LEVEL = 2  # of compression; docs/performance.md says what other levels cost
_QUICK = ("-Xcompression-level", str(LEVEL))
_PIPE_SIZE = 1 << 20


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
    options = ("-quiet", "-no-progress", "-no-xattrs", "-no-exit-code", "-force", "-processors", _threads())
    hint = f"Check that {file} is a whole SquashFS image, and that there is room in {target.parent}."
    process.run([unsquashfs, *options, "-offset", str(offset), "-dest", target, file, *only], hint=hint)
    process.run(["chmod", "-R", "u+rwX,a-s", target])


def pack_folder(mksquashfs: Path, folder: Path, output: Path, compression: str, *, offset: int = 0) -> None:
    options = [*_OPTIONS, "-comp", compression, *_QUICK, "-processors", _threads(), "-offset", str(offset)]
    hint = f"Check that you can read all of {folder}, and that there is room in {output.parent.parent}."
    process.run([mksquashfs, folder, output, *options], env=_environment(), hint=hint)


def pack(mksquashfs: Path, entries: Entries, output: Path, advance: Advance, *, offset: int = 0) -> None:
    """`entries` has paths relative to the top, and every folder on the way."""
    options = ["-tar", *_OPTIONS, "-comp", "zstd", *_QUICK, "-processors", _threads(), "-offset", str(offset)]
    argv: process.Argv = [mksquashfs, "-", output, *options]
    child = process.start(argv, env=_environment(), stdin=process.PIPE, stdout=process.PIPE, stderr=process.STDOUT)
    assert child.stdin and child.stdout
    with child.stdout, ThreadPoolExecutor(1) as reader:
        log = reader.submit(child.stdout.read)  # not into a file, since the disk may be what is full
        with contextlib.suppress(PermissionError):  # over the user's allowance: only slower
            fcntl.fcntl(child.stdin, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        try:
            # If mksquashfs stops reading, its log says why.
            with contextlib.suppress(BrokenPipeError), child.stdin:
                tar_stream.write(child.stdin, entries, advance)
        except BaseException:
            child.kill()
            raise
        finally:
            child.wait()
        if child.returncode:
            raise ToolError(
                f"mksquashfs failed with status {child.returncode}: {os.fsdecode(log.result()).strip()}",
                f"Check that {output.parent.parent} has room. RUNPACK_HOME moves the store.",
            )


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}


def _threads() -> str:
    return str(min(len(os.sched_getaffinity(0)), _MOST_THREADS))
