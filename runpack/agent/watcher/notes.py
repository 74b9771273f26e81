"""What the watcher has seen: the notes that a node reports, and the questions that a process waits on."""

from __future__ import annotations

import enum
import os
from typing import NamedTuple


class Use(enum.IntFlag):
    """What was done with a path. A note has all that ever applied."""

    SEEN = enum.auto()  # found by a call such as stat or access
    READ = enum.auto()  # not counted once the run has replaced it
    LISTED = enum.auto()
    STARTED = enum.auto()
    CREATED = enum.auto()  # it was not there before the run
    REPLACED = enum.auto()  # truncated, or another file was renamed over it
    APPENDED = enum.auto()
    UPDATED = enum.auto()  # opened for writing with its content kept, as a database is
    REMOVED = enum.auto()  # or renamed away
    MISSED = enum.auto()  # looked for, and not there


WRITES = Use.CREATED | Use.REPLACED | Use.APPENDED | Use.UPDATED | Use.REMOVED


class Stamp(NamedTuple):
    """A file's size and times, in nanoseconds."""

    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Note(NamedTuple):
    """One path, or with `files` a crowd of paths somewhere below one folder."""

    path: str  # absolute, as the program named it
    real: str  # with its links followed
    uses: Use
    before: Stamp | None = None  # as the run first found it. None for a folder, and for what was not there
    is_folder: bool = False
    files: int = 0  # about how many calls or files a crowd stands for


class Report(NamedTuple):
    """What one task's processes did in one step: `STEP.nodeN.TASK.files` among the reports, as JSON lists."""

    notes: list[Note]
    unwatched: list[str]  # programs that the library could not enter, such as static ones


class Topic(enum.IntEnum):
    """Why a process asks the agent."""

    LOADS_CODE = 1  # it is about to read or start code that is not frozen
    WRITES = 2  # it is about to create, truncate or rename onto a file of the host's
    IS_READ_ONLY = 3  # a write has failed with EROFS
    CANNOT_RENAME = 4  # with EXDEV or EBUSY
    CANNOT_REMOVE = 5  # with EBUSY, or with EROFS in a lent folder that the process has opened
    CANNOT_MAKE = 6  # mkdir has failed with EEXIST, after the agent had settled a CANNOT_REMOVE
    REMOVES = 7  # it is about to remove a file of the host's
    HAS_NO_COMMAND = 8  # a shell has given up its search of PATH; the path is the last that it tried
    HAS_NO_PROGRAM = 9  # the same, for a program that was named by its path
    READS_MOUNTED_FILE = 10  # it is about to read a frozen file that is mounted alone over the host's
    USES_MPI = 11  # in place of a path, the words of mpi_world.Call


class Question(NamedTuple):
    topic: Topic
    path: str  # absolute; of a rename, the new name
    origin: str = ""  # of a rename, the old name
    truncates: bool = False  # the file's content is about to be dropped
    process: int = 0  # the id of the one that asks


class Answer(enum.IntEnum):
    GO_ON = 1  # as if nobody had been asked
    REFUSE = 2  # the call fails with EACCES, and is not made
    RETRY = 3  # the agent has cleared the way
    DONE = 4  # the agent has done it, so the call succeeds
    GO_ON_ONCE = 7  # and ask again the next time; 5 and 6 are table.Reply's
