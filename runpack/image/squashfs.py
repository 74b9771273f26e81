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
import struct
from pathlib import Path
from typing import IO

from runpack import apptainer, process
from runpack.errors import RunpackError, ToolError
from runpack.files import CHUNK
from runpack.image.entries import Entries, Entry, Generated, HostFile, Link
from runpack.image.survey import stamp_of, unreadable
from runpack.report import Advance

_READS_TAR_SINCE = (4, 5)
_MOST_THREADS = 16  # a login node is shared
_OPTIONS = (
    *("-noappend", "-quiet", "-no-progress", "-exit-on-error", "-mem", "64M"),
    *("-all-root", "-no-xattrs", "-root-mode", "755", "-root-time", "0", "-mkfs-time", "0"),
)
_QUICK = ("-Xcompression-level", "3")

_BLOCK = 512
_NAME_SIZE = 100
# Name, mode, uid, gid, size, time, checksum, type, link target, magic.
_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")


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
    with open(os.memfd_create("log"), "w+b") as log:  # not on the disk, which may be what is full
        child = process.start(argv, env=_environment(), stdin=process.PIPE, stdout=log, stderr=log)
        assert child.stdin
        try:
            # If mksquashfs stops reading, its log says why.
            with contextlib.suppress(BrokenPipeError), child.stdin:
                _write_tar(child.stdin, entries, advance)
        except BaseException:
            child.kill()
            raise
        finally:
            child.wait()
        if child.returncode:
            log.seek(0)
            raise ToolError(
                f"mksquashfs failed with status {child.returncode}: {os.fsdecode(log.read()).strip()}",
                f"Check that {output.parent.parent} has room. RUNPACK_HOME moves the store.",
            )


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}


def _threads() -> str:
    return str(min(len(os.sched_getaffinity(0)), _MOST_THREADS))


def _write_tar(stream: IO[bytes], entries: Entries, advance: Advance) -> None:
    with contextlib.suppress(PermissionError):  # over the user's allowance: only slower
        fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, CHUNK)
    for path in sorted(entries):
        _write_entry(stream, os.fsencode(path), entries[path], advance)
    stream.write(bytes(2 * _BLOCK))


def _write_entry(stream: IO[bytes], name: bytes, entry: Entry, advance: Advance) -> None:
    # Everything belongs to root in the image, so everything must be readable by all.
    if isinstance(entry, HostFile):
        mode = 0o755 if entry.stamp.mode & 0o111 else 0o644
        stream.write(_header(name, b"0", mode, entry.stamp.size, entry.time))
        _copy(entry, stream, advance)
        stream.write(_padding(entry.stamp.size))
    elif isinstance(entry, Generated):
        stream.write(_member(name, b"0", entry.content, 0o755 if entry.executable else 0o644))
    elif isinstance(entry, Link):
        stream.write(_header(name, b"2", 0o777, target=os.fsencode(entry.target)))
    else:
        stream.write(_header(name, b"5", 0o755))


def _copy(file: HostFile, stream: IO[bytes], advance: Advance) -> None:
    left = file.stamp.size
    try:
        with open(file.source, "rb", buffering=0) as source:
            while left and (chunk := source.read(min(left, CHUNK))):
                stream.write(chunk)
                advance(len(chunk))
                left -= len(chunk)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise unreadable(file.source, error) from None
    if left or stamp_of(file.source) != file.stamp:
        raise RunpackError(
            f"{file.source} changed while it was being packed",
            "Let whatever writes to the environment finish, then build again.",
        )


def _header(name: bytes, kind: bytes, mode: int, size: int = 0, time: int = 0, target: bytes = b"") -> bytes:
    """A GNU tar header. The tarfile module would take longer over these than zstd takes over the files."""
    long_fields = b""
    for long_kind, text in ((b"L", name), (b"K", target)):
        if len(text) >= _NAME_SIZE:
            long_fields += _member(b"././@LongLink", long_kind, text + b"\0", 0o644)
    size_field = b"%011o" % size if size < 8**11 else b"\x80" + size.to_bytes(11, "big")
    fields = (
        name,
        b"%07o" % mode,
        b"0",
        b"0",
        size_field,
        b"%011o" % time,
        b" " * 8,
        kind,
        target,
        b"ustar  ",
    )
    header = _HEADER.pack(*fields)
    return long_fields + header[:148] + b"%06o\0 " % sum(header.replace(b"\0", b"")) + header[156:]


def _member(name: bytes, kind: bytes, content: bytes, mode: int) -> bytes:
    return _header(name, kind, mode, len(content)) + content + _padding(len(content))


def _padding(size: int) -> bytes:
    return bytes(-size % _BLOCK)
