"""Follows both sides of a test that only a real run could decide."""

from __future__ import annotations

import itertools
import os
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runpack.importer.shell.state import Doubt, Jump, Opaque, State, Status, Trace, Value

if TYPE_CHECKING:
    from runpack.importer.launch.found import Launch
    from runpack.importer.shell.machine import Shell

Branch = Callable[[], Status]


@dataclass(frozen=True)
class _Outcome:
    state: State
    trace: Trace
    status: Status
    jump: Jump | None
    output: str


def choose(shell: Shell, condition: Status, then: Branch, otherwise: Branch) -> Status:
    if not isinstance(condition, Doubt):
        return otherwise() if condition else then()
    line, start, trace = condition.line, shell.state, shell.trace
    sides = [_follow(shell, start, trace, branch) for branch in (then, otherwise)]
    launching = [len(side.trace.launches) > len(trace.launches) for side in sides]
    leaving = [bool(side.jump) and not launches for side, launches in zip(sides, launching, strict=True)]

    if leaving[0] != leaving[1]:
        chosen, left = sides[leaving.index(False)], sides[leaving.index(True)].jump
        shell.state, shell.trace = chosen.state, chosen.trace
        if left and left.kind == "exit":
            shell.note(line, "dropped", "a check that can stop the script")
            if condition.presumed == leaving.index(True):
                shell.trace.needed |= set(condition.variables)
        else:
            shell.note(line, "todo", "This test can skip work. The recipe never skips it.")
    elif condition.presumed is not None and not sides[condition.presumed].trace.needed & set(condition.variables):
        shell.tested = set(condition.variables)
        chosen = sides[bool(condition.presumed)]
        shell.state, shell.trace = chosen.state, chosen.trace
        for name in condition.variables:
            shell.note(line, "todo", f"${name} is taken to be unset.")
    elif any(launching) and (condition.varies or bool(sides[0].jump) != bool(sides[1].jump)):
        chosen = max(itertools.compress(sides, launching), key=lambda side: bool(side.jump))
        shell.state, shell.trace = chosen.state, chosen.trace
        shell.note(
            line,
            "required",
            "What is started depends on this line, which only a real run can decide. "
            "The recipe follows one case, once; check that it is the one you want.",
        )
    else:
        chosen = _merge(shell, sides, line)
        if any(launching):
            shell.trace.launches = _of_both(shell, sides, len(trace.launches), line)
            chosen = replace(chosen, status=max(side.status if isinstance(side.status, int) else 0 for side in sides))
    shell.print(chosen.output)
    if chosen.jump:
        raise chosen.jump
    return chosen.status


def _follow(shell: Shell, state: State, trace: Trace, branch: Branch) -> _Outcome:
    shell.spend(shell.line, 5 * (len(state.variables) + len(trace.notes) + len(trace.launches)))
    shell.state, shell.trace = state.copy(), trace.copy()
    output: list[str] = []
    try:
        with shell.having(output=output):
            status = branch()
    except Jump as jump:
        return _Outcome(shell.state, shell.trace, 0, jump, "".join(output))
    return _Outcome(shell.state, shell.trace, status, None, "".join(output))


def _of_both(shell: Shell, sides: list[_Outcome], before: int, line: int) -> list[Launch]:
    """What either side starts, under a switch that the user sets."""
    first, second = sorted((side.trace.launches[before:] for side in sides), key=lambda started: not started)
    why = f"true if this test leads to the command on line {first[0].line}, else false"
    switch = shell.symbols.unknown(line, why, f"runs_line_{first[0].line}")
    return sides[0].trace.launches[:before] + [
        replace(launch, switches=((switch, started is first), *launch.switches))
        for started in (first, second)
        for launch in started
    ]


def _merge(shell: Shell, sides: list[_Outcome], line: int) -> _Outcome:
    """Goes on from the first side. Whatever differs on the other becomes an unknown."""
    kept, other = sides
    shell.state, shell.trace = kept.state, kept.trace
    state, trace = kept.state, kept.trace
    for name in {**state.variables, **other.state.variables}:
        values = [side.state.variables.get(name) for side in sides]
        if values[0] != values[1] and name != "PIPESTATUS":
            state.variables[name] = _either(shell, name, values, line)
    if state.folder != other.state.folder or state.arguments != other.state.arguments:
        shell.note(line, "required", "The folder or the arguments depend on this test; check workdir and command.")
    if any(trace.files.get(path, file).text != file.text for path, file in other.trace.files.items()):
        shell.note(line, "required", "What a generated file holds depends on this test; check configs.")
    if trace.setup != other.trace.setup:
        shell.note(line, "todo", "Which modules are loaded depends on this test; check the site's `setup`.")
    state.exported |= other.state.exported
    trace.notes |= other.trace.notes
    trace.files = other.trace.files | trace.files
    trace.folders |= other.trace.folders
    output = kept.output
    if output != other.output:
        if shell.is_substituting:
            raise Opaque
        output = shell.symbols.unknown(line, "what is printed, which depends on the test on that line")
    return _Outcome(state, trace, kept.status if kept.status == other.status else Doubt(line), kept.jump, output)


def _either(shell: Shell, name: str, values: list[Value | None], line: int) -> str:
    """The words that both start with, then an unknown for the rest."""
    texts = [value if isinstance(value, str) else " ".join((value or {}).values()) for value in values]
    shared = ""
    if all(isinstance(value, str) for value in values):
        shared = re.sub(r"\S*\Z", "", os.path.commonprefix([text + " " for text in texts]))  # noqa: RUF071
    first, second = (textwrap.shorten(shell.symbols.shown(text[len(shared) :]), 200) for text in texts)
    why = f'"{first}" or "{second}", as the test on that line goes'
    if not (first and second):
        why += '. For "" write [] in a command, and in env delete a variable that was unset'
    return shared + shell.symbols.unknown(line, why, name, "".join(texts))
