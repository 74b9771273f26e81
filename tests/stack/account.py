"""The ordinary user. Under root it exists only in the passwd files of the stack's own hosts."""

import os
import pwd

from tests.stack.system import IS_ROOT

NAME = "researcher" if IS_ROOT else pwd.getpwuid(os.geteuid()).pw_name
UID = 23456 if IS_ROOT else os.geteuid()
GID = 23456 if IS_ROOT else os.getegid()


def give(path):
    os.lchown(path, UID, GID)
    return path


def make_folder(path):
    """Like mkdir -p, run by the ordinary user."""
    if not path.exists():
        make_folder(path.parent)
        path.mkdir()
        give(path)
    return path
