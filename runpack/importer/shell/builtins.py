"""The commands that change the shell itself."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from runpack.base.regex import Regex
from runpack.importer.shell import conditions, expansion, parser, tree, utilities
from runpack.importer.shell.arithmetic import calculate
from runpack.importer.shell.state import Call, Doubt, Jump, Status

if TYPE_CHECKING:
    from runpack.importer.shell.machine import Shell

_LETTERS = {"e": "errexit", "a": "allexport"}
_SETS_UP = Regex(r"(?i)(.*_)?(activat(e|ion)|conda|mamba|v?env|modules?)(_.*)?")


def run(shell: Shell, name: str, call: Call) -> Status | None:
    """None if `name` is no builtin."""
    if name in ("export", "declare", "local"):  # reached through a variable
        texts = (tree.Word((tree.Text(word, False),), word, call.line) for word in call.words)
        return declare(shell, list(texts))
    builtin = _BUILTINS.get(name)
    return builtin(shell, call) if builtin else utilities.run(shell, name, call)


def declare(shell: Shell, words: Sequence[tree.Word]) -> Status:
    keyword, state = words[0].source, shell.state
    flags = "".join(word.source for word in words[1:] if word.source.startswith("-"))
    for word in words[1:] if "f" not in flags else ():
        is_assignment = word.as_assignment()
        for text in [word.source] if is_assignment else expansion.fields(shell, word):
            if not (found := re.match(r"([A-Za-z_]\w*)(=|$|[\[+])", shell.symbols.filled(text), re.ASCII)):
                if shell.symbols.known(text) is None:
                    shell.note(word.line, "required", "Variables that are not known are set here; add them to env.")
                continue
            name = found[1]
            if keyword in ("local", "declare", "typeset") and state.hidden and "g" not in flags:
                state.hidden[-1].setdefault(name, state.variables.get(name))
                if not found[2]:
                    state.variables[name] = None
            if "A" in flags:
                state.associative |= {name}
            if is_assignment:
                shell.assign_word(word)
            elif found[2]:
                shell.assign(name, text.partition("=")[2], word.line)
            if "i" in flags and found[2]:
                shell.assign(name, calculate(shell, name, word.line), word.line)
            if keyword == "export" and "n" in flags:
                state.exported.pop(name, None)
            elif keyword == "export" or "x" in flags:
                state.variables.setdefault(name, shell.world.inherited(name, word.line))
                state.exported[name] = word.line
    return 0


def set_options(shell: Shell, words: Sequence[str]) -> list[str]:
    """Applies leading options such as `-euo pipefail`, and returns the other words."""
    rest = list(words)
    while rest and re.fullmatch(r"[-+][a-zA-Z]+|--[a-z]+", rest[0]):
        flags = rest.pop(0)
        names = {_LETTERS[letter] for letter in flags if letter in _LETTERS and flags[1] != "-"}
        if flags.endswith("o") and flags[1] != "-" and rest:
            names.add(rest.pop(0))
        shell.state.options = shell.state.options | names if flags[0] == "-" else shell.state.options - names
    return rest


def take_flags(words: list[str]) -> list[str]:
    """Removes the options of a new shell, such as `-euo pipefail -c`, from the words after its name."""
    flags: list[str] = []
    while words and (words[0].startswith("-") or (flags and re.fullmatch(r"-\w*o", flags[-1]))):
        flags.append(words.pop(0))
    return flags


def interpret(shell: Shell, text: str, line: int) -> Status:
    """Runs text that the script has put together. All of it counts as being on `line`."""
    shell.spend(line, 20 * len(text))
    return shell.run(parser.parse(text, only_line=line)[0])


def source(shell: Shell, text: str, call: Call) -> Status:
    """Runs the text of the file that `call` sources."""
    arguments, outer = shell.state.arguments, shell.state.variables.get("BASH_SOURCE")
    shell.state.arguments, shell.state.variables["BASH_SOURCE"] = call.words[2:] or arguments, call.words[1]
    try:
        return interpret(shell, text, call.line)
    except Jump as jump:
        if jump.kind != "return":
            raise
        return jump.number
    finally:
        shell.state.variables["BASH_SOURCE"] = outer
        if call.words[2:]:
            shell.state.arguments = arguments


def whole_path(shell: Shell, path: str) -> str:
    is_absolute = shell.symbols.shown(path).startswith(("/", "$tmp")) or shell.may_be_many(path[:1])
    return path if is_absolute else f"{shell.state.folder}/{path}"


def change_folder(shell: Shell, path: str) -> None:
    joined = whole_path(shell, path)
    if ".." in joined:
        joined = shell.symbols.pin(joined, shell.line) or joined
    shell.state.variables["OLDPWD"] = shell.state.folder
    shell.state.folder = (
        joined if shell.symbols.known(joined) is None and ".." in joined else posixpath.normpath(joined)
    )


def _set(shell: Shell, call: Call) -> Status:
    if rest := set_options(shell, call.words[1:]):
        shell.state.arguments, shell.state.shifted = tuple(rest[rest[0] == "--" :]), None
    return 0


def _number(shell: Shell, call: Call, default: int) -> int:
    text = shell.symbols.known(call.words[1]) if len(call.words) > 1 else None
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else default


def _shift(shell: Shell, call: Call) -> Status:
    count, arguments = _number(shell, call, 1), shell.state.arguments
    is_open = shell.state.shifted is not None and not shell.state.hidden
    if count < 0 or (count > len(arguments) and not is_open):
        return 1
    shell.state.arguments = arguments[count:]
    if is_open:
        shell.state.shifted = (shell.state.shifted or 0) + count
    return 0


def _jump(shell: Shell, call: Call) -> Status:
    kind = shell.symbols.filled(call.words[0])
    if kind in ("break", "continue") and not shell.turns:
        return 0
    raise Jump(kind, _number(shell, call, shell.state.status if kind in ("exit", "return") else 1) % 256, call.line)


def _unset(shell: Shell, call: Call) -> Status:
    for name in call.words[1:]:
        array, _, index = shell.symbols.filled(name).removesuffix("]").partition("[")
        items = {key: value for key, value in shell.array(array, call.line).items() if key != index}
        shell.state.variables[array] = items if index else None
        shell.state.exported.pop(name, None)
        if array.startswith("SLURM_") and not re.match("SLURM_(EXPORT_ENV|MEM_PER|CPU_BIND|TRES_PER)", array):
            shell.note(call.line, "todo", f"{array} is unset here, but the program will see it.")
    return 0


def _cd(shell: Shell, call: Call) -> Status:
    state, name = shell.state, call.words[0]
    paths = [word for word in call.words[1:] if word == "-" or not word.startswith("-")]
    if name == "popd":
        paths, state.pushed_folders = [(state.folder, *state.pushed_folders)[-1]], state.pushed_folders[:-1]
    elif name == "pushd":
        state.pushed_folders += (state.folder,)
    if not paths or paths[0] == "-":
        paths = [shell.element("OLDPWD" if paths else "HOME", "0", call.line) or "."]
    change_folder(shell, paths[0])
    return 0


def _wait(shell: Shell, call: Call) -> Status:
    """`$!` is the number of the job, so that `wait $pid` finds its status."""
    jobs = shell.state.jobs
    if len(call.words) == 1 or not jobs:
        return 0
    number = _number(shell, replace(call, words=("wait", call.words[-1])), 0)
    return jobs[number - 1] if 0 < number <= len(jobs) else max(jobs)


def _read(shell: Shell, call: Call) -> Status:
    names, flags, words = [], {}, list(call.words[1:])
    while words:
        if not (word := words.pop(0)).startswith("-"):
            names.append(word)
        elif word[-1] in "adnptu" and words:
            flags[word[-1]] = words.pop(0)
    text, is_whole = shell.input_of(call), call.words[0] != "read"
    if text is not None and flags.get("d") == "" and len(names) == 1 and not is_whole:
        shell.assign(names[0], text.strip(), call.line)
        return 0
    if text is None or "u" in flags or (is_whole and call.words[1:-1] != ("-t",)) or shell.symbols.known(text) is None:
        for name in [*names, *flags.get("a", "").split()]:
            why = f"what `{call.words[0]}` reads"
            shell.state.variables[name] = shell.symbols.unknown(call.line, why, name, source=text or "")
        return Doubt(call.line)
    text = shell.symbols.pin(text, call.line) or ""
    if is_whole:
        shell.state.variables[call.words[-1]] = {str(number): row for number, row in enumerate(text.splitlines())}
        return 0
    if call.stdin is None and shell.input:
        del shell.input[0]
    shell.spend(call.line, len(text) // 10)
    given = shell.state.variables.get("IFS")
    separator = (shell.symbols.filled(given).strip(" \n")[:1] if isinstance(given, str) else "") or None
    values = text.partition("\n")[0].strip().split(separator, -1 if "a" in flags else len(names) - 1)
    if "a" in flags:
        shell.state.variables[flags["a"]] = {str(number): value for number, value in enumerate(values)}
    for name, value in zip(names, values + [""] * len(names), strict=False):
        shell.assign(name, value, call.line)
    return int("\n" not in text)


def _getopts(shell: Shell, call: Call) -> Status:
    if len(call.words) < 3:
        return 2
    letters, name, variables = call.words[1], call.words[2], shell.state.variables
    position = _number(shell, replace(call, words=("", str(variables.get("OPTIND")))), 1)
    word, *rest = shell.state.arguments[position - 1 :] or [""]
    variables["OPTIND"] = str(position + (word == "--"))
    if not re.match(r"-[^-]", word):
        return 1
    takes_value = f"{word[1]}:" in letters
    if word[2:] and not takes_value:
        shell.note(call.line, "required", f"Give the letters of {word} one by one, and import again.")
    variables[name] = word[1] if word[1] in letters else "?"
    variables["OPTARG"] = (word[2:] or "".join(rest[:1])) if takes_value else None
    variables["OPTIND"] = str(position + 1 + (takes_value and not word[2:]))
    return 0


def _let(shell: Shell, call: Call) -> Status:
    calculate(shell, ",".join(call.words[1:]), call.line)
    return 0


def _eval(shell: Shell, call: Call) -> Status:
    text = " ".join(call.words[1:])
    if (symbol := shell.symbols.lone(text)) and symbol.kind == "inherited" and _SETS_UP.fullmatch(symbol.name):
        shell.note(call.line, "todo", f"What ${symbol.name} sets up is left out. Do the same before `runpack build`.")
        return 0
    return interpret(shell, text, call.line)


def _exec(shell: Shell, call: Call) -> Status:
    if len(call.words) == 1:
        return 0
    status = shell.call(replace(call, words=call.words[1:]))
    raise Jump("exit", status if isinstance(status, int) else 0, call.line)


_BUILTINS: dict[str, Callable[[Shell, Call], Status]] = {
    **dict.fromkeys([":", "true", "shopt"], lambda _shell, _call: 0),
    **dict.fromkeys(["exit", "return", "break", "continue"], _jump),
    **dict.fromkeys(["cd", "pushd", "popd"], _cd),
    **dict.fromkeys(["read", "mapfile", "readarray"], _read),
    "false": lambda _shell, _call: 1,
    "[": lambda shell, call: conditions.bracket(shell, call.words[1:-1], call.line) if call.words[-1] == "]" else 2,
    "test": lambda shell, call: conditions.bracket(shell, call.words[1:], call.line),
    "eval": _eval,
    "exec": _exec,
    "getopts": _getopts,
    "let": _let,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
    "wait": _wait,
}
