"""Runs inside each Python program of a job under `requeue`, and notes if the save signal cannot have stopped it.

From outside, a program that stops early and one that finishes look alike: both exit with 0. They differ in whether
the program has learned of the signal. It has not if its handler only printed and set flags, and nothing read those
flags afterwards. In any doubt no note is left, and the job is requeued.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import importlib
import mmap
import os
import signal
import sys
import threading
import types
from typing import Any, Callable

_PLAIN = (bool, int, float, str, type(None))
_REPORTING_MODULES = {"logging", "os", "signal", "sys", "time"}
_REPORTING = {"stdout", "stderr", "flush", "format", "time", "monotonic", "getpid", "environ", "get", "Signals", "name"}
_REPORTING |= {"debug", "info", "warning", "error"}
_OTHER_WAYS_TO_LEARN = ("pause", "set_wakeup_fd", "sigpending", "sigtimedwait", "sigwait", "sigwaitinfo")
_UNSET = object()


class _Knowledge:
    """Whether the program may know of the signal."""

    def __init__(self) -> None:
        self.has_come = False
        self.handling_thread: int | None = None
        self._is_known = mmap.mmap(-1, 1)  # shared, since a forked data loader inherits the flags

    def learn(self) -> None:
        self._is_known[0] = 1

    def on_read(self, this_thread: Callable[[], int] = threading.get_ident) -> None:  # bound, to outlast the module
        if self.handling_thread != this_thread():
            self.learn()

    @property
    def is_unaware(self) -> bool:
        return self.has_come and not self._is_known[0]


class _WatchedName(str):
    """A global's name as a key of its module. Each look-up, by any thread, has to compare it."""

    __hash__ = str.__hash__
    on_read: Callable[[], None]

    def __eq__(self, other: object) -> bool:
        self.on_read()
        return str.__eq__(self, other)


class _WatchedAttribute:
    """Stands in a class for an attribute of its instances, whose values stay where they are."""

    def __init__(self, owner: object, name: str, on_read: Callable[[], None]) -> None:
        self._owner, self._name, self._on_read = owner, name, on_read
        self._default = getattr(type(owner), name, _UNSET)

    def __get__(self, instance: object, _class: type) -> Any:
        if instance is self._owner:
            self._on_read()
        value = getattr(instance, "__dict__", {}).get(self._name, self._default)
        if value is _UNSET:
            raise AttributeError(self._name)
        return value

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = value

    def __delete__(self, instance: object) -> None:
        del vars(instance)[self._name]


class _Handler:
    """Calls the program's handler, once the flags that it can set are watched."""

    def __init__(self, own: Callable[..., Any], knowledge: _Knowledge) -> None:
        self.own, self._knowledge = own, knowledge

    def __call__(self, *arguments: Any) -> None:
        knowledge = self._knowledge
        knowledge.has_come, knowledge.handling_thread = True, threading.get_ident()
        try:
            for owner, name in _flags_of(self.own):
                _watch(owner, name, knowledge.on_read)
        except Exception:
            knowledge.learn()
        try:
            self.own(*arguments)
        except BaseException:
            knowledge.learn()
            raise
        finally:
            knowledge.handling_thread = None


def _flags_of(handler: Any) -> list[tuple[Any, str]]:
    """The globals and attributes that a handler can change, as owner and name. Raises if it can do more than that."""
    import dis

    function = handler.__func__ if isinstance(handler, types.MethodType) else handler
    steps = [(step.opname, step.argval) for step in dis.get_instructions(function.__code__)]

    def named_by(*operations: str) -> set[str]:
        return {name for operation, name in steps if operation in operations}

    stored, loaded = named_by("STORE_ATTR"), named_by("LOAD_ATTR", "LOAD_METHOD")
    _require(not any(op.startswith(("STORE_DEREF", "DELETE_", "IMPORT_", "MAKE_FUNCTION")) for op, _ in steps))
    _require("environ" not in loaded or all(operation != "STORE_SUBSCR" for operation, _ in steps))
    flags: list[tuple[Any, str]] = [(function.__globals__, name) for name in named_by("STORE_GLOBAL")]
    explained = set(_REPORTING)

    def follow(owner: Any, name: str) -> None:
        namespace = owner if isinstance(owner, dict) else vars(owner)
        if type(namespace[name]) in (list, dict):  # a flag too, if this name is the only way to it
            _require(sys.getrefcount(namespace[name]) == 2)
            items = namespace[name].values() if isinstance(namespace[name], dict) else namespace[name]
            _require(all(type(item) in _PLAIN for item in items))
            flags.append((owner, name))
            explained.add("append")
        else:
            reach(namespace[name])

    def reach(value: Any) -> None:
        kind: Any = type(value)
        if kind in _PLAIN or value is print or value is str:
            return
        if kind is threading.Event:
            _require(not vars(value)["_cond"]._waiters)
            flags.append((value, "_flag"))
            explained.add("set")
        elif kind.__module__ == "logging" or (kind is types.ModuleType and value.__name__ in _REPORTING_MODULES):
            _require(not any(hasattr(value, name) for name in (loaded - _REPORTING) | stored))
        else:  # an object that only holds values
            _require(kind.__setattr__ is object.__setattr__ and not callable(value))
            _require(not any(hasattr(kind, name) for name in ("__getattr__", "__getitem__", "__iadd__")))
            _require(all(type(getattr(kind, name, None)) in _PLAIN for name in loaded | stored))
            flags.extend((value, name) for name in stored if hasattr(value, name))
            explained.update(name for name in loaded if hasattr(value, name))
            for name in loaded & set(vars(value)):
                follow(value, name)

    for name in named_by("LOAD_GLOBAL"):
        follow(function.__globals__ if name in function.__globals__ else vars(builtins), name)
    given = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for value in [getattr(handler, "__self__", None), *given, *(c.cell_contents for c in function.__closure__ or ())]:
        reach(value)
    _require(loaded <= explained and stored <= {name for owner, name in flags if not isinstance(owner, dict)})
    return flags


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the handler may do more than print and set flags")


def _watch(owner: Any, name: str, on_read: Callable[[], None]) -> None:
    if isinstance(owner, dict):
        key = _WatchedName(name)
        key.on_read = on_read
        owner.update(zip([key], map(owner.pop, [name])))  # in one step, so that no thread finds the name missing
    else:
        _require(not isinstance(vars(type(owner)).get(name), _WatchedAttribute))
        setattr(type(owner), name, _WatchedAttribute(owner, name, on_read))


def _install(number: int, notes: str) -> None:
    knowledge = _Knowledge()
    set_handler, get_handler = signal.signal, signal.getsignal

    def as_given(handler: Any) -> Any:
        return handler.own if isinstance(handler, _Handler) else handler

    def set_watched(signalnum: int, handler: Any) -> Any:
        is_watched = signalnum == number and callable(handler)
        return as_given(set_handler(signalnum, _Handler(handler, knowledge) if is_watched else handler))

    def telling(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            knowledge.learn()
            return original(*arguments, **options)

        return call

    def leave_note() -> None:
        with contextlib.suppress(OSError):
            if knowledge.is_unaware:
                os.makedirs(f"{notes}/{os.getpid()}", exist_ok=True)

    replacements = {name: telling(getattr(signal, name)) for name in _OTHER_WAYS_TO_LEARN}
    replacements.update(signal=set_watched, getsignal=lambda signalnum: as_given(get_handler(signalnum)))
    for name, replacement in replacements.items():
        setattr(signal, name, functools.wraps(getattr(signal, name))(replacement))
    atexit.register(leave_note)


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
