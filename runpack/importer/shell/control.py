"""Compound commands: lists, pipelines, tests, loops and functions."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from runpack.importer.shell import conditions, expansion, tree
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.branches import choose
from runpack.importer.shell.state import Call, Doubt, Jump, Status, Turn

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell


def run(shell: Shell, node: tree.Node) -> Status:
    match node:
        case tree.Block(is_subshell=True):
            return shell.in_child(shell.state.copy(), lambda: _in_order(shell, node.statements))
        case tree.Block():
            return _in_order(shell, node.statements)
        case tree.Redirected():
            return shell.redirected(node.redirects, lambda stdin: _with_input(shell, node.body, stdin))
        case tree.Test():
            return conditions.double_bracket(shell, node)
        case tree.Calculation(formula=formula):
            value = calculate(shell, expansion.text(shell, formula), formula.line)
            return conditions.decide(shell, [value], lambda number: number not in ("", "0"), formula.line)
        case tree.Not():
            return conditions.negated(_test(shell, node.body))
        case tree.Chain():
            return _chain(shell, node)
        case tree.Pipeline():
            return _pipeline(shell, node)
        case tree.Background():
            with shell.having(in_background=True):
                status = shell.in_child(shell.state.copy(), lambda: shell.run(node.body))
            shell.state.jobs += (status if isinstance(status, int) else 0,)
        case tree.If():
            condition = _test(shell, node.condition)
            return choose(shell, condition, lambda: shell.run(node.then), lambda: shell.run(node.otherwise))
        case tree.Case():
            return _case(shell, expansion.text(shell, node.subject), node.arms)
        case tree.For():
            return _for(shell, node)
        case tree.While():
            return _while(shell, node)
        case tree.Function():
            shell.state.functions[node.name] = node.body
    return 0


def call_function(shell: Shell, body: tree.Node, call: Call) -> Status:
    arguments = shell.state.arguments
    shell.state.arguments = call.words[1:]
    shell.state.hidden += ({},)
    try:
        with shell.having(callers=(*shell.callers, call.line)):
            return shell.run(body)
    except Jump as jump:
        if jump.kind != "return":
            raise
        return jump.number
    finally:
        state = shell.state
        state.variables |= state.hidden[-1]
        state.arguments, state.hidden = arguments, state.hidden[:-1]


def _in_order(shell: Shell, statements: Sequence[tree.Node]) -> Status:
    status: Status = 0
    for statement in statements:
        status = shell.run(statement)
    return status


def _with_input(shell: Shell, node: tree.Node, text: str | None) -> Status:
    with shell.having(input=shell.input if text is None else re.findall(r".*\n|.+", text)):
        return shell.run(node)


def _test(shell: Shell, node: tree.Node) -> Status:
    shell.tested = set()
    with shell.having(is_testing=True):
        return shell.run(node)


def _chain(shell: Shell, chain: tree.Chain) -> Status:
    both = chain.operator == "&&"
    with shell.having(may_fail=shell.may_fail or not (both or _may_leave(chain.right))):
        left = _test(shell, chain.left)
    if isinstance(left, Doubt) and _only_tests(chain.right):
        return conditions.combined(left, _test(shell, chain.right), both)
    goes_on = left if both else conditions.negated(left)
    stopped = int(both) if isinstance(left, Doubt) else left
    return choose(shell, goes_on, lambda: shell.run(chain.right), lambda: stopped)


def _may_leave(node: tree.Node) -> bool:
    return not isinstance(node, tree.Command) or not node.words or node.words[0].source not in ("true", ":", "echo")


def _only_tests(node: tree.Node) -> bool:
    is_bracket = isinstance(node, tree.Command) and bool(node.words) and node.words[0].source in ("[", "test")
    return is_bracket or isinstance(node, tree.Test)


def _pipeline(shell: Shell, pipeline: tree.Pipeline) -> Status:
    statuses, piped = [], None
    for number, stage in enumerate(pipeline.stages, 1):
        is_last = number == len(pipeline.stages)
        output = list[str]()
        with shell.having(
            output=shell.output if is_last else output,
            in_pipeline=shell.in_pipeline or not is_last,
            is_piped_into=shell.is_piped_into or number > 1,
        ):
            statuses.append(shell.in_child(shell.state.copy(), functools.partial(_with_input, shell, stage, piped)))
        piped = "".join(output)
    codes = [status if isinstance(status, int) else 0 for status in statuses]
    shell.state.variables["PIPESTATUS"] = {str(number): str(code) for number, code in enumerate(codes)}
    if "pipefail" in shell.state.options and any(codes):
        return next(code for code in reversed(codes) if code)
    return statuses[-1]


def _case(shell: Shell, subject: str, arms: Sequence[tree.Arm]) -> Status:
    if not arms:
        return 0
    matches: Status = 1
    for word in arms[0].patterns:
        texts = ["" if word.source == "*" else subject, expansion.pattern(shell, word)]
        matches = conditions.combined(matches, conditions.decide(shell, texts, fnmatchcase, word.line), both=False)

    def enter() -> Status:
        for number, arm in enumerate(arms, 1):
            status = shell.run(arm.body)
            if arm.ending != ";&":
                return _case(shell, subject, arms[number:]) if arm.ending == ";;&" else status
        return status

    return choose(shell, matches, enter, lambda: _case(shell, subject, arms[1:]))


def _for(shell: Shell, loop: tree.For) -> Status:
    values = shell.state.arguments
    if loop.values is not None:
        values = tuple(field for word in loop.values for field in expansion.fields(shell, word))
    values = tuple(match for value in values for match in shell.world.matches(shell, value, loop.line))

    def passes() -> Status:
        for number, value in enumerate(values):
            held = shell.symbols.derived(loop.variable, value, loop.line)
            shell.assign(loop.variable, held, loop.line)
            if not _pass(shell, loop.body, Turn(loop.line, loop.variable, number, held)):
                break
        return shell.state.status if values else 0

    is_open = any(map(shell.may_be_many, values))
    return choose(shell, Doubt(loop.line, varies=True) if is_open else 0, passes, lambda: 0)


def _while(shell: Shell, loop: tree.While) -> Status:
    counter = re.search(r"[A-Za-z_]\w*", loop.update.formula.source.split(";")[-1]) if loop.update else None
    status = 0
    for number in itertools.count():
        value = shell.element(counter[0], "0", loop.line) if counter else None
        turn = Turn(loop.line, counter[0] if counter else "pass", number, value or str(number))
        with shell.having(turns=(*shell.turns, turn)):
            condition = _test(shell, loop.condition)
        if isinstance(condition, Doubt):
            once = functools.partial(_pass, shell, loop.body, turn)
            choose(shell, replace(condition, varies=True), once, lambda: 0)
        if condition or not _pass(shell, loop.body, turn):
            break
        status = shell.state.status
        if loop.update:
            shell.run(loop.update)
    return status


def _pass(shell: Shell, body: tree.Node, turn: Turn) -> bool:
    """Whether the loop goes on."""
    try:
        with shell.having(turns=(*shell.turns, turn)):
            shell.run(body)
    except Jump as jump:
        if jump.kind not in ("break", "continue"):
            raise
        if jump.number > 1 and shell.turns:
            raise Jump(jump.kind, jump.number - 1, jump.line) from None
        shell.state.status = 0
        return jump.kind == "continue"
    return True
