"""Packs entries into a SquashFS file by feeding mksquashfs a tar stream.

So nothing is staged on disk, files can come from anywhere, and owners, permissions and the times of folders are
ours to choose.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runpack.base import process
from runpack.base.errors import ToolError
from runpack.base.report import Advance
from runpack.freeze.image import tar_stream
from runpack.freeze.image.entries import ImageEntries
from runpack.runtimes import squashfs

_PIPE_SIZE = 1 << 20


def pack(mksquashfs: Path, entries: ImageEntries, output: Path, advance: Advance, *, offset: int = 0) -> None:
    """Pack `entries` as SquashFS. Its paths are relative to the top, and include every folder on the way."""
    argv: process.Argv = [mksquashfs, "-", output, "-tar", *squashfs.options("zstd", offset)]
    child = process.start(
        argv, env=squashfs.environment(), stdin=process.PIPE, stdout=process.PIPE, stderr=process.STDOUT
    )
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
