"""Runs inside each Python program of a job under `requeue`, and notes if the save signal cannot have stopped it.

From outside, a program that stops early and one that finishes look alike: both exit with 0. They differ in whether
the program can have learned of the signal. It cannot if its handlers only print, or set an Event that nothing reads
afterwards. In any doubt no note is left, and the job is requeued.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import importlib
import os
import signal
import sys
import threading
import types
from typing import Any, Callable, Iterator

_CHANGING = ("STORE_", "DELETE_", "RAISE_", "IMPORT_", "INPLACE_", "MAKE_FUNCTION", "YIELD_")
_ATTRIBUTES = {"set", "stdout", "stderr", "flush", "format", "time", "getpid", "environ", "get", "Signals", "name"}
_ATTRIBUTES |= {"debug", "info", "warning", "error"}
_MODULES = {"logging", "os", "signal", "sys", "time"}
_OTHER_WAYS_TO_LEARN = ("pause", "set_wakeup_fd", "sigpending", "sigtimedwait", "sigwait", "sigwaitinfo")

_handlers: list[Any] = []
_learned: set[str] = set()  # how the program may know of the signal


class _WatchedEvent(threading.Event):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "_flag" and value:
            _learned.add("an event")
        return value

    def wait(self, timeout: float | None = None) -> bool:
        is_set = super().wait(timeout)
        if is_set:
            _learned.add("an event")
        return is_set


def _install(number: int, notes: str) -> None:
    def on_handler(signalnum: int, handler: Any) -> None:
        if signalnum == number and callable(handler):
            _handlers.append(handler)
            for value in _values_used_by(handler) if isinstance(handler, types.FunctionType) else ():
                if type(value) is threading.Event and not vars(value)["_cond"]._waiters:
                    value.__class__ = _WatchedEvent

    def leave_note() -> None:
        with contextlib.suppress(Exception):
            if _handlers and not _learned and all(map(_tells_nothing, _handlers)):
                os.makedirs(f"{notes}/{os.getpid()}", exist_ok=True)

    _before_each_call("signal", on_handler)
    for name in _OTHER_WAYS_TO_LEARN:
        _before_each_call(name, lambda *_, **__: _learned.add("a wait"))
    atexit.register(leave_note)


def _before_each_call(name: str, observer: Callable[..., None]) -> None:
    original = getattr(signal, name)

    @functools.wraps(original)
    def observed(*arguments: Any, **options: Any) -> Any:
        try:
            observer(*arguments, **options)
        except Exception:
            _learned.add("unknown")
        return original(*arguments, **options)

    setattr(signal, name, observed)


def _tells_nothing(handler: Any) -> bool:
    import dis

    if not isinstance(handler, types.FunctionType) or handler.__defaults__ or handler.__kwdefaults__:
        return False
    for step in dis.get_instructions(handler):
        if step.opname.startswith(_CHANGING) and not step.opname.startswith("STORE_FAST"):
            return False
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval not in _ATTRIBUTES:
            return False
    return all(map(_is_harmless, _values_used_by(handler)))


def _values_used_by(handler: types.FunctionType) -> Iterator[Any]:
    import dis

    for step in dis.get_instructions(handler):
        if step.opname == "LOAD_GLOBAL":
            yield handler.__globals__.get(step.argval, getattr(builtins, step.argval, None))
    yield from (cell.cell_contents for cell in handler.__closure__ or ())


def _is_harmless(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__ in _MODULES
    is_plain = type(value) in (bool, int, float, str, type(None), _WatchedEvent)
    return is_plain or value is print or value is str or type(value).__module__ == "logging"


def _make_way() -> None:
    """Leave the search path as the program expects it, and run the sitecustomize that this one hides."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    if "RUNPACK_HANDLERS" in os.environ:
        _number, _notes = os.environ["RUNPACK_HANDLERS"].split(" ", 1)
        _install(int(_number), _notes)
    _make_way()
