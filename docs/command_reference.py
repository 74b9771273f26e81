"""Writes reference/commands.md from the command line's own parser. `make docs` runs it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import typer

from runpack.cli import COMMAND_GROUPS, application, split_help

PAGE = Path(__file__).parent / "reference/commands.md"

_INTRODUCTION = """\
# Commands

<!-- Written by `make docs`. Edit the help texts in runpack/cli/, not this page. -->

`runpack COMMAND --help` prints the same flags, and `runpack --version` the version. Results go to stdout; progress,
warnings and errors go to stderr. [Runs](runs.md#exit-status) has the exit statuses."""


def render() -> str:
    """Return the page: a table of the groups, then a section for each command."""
    parser: Any = typer.main.get_command(application([]))
    overview = [(group, ", ".join(f"[{name}](#{name})" for name in names)) for group, names in COMMAND_GROUPS.items()]
    blocks = [_INTRODUCTION, _table(("To", "Commands"), overview)]
    for group, names in COMMAND_GROUPS.items():
        blocks += [f"## {group}", *(_section(name, parser.commands[name]) for name in names)]
    return "\n\n".join(blocks) + "\n"


def _section(name: str, command: Any) -> str:
    shown = [parameter for parameter in command.params if not parameter.hidden]
    description, usage = split_help(command.help)
    # Of a flag's spellings, the last is the long one.
    main = (parameter for parameter in shown if parameter.required or parameter.param_type_name == "argument")
    usage = usage or " ".join(["runpack", name, *(_spelling(parameter).rpartition(", ")[2] for parameter in main)])
    rows = [(f"`{_spelling(parameter)}`", _meaning(parameter)) for parameter in shown]
    table = _table(("Argument or flag", "Meaning"), rows)
    return f"### {name}\n\n{description}\n\n```sh\n{usage}\n```\n\n{table}"


def _spelling(parameter: Any) -> str:
    placeholder = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return placeholder
    names = ", ".join(sorted(parameter.opts, key=len))
    return names if parameter.is_flag else f"{names} {placeholder}"


def _meaning(parameter: Any) -> str:
    sentences = [parameter.help]
    if parameter.default and "Default:" not in parameter.help:
        sentences.append(f"Default: `{parameter.default}`.")
    if parameter.param_type_name == "option" and parameter.multiple:
        sentences.append("May be repeated.")
    return " ".join(sentences)


def _table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(render())
