"""The agent's side of the file that it shares with a task's processes. source/table.h has the same layout."""

from __future__ import annotations

import ctypes
import enum
import mmap
import os
import struct
from typing import Iterator, NamedTuple

from .. import layout
from .notes import Stamp
from .spec import Holder, WatchSpec

_CODE_SUFFIXES = ".py .pyc .so .sh .bash .zsh .pl .pm .rb .R .lua .jl .jar "
_INTERPRETERS = "sh bash dash zsh python perl ruby node lua julia Rscript "
_NEVER_NOTED = ("/proc", "/sys", "/dev")
_ZONES = {Holder.TEMPORARY: 0, Holder.IMAGE: 1, Holder.CODE: 2, Holder.OWN: 2, Holder.HOST: 3, Holder.SHARED: 3}
_PATH_SIZE = 1024
_ENTRY = struct.Struct("=3I2H5I20x3q")
_SYS_FUTEX = {"x86_64": 202, "aarch64": 98}
_LIBC = ctypes.CDLL(None)


class Flag(enum.IntEnum):
    """What an entry says beyond its `Use`."""

    FOLDER = 1 << 11
    STAMPED = 1 << 12
    NOT_STARTED = 1 << 13
    IN_SEARCH = 1 << 14  # the next look-up was for the same name in another folder
    LIBRARY = 1 << 15  # the entry is only the name of a library that the linker did not find
    UNWATCHED = 1 << 16


class Errand(enum.IntEnum):
    """The topics that no answerer sees."""

    WILL_START = 100
    WILL_DROP_LINK = 101  # the last moment to learn where it led
    MAY_RENAME_UNSEEN = 102
    HAS_RENAMED_UNSEEN = 103


class Reply(enum.IntEnum):
    """The answers that no answerer gives."""

    GO_ON_IN_FOLDER = 5  # and ask no more about files of that folder, which is not the host's
    GO_ON_ALONE = 6  # the program cannot load the library
    GO_ON_REPLACED = 8  # the file that was renamed onto had been there before the run


class Stage(enum.IntEnum):
    """The low byte of a slot's state, until it holds the answer."""

    FREE = 0
    POSTED = 101


class Entry(NamedTuple):
    number: int
    path: str  # LINK/. stands for what was written through that link
    flags: int
    stamp: Stamp | None
    origin: int  # of a renamed folder, the number of its former entry
    crowd_uses: int  # these are of the calls on paths below it that have no entry
    crowd_calls: tuple[int, int, int]  # reads, writes and misses


class Slot(ctypes.Structure):
    _fields_ = [
        ("state", ctypes.c_uint32),
        ("topic", ctypes.c_uint16),
        ("truncates", ctypes.c_uint16),
        ("process", ctypes.c_uint32),
        ("path", ctypes.c_char * _PATH_SIZE),
        ("origin", ctypes.c_char * _PATH_SIZE),
    ]


class Header(ctypes.Structure):
    _fields_ = [
        *(
            (name, ctypes.c_uint32)
            for name in "budget capacity text_capacity areas_size entries_used text_used".split()
        ),
        *((name, ctypes.c_uint32) for name in "doorbell heartbeat last_heartbeat has_settled_removal".split()),
        ("spent", ctypes.c_uint32 * 5),
        ("agent", ctypes.c_uint32),
        ("asks_about_updates", ctypes.c_uint32),
        ("code_suffixes", ctypes.c_char * 256),
        ("interpreters", ctypes.c_char * 256),
        ("slots", Slot * 64),
        ("buckets", ctypes.c_uint32 * (1 << 16)),
        ("entries", ctypes.c_uint64 * 0),  # aligned as in C
    ]


class Table:
    """Makes the file, with room for about `budget` single paths of each kind of use."""

    def __init__(self, file: str, spec: WatchSpec, budget: int) -> None:
        areas = _pack_areas(spec)
        capacity = 6 * budget + areas.count(b"/")
        text_capacity = 128 * capacity + 16 * len(areas)
        self._text = ctypes.sizeof(Header) + capacity * _ENTRY.size
        with open(file, "x+b") as opened:
            # With holes, a full disk would kill the program by SIGBUS.
            os.posix_fallocate(opened.fileno(), 0, self._text + text_capacity)
            self._memory = mmap.mmap(opened.fileno(), 0)
        self._memory[self._text : self._text + len(areas)] = areas
        self.header = header = Header.from_buffer(self._memory)
        header.budget, header.capacity, header.text_capacity = budget, capacity, text_capacity
        header.areas_size = header.text_used = len(areas)
        header.entries_used = header.heartbeat = 1
        header.agent, header.asks_about_updates = os.getpid(), bool(spec.kept_folders)
        header.code_suffixes, header.interpreters = _CODE_SUFFIXES.encode(), _INTERPRETERS.encode()
        self._futex = _SYS_FUTEX[os.uname().machine]

    def snapshot(self) -> bytes:
        """The entries as they are now. Whatever a process notes changes these bytes."""
        start = ctypes.sizeof(Header)
        return self._memory[start : start + self.header.entries_used * _ENTRY.size]

    def entries(self, snapshot: bytes) -> Iterator[Entry]:
        for number, (flags, _, text, length, _, origin, crowd, *rest) in enumerate(_ENTRY.iter_unpack(snapshot)):
            if flags or crowd:
                path = os.fsdecode(self._memory[self._text + text : self._text + text + length]) or "/"
                stamp = Stamp(*rest[3:]) if flags & Flag.STAMPED else None
                yield Entry(number, path, flags, stamp, origin, crowd, (rest[0], rest[1], rest[2]))

    def await_doorbell(self, rung: int, seconds: int) -> None:
        """Sleep while the doorbell has been rung that often."""
        self._call_futex(ctypes.addressof(self.header) + Header.doorbell.offset, 0, rung, (ctypes.c_long * 2)(seconds))

    def reply(self, slot: Slot, answer: int) -> None:
        slot.state = slot.state & ~0xFF | answer
        self._call_futex(ctypes.addressof(slot), 1, 64, None)

    def _call_futex(self, address: int, operation: int, value: int, timeout: object) -> None:
        _LIBC.syscall(*map(ctypes.c_long, (self._futex, address, operation, value)), timeout)


def _pack_areas(spec: WatchSpec) -> bytes:
    zones = {"": _ZONES[Holder.IMAGE], **dict.fromkeys(_NEVER_NOTED, _ZONES[Holder.TEMPORARY])}
    zones.update((area.point.rstrip("/"), _ZONES[area.holder]) for area in spec.areas if area.point not in _NEVER_NOTED)
    # What is not found in the job's own /tmp may be in the host's.
    hiding = (area for area in spec.areas if area.holder is Holder.TEMPORARY and not area.point.startswith(layout.ROOT))
    zones.update((area.point, _ZONES[Holder.IMAGE]) for area in hiding)
    points = sorted(map(os.fsencode, zones), key=len)
    return b"".join(bytes([zones[os.fsdecode(point)]]) + point + b"\0" for point in points if len(point) < _PATH_SIZE)
