"""Writes values as `${{ }}` templates, and collects the params and configs that they need."""

from __future__ import annotations

import keyword
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from runpack.base.files import numbered
from runpack.importer.launch.containers import RUNTIME_VARIABLE
from runpack.importer.recipe.shape import Shape
from runpack.importer.remarks import Notes
from runpack.importer.shell.symbols import MARK, Symbol, Symbols
from runpack.recipe.placeholders import LATE_NAMES
from runpack.recipe.template import literal
from runpack.recipe.values import read_bare

_RESERVED = {
    *LATE_NAMES,
    *"output config nodes gpus_per_node procs_per_node world_size time_limit_seconds run_id glob".split(),
    *"true false none self loop caller varargs kwargs".split(),
    *keyword.kwlist,
} - {"pass"}
# Clusters set these at login, each to a shared folder.
_SHARED_FOLDERS = frozenset("SCRATCH PSCRATCH CSCRATCH MYSCRATCH ALL_CCFRSCRATCH WORK ALL_CCFRWORK STORE DSDIR".split())


@dataclass(frozen=True)
class Param:
    value: str | None  # None for one that the user has to fill in
    line: int
    remark: str


def free_name(wish: str, taken: Collection[str]) -> str:
    stem = re.sub(r"\W+", "_", wish.lower(), flags=re.ASCII).strip("_")[:40] or "value"
    stem = f"arg{stem}" if stem[0].isdigit() else f"{stem}_value" if stem in _RESERVED else stem
    return next(name for name in numbered(stem, "_") if name not in taken)


def quoted(text: str, bare: bool = False) -> str:
    """`text` in Jinja. With `bare`, as the value that YAML makes of it."""
    if bare and not isinstance(read_bare(text), str) and text != "null":
        return text
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class Templates:
    def __init__(
        self, symbols: Symbols, shape: Shape, names: Mapping[str, str], axes: Mapping[str, str], notes: Notes
    ) -> None:
        """`names` are the marks that stand for built-in names."""
        self._symbols, self._shape, self._names, self._axes, self._notes = symbols, shape, names, axes, notes
        self._params: dict[object, str] = {}
        self.params: dict[str, Param] = {}
        self.mounts: dict[str, str] = {}
        self.configs: dict[str, str] = {}

    def text(self, value: str) -> str:
        pieces = re.split(f"({MARK.pattern})", MARK.sub(lambda mark: self._settled(mark[0]), value))
        return "".join(self._template(piece) if number % 2 else literal(piece) for number, piece in enumerate(pieces))

    def variable(self, name: str, value: str) -> str:
        """A setting that only the variable of its name holds needs no param: `run --env` changes it."""
        symbol = self._symbols.lone(value)
        is_own = symbol and symbol.kind == "setting" and RUNTIME_VARIABLE.sub("", symbol.name) == name
        if symbol and is_own and (symbol.name, symbol.known) not in self._params:
            value = value if self._builtin(value) else symbol.known or ""
        return self.text(value)

    def condition(self, switches: Sequence[tuple[str, bool]]) -> list[str]:
        return ["not " * (not is_on) + self._expression(mark) for mark, is_on in switches]

    def note_fixed_counts(self) -> None:
        for mark, line in (self._symbols.pinned | self._symbols.tested).items():
            if line and (known := self._symbols[mark].known) and (builtin := self._builtin(mark)):
                self._notes.say(line, "todo", f"This line was worked out for {builtin} = {known}, and stays so.")

    def _settled(self, mark: str) -> str:
        """The plain value, if the mark is not to follow anything."""
        symbol = self._symbols[mark]
        if symbol.known is None or self._builtin(mark):
            return mark
        if symbol.kind == "formula":
            return mark if any(self._settled(leaf) == leaf for leaf in self._symbols.leaves(mark)) else symbol.known
        return mark if symbol.kind == "setting" and mark not in self._symbols.pinned else symbol.known

    def _template(self, mark: str) -> str:
        symbol = self._symbols[mark]
        if symbol.kind != "config":
            return "${{ " + self._expression(mark) + " }}"
        content = self.text(symbol.operands[0])
        stem, suffix = posixpath.splitext(symbol.name)
        name = next(name for name in numbered(stem, "-", suffix) if self.configs.setdefault(name, content) == content)
        self._notes.say(symbol.line, "taken", f"{name}, as a config")
        return "${{ config }}/" + name

    def _expression(self, mark: str) -> str:
        symbol = self._symbols[mark]
        if builtin := self._builtin(mark):
            if symbol.kind == "builtin" and symbol.why:
                self._notes.say(symbol.line, "todo", symbol.why)
            return builtin
        if symbol.kind == "axis":
            return self._axes.get(symbol.name, symbol.name)
        if symbol.kind in ("formula", "list"):
            is_sum = "|" not in symbol.name and symbol.kind == "formula"
            return symbol.name.format(*(self._operand(text, symbol, is_sum) for text in symbol.operands))
        return self._param(mark, symbol)

    def _operand(self, text: str, of: Symbol, is_number: bool) -> str:
        text = MARK.sub(lambda mark: self._settled(mark[0]), text)
        terms = [
            self._expression(piece) if MARK.fullmatch(piece) else piece if is_number else quoted(piece)
            for piece in filter(None, re.split(f"({MARK.pattern})", text))
        ]
        if of.name.startswith("glob"):
            return " ~ ".join(f"({term})" if " " in term and term[0] != "'" else term for term in terms)
        term = " ~ ".join(terms)
        return f"({term})" if " " in term and not (of.kind == "list" and len(terms) == 1) else term

    def _builtin(self, mark: str) -> str | None:
        symbol, shape = self._symbols[mark], self._shape
        if symbol.kind == "builtin":
            return symbol.name
        if symbol.kind == "count":
            choices = {"tasks": ("world_size", "nodes"), "tasks_per_node": ("procs_per_node",)}
            names = choices.get(symbol.name, (symbol.name,)) if shape.is_spread or "gpus" in symbol.name else ()
            return next((name for name in names if str(shape.value(name)) == symbol.known), None)
        return self._names.get(mark) or (shape.meaning(symbol.name, symbol.known) if symbol.kind == "setting" else None)

    def _param(self, mark: str, symbol: Symbol) -> str:
        key = (symbol.name, symbol.known) if symbol.kind in ("setting", "inherited") else mark
        if key not in self._params:
            taken = [*self.params, *self.mounts, *self._axes]
            name = free_name(self._symbols.names.get(mark) or symbol.name, taken)
            self._params[key] = name
            if symbol.kind == "inherited" and symbol.name in _SHARED_FOLDERS:
                self.mounts[name] = f"${{{symbol.name}}}"
                return name
            remark = symbol.why
            if symbol.kind == "secret":
                remark = "a secret, which a bundle must not hold: let the program read a variable under `secrets`"
            elif symbol.known is not None and (line := self._symbols.tested.get(mark)):
                remark = f"the script tests this on line {line}: a change here does not change the outcome"
            self.params[name] = Param(symbol.known, symbol.line, remark)
        return self._params[key]
