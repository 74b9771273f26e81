"""Headers of GNU tar. The tarfile module would take longer over them than zstd takes over the files."""

from __future__ import annotations

from tarfile import BLOCKSIZE, GNU_MAGIC, GNUTYPE_LONGLINK, GNUTYPE_LONGNAME

END = bytes(2 * BLOCKSIZE)
_NAME_FIELD = 100
_OCTAL_LIMIT = 8**11


def header(name: bytes, type_: bytes, mode: int, size: int = 0, time: int = 0, target: bytes = b"") -> bytes:
    """The member belongs to root. Its content follows, then its padding."""
    long_texts = _long_text(GNUTYPE_LONGLINK, target, time) + _long_text(GNUTYPE_LONGNAME, name, time)
    return long_texts + _block(name, type_, mode, size, time, target)


def padding(size: int) -> bytes:
    return bytes(-size % BLOCKSIZE)


def _block(name: bytes, type_: bytes, mode: int, size: int, time: int, target: bytes = b"") -> bytes:
    size_field = b"%011o\0" % size if size < _OCTAL_LIMIT else b"\x80" + size.to_bytes(11, "big")
    before = b"%s%07o\0%07o\0%07o\0%s%011o\0" % (_field(name), mode, 0, 0, size_field, time)
    after = type_ + _field(target) + GNU_MAGIC
    checksum = sum((before + after).replace(b"\0", b"")) + 8 * ord(" ")
    return (b"%s%06o\0 %s" % (before, checksum, after)).ljust(BLOCKSIZE, b"\0")


def _field(text: bytes) -> bytes:
    return text[:_NAME_FIELD].ljust(_NAME_FIELD, b"\0")


def _long_text(type_: bytes, text: bytes, time: int) -> bytes:
    if len(text) < _NAME_FIELD:
        return b""
    return _block(b"././@LongLink", type_, 0o644, len(text) + 1, time) + text + b"\0" + padding(len(text) + 1)
