"""Walks the syntax tree as bash would. Nothing is run: a command goes to a builtin or to the `World`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from runpack.base.regex import Regex
from runpack.importer.remarks import Refusal, Topic
from runpack.importer.shell import builtins, control, expansion, tree
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.state import Call, Doubt, File, Jump, Opaque, State, Status, Trace, Turn, Value
from runpack.importer.shell.symbols import Symbols

_DECLARING = ("export", "declare", "typeset", "local", "readonly")
_TARGET = Regex(r"(\w+)(?:\[(.*)\])?(\+?)", re.S)


class World(Protocol):
    """Everything outside the shell."""

    def run(self, shell: Shell, call: Call) -> Status: ...

    def inherited(self, name: str, line: int) -> str | None:
        """The value of a variable that the script has not set."""

    def assigned(self, name: str, value: str, line: int) -> str:
        """What to remember for `name=value`."""

    def output_of(self, shell: Shell, substitution: tree.Substitution) -> str:
        """What stands for an output that the shell cannot work out."""

    def listing(self, shell: Shell, path: str, line: int) -> str | None:
        """The content of a file that the script has not written."""

    def has_script(self, shell: Shell, path: str) -> bool:
        """Whether this is a file that `source` would read."""

    def matches(self, shell: Shell, word: str, line: int) -> list[str]:
        """The files that a glob finds now. The word itself, if it is no glob or finds none."""


class Shell:
    def __init__(self, state: State, world: World, symbols: Symbols, max_work: int) -> None:
        self.state: State = state
        self.world, self.symbols, self._max_work = world, symbols, max_work
        self.work_done = 0
        self.trace = Trace()
        self.line = 1  # of the latest command
        self.turns: tuple[Turn, ...] = ()
        self.callers: tuple[int, ...] = ()
        self.in_background = False
        self.in_pipeline = False  # and not its last command
        self.is_piped_into = False
        self.is_testing = False  # `set -e` is off
        self.may_fail = False  # before a `||`
        self.is_substituting = False
        self.is_printing = False  # while the words of an `echo` are expanded
        self.output: list[str] | None = None
        self.input: list[str] | None = None  # what is left of a pipe's or a block's input
        self.tested: set[str] = set()  # the variables in the latest test
        self.read: set[str] = set()  # the variables that were used for more than printing

    def run(self, node: tree.Node) -> Status:
        self.spend(self.line, 100)
        status = self._command(node) if isinstance(node, tree.Command) else control.run(self, node)
        self.state.status = 0 if isinstance(status, Doubt) else status
        can_stop = isinstance(node, tree.Command | tree.Pipeline) or (isinstance(node, tree.Block) and node.is_subshell)
        if can_stop and self.state.status and "errexit" in self.state.options and not self.is_testing:
            raise Jump("exit", self.state.status, self.line)
        return status

    def in_child(self, state: State, action: Callable[[], Status]) -> Status:
        """Runs `action` as another process would, with variables of its own."""
        parent, self.state = self.state, state
        try:
            return action()
        except Jump as jump:
            return jump.number if jump.kind in ("exit", "return") else 0
        finally:
            self.state = parent

    @contextmanager
    def having(self, **attributes: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(before)

    def spend(self, line: int, units: int) -> None:
        """Bounds the work. A unit is about one character copied."""
        self.work_done += units
        if self.work_done > self._max_work:
            raise Refusal(
                self.turns[-1].line if self.turns else line,
                "the script does not come to an end, or takes too much work to follow",
                "Import a copy with one pass of the loop. To restart a job, use the recipe's `requeue`; "
                "for many settings, its `sweep`.",
            )

    def note(self, line: int, topic: Topic, text: str) -> None:
        self.trace.notes.say(line, topic, text)

    def print(self, text: str) -> None:
        if self.output is not None:
            self.output.append(text)

    def output_of(self, substitution: tree.Substitution) -> str:
        output: list[str] = []
        try:
            with self.having(output=output, is_substituting=True, line=self.line):
                self.in_child(self.state.copy(), lambda: self.run(substitution.body))
        except Opaque:
            return self.world.output_of(self, substitution)
        return "".join(output).rstrip("\n")

    def may_be_many(self, value: str) -> bool:
        symbol = self.symbols.lone(value)
        return bool(symbol and symbol.kind in ("list", "unknown", "inherited"))

    def array(self, name: str, line: int) -> Mapping[str, str]:
        if name in ("@", "*"):
            return {str(number): value for number, value in enumerate(self.state.arguments)}
        value = self._lookup(name, line)
        return {"0": value} if isinstance(value, str) else value or {}

    def element(self, name: str, index: str, line: int) -> str | None:
        array = self.array(name, line)
        only = self.symbols.lone("".join(array.values()))
        if only and only.kind == "list" and array is self.state.variables.get(name):
            return self.symbols.formula(
                "formula", "{}[{}]", (*array.values(), calculate(self, index, line)), None, line
            )
        key = self._key(name, index, array, line)
        if key is None or (key not in array and any(map(self.may_be_many, array.values()))):
            return self.symbols.unknown(line, f"an item of {name}", source=(key or index) + "".join(array.values()))
        return array.get(key)

    def assign(self, target: str, value: str, line: int) -> None:
        """`target` is a name, perhaps with `[index]` and `+`."""
        if not (parts := _TARGET.fullmatch(target)):
            return
        name, index, appends = parts.groups()
        self.spend(line, 10 * len(value))
        variables = self.state.variables
        if not value and not appends and name in self.trace.needed:
            value = self.world.inherited(name, line) or ""
        if appends and name in variables:
            value = (self.element(name, index or "0", line) or "") + value
        if index is None and not isinstance(variables.get(name), Mapping):
            variables[name] = self.world.assigned(name, value, line)
            if "allexport" in self.state.options or name in self.state.exported:
                self.state.exported[name] = line
            return
        array = self.array(name, line) if name in variables else {}
        self.spend(line, len(array))
        key = self._key(name, index or "0", array, line)
        variables[name] = self.symbols.unknown(line, f"the array {name}") if key is None else {**array, key: value}

    def assign_word(self, word: tree.Word) -> str:
        """Carries out `name=value` or `name=(...)`, and returns the name."""
        sides = word.as_assignment()
        assert sides is not None
        target = expansion.text(self, sides[0])
        name = re.split(r"[\[+]", target)[0]
        if not isinstance(items := word.parts[-1], tree.Items):
            self.assign(target, expansion.text(self, sides[1]), word.line)
            return name
        array = dict(self.array(name, word.line)) if target.endswith("+") and name in self.state.variables else {}
        self.spend(word.line, len(array))
        for item in items.words:
            if keyed := item.as_assignment(in_array=True):
                array[self.symbols.filled(expansion.text(self, keyed[0]))[1:-1]] = expansion.text(self, keyed[1])
            else:
                array |= {str(n): value for n, value in enumerate(expansion.fields(self, item), len(array))}
        self.state.variables[name] = array
        return name

    def redirected(self, redirects: Sequence[tree.Redirect], action: Callable[[str | None], Status]) -> Status:
        """Runs `action` with its standard input, and remembers what it writes to a file."""
        stdin = target = None
        for redirect in redirects:
            if redirect.operator in ("<<", "<<<"):
                stdin = expansion.text(self, redirect.target) + "\n" * (redirect.operator == "<<<")
            elif redirect.operator == "<":
                stdin = self.content_of(expansion.text(self, redirect.target), redirect.target.line)
            elif redirect.operator.lstrip("1&") in (">", ">>", ">|"):
                target = redirect
        if target is None:
            return action(stdin)
        path, output = expansion.text(self, target.target), list[str]()
        with self.having(output=output):
            status = action(stdin)
        is_heredoc = any(redirect.operator == "<<" for redirect in redirects)
        self.write(path, File("".join(output), target.target.line, is_heredoc), target.operator.endswith(">>"))
        return status

    def content_of(self, path: str, line: int) -> str:
        if file := self.trace.files.get(path):
            return file.text
        return self.world.listing(self, path, line) or self._unknown_content(path, line)

    def input_of(self, call: Call) -> str | None:
        return "".join(self.input) if call.stdin is None and self.input is not None else call.stdin

    def write(self, path: str, file: File, appends: bool) -> None:
        if path.startswith("/dev/"):
            return
        if appends and (old := self.trace.files.get(path)):
            file = File(old.text + file.text, old.line, old.is_heredoc or file.is_heredoc)
        elif appends and file.text:
            file = File(self._unknown_content(path, file.line) + file.text, file.line, file.is_heredoc)
        self.spend(file.line, len(file.text))
        self.trace.files[path] = file

    def call(self, call: Call) -> Status:
        name = self.symbols.filled(call.words[0])
        if name in self.state.functions:
            return control.call_function(self, self.state.functions[name], call)
        if (status := builtins.run(self, name, call)) is not None:
            return status
        if self.is_substituting:
            raise Opaque
        return self.world.run(self, call)

    def _unknown_content(self, path: str, line: int) -> str:
        return self.symbols.unknown(line, f"the content of {self.symbols.shown(path)}", source=path)

    def _command(self, command: tree.Command) -> Status:
        self.line = line = command.line
        if self.is_substituting and not command.words:
            if [redirect.operator for redirect in command.redirects] != ["<"]:
                raise Opaque
            return self.redirected(command.redirects, lambda stdin: self.call(Call(("cat",), line, stdin)))
        count = next((n for n, word in enumerate(command.words) if not word.as_assignment()), len(command.words))
        settings, rest = command.words[:count], command.words[count:]
        if rest and rest[0].source in _DECLARING:
            return builtins.declare(self, rest)
        is_printing = bool(rest) and rest[0].source in ("echo", "printf")
        with self.having(read=set() if is_printing else self.read, is_printing=is_printing or self.is_printing):
            words = tuple(field for word in rest for field in expansion.fields(self, word))
        if not words:
            for word in settings:
                self.assign_word(word)
            return 0
        before = self.state.copy() if settings else self.state
        names = [self.assign_word(word) for word in settings]
        self.state.exported |= dict.fromkeys(names, line)
        try:
            status = self.redirected(command.redirects, lambda stdin: self.call(Call(words, line, stdin)))
        finally:
            for name in names:
                _restore(self.state.variables, before.variables, name)
                if name not in before.exported:
                    self.state.exported.pop(name, None)
        self.state.variables["PIPESTATUS"] = {"0": str(status if isinstance(status, int) else 0)}
        return status

    def _lookup(self, name: str, line: int) -> Value | None:
        state = self.state
        if self.is_testing:
            self.tested.add(name)
        if name.isdecimal() and name.isascii():
            given = (state.name, *state.arguments)
            if int(name) < len(given):
                return given[int(name)]
            if state.shifted is None or state.hidden:
                return None
            return self.world.inherited(str(int(name) + state.shifted), line)
        special = {"#": len(state.arguments), "?": state.status, "!": len(state.jobs), "-": ""}
        if name in special:
            return str(special[name])
        self.read.add(name)
        if name in state.variables:
            return state.variables[name]
        return state.folder if name == "PWD" else self.world.inherited(name, line)

    def _key(self, name: str, index: str, array: Mapping[str, str], line: int) -> str | None:
        if index == "0" or name in self.state.associative:
            return self.symbols.pin(index, line)
        key = self.symbols.pin(calculate(self, index, line), line)
        return str(len(array) + int(key)) if key and key.startswith("-") else key


def _restore(variables: dict[str, Value | None], before: Mapping[str, Value | None], name: str) -> None:
    if name in before:
        variables[name] = before[name]
    else:
        variables.pop(name, None)
