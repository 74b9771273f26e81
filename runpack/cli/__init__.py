"""The command line. Each command is a file that parses, calls the package below it and prints.

Commands import what they need when called, so that one command does not pay for the others.
"""

from __future__ import annotations

import atexit
import errno
import gc
import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from runpack import __version__
from runpack.base.errors import RunpackError
from runpack.cli import commands, terminal

COMMAND_GROUPS = {
    "Set up this machine": ("setup", "doctor"),
    "Write a recipe": ("init", "import", "lint"),
    "Freeze and run": ("run", "sbatch", "build", "inspect", "exec", "shell"),
    "Manage runs": ("ls", "status", "logs", "files", "tag", "attach", "cancel", "resume"),
    "Compare, reproduce and share": ("compare", "reproduce", "diff", "export", "checkout"),
    "Look after the store": ("verify", "rm", "gc"),
}
_COMPLETING = "_RUNPACK_COMPLETE"  # set by the shell, at a press of Tab
_TAKE_A_COMMAND = ("init", "build", "run", "exec", "shell", "attach", "import", "lint", "reproduce")


def main() -> None:
    # Imports make many objects and no garbage. Collecting as often as by default costs a sixth of a quick command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments, trailing = sys.argv[1:], []
    if arguments[:1] == ["sbatch"] and arguments[1:2] not in (["-h"], ["--help"]):
        arguments, trailing = arguments[:1], arguments[1:]  # these are read as sbatch reads them
    elif "--" in arguments and arguments[0] in _TAKE_A_COMMAND:
        # What follows is the user's own, and no parser may look at it.
        split = arguments.index("--")
        arguments, trailing = arguments[:split], arguments[split + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # file names are printed as they are
    try:
        application(arguments)(arguments, prog_name="runpack", obj=trailing)
    except RunpackError as error:
        terminal.fail(error.message, error.hint)
    except UnicodeEncodeError as error:
        terminal.fail(
            f"cannot write {error.object[error.start : error.end]!a} in {error.encoding}", "Set LC_ALL=C.UTF-8."
        )
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes | os.PathLike) else ""
        hint = "Free some space (`runpack gc` may), or set RUNPACK_HOME to a larger file system." if full else ""
        terminal.fail(f"{error.strerror or error}{place}", hint)


def application(arguments: list[str]) -> typer.Typer:
    """Build the parser for `arguments`: with only the command that they begin with, or else with every command."""
    app = typer.Typer(
        cls=_GroupedCommands,
        help="Freeze an ML training run into one file, and run it on Slurm in a container.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_options)
    modules = {found.name.rstrip("_"): found.name for found in pkgutil.iter_modules(commands.__path__)}
    for name in modules.keys() & arguments[:1] or modules:
        command = importlib.import_module(f"{commands.__name__}.{modules[name]}").command
        if _COMPLETING in os.environ:
            from runpack.cli import completion

            command = completion.with_offers(command)
        app.command(name)(command)
    return app


class _GroupedCommands(TyperGroup):
    """Lists the commands under headings, each with its whole description."""

    # Typer's own help panels need rich, which is slow to import. Click's types are private in newer Typers.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in COMMAND_GROUPS.items():
            rows = []
            for name in names:
                description, usage = split_help(self.commands[name].help or "")
                rows += [(name.ljust(width), description), *([("", usage)] if usage else [])]
            with formatter.section(heading):
                formatter.write_dl(rows)


def split_help(text: str) -> tuple[str, str]:
    """Split a command's help into its description and its usage line. Only those that take words after -- have one."""
    description, _, usage = text.partition(": runpack ")
    return (f"{description}.", f"runpack {usage}") if usage else (text, "")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"runpack {__version__}")
        raise typer.Exit


def _options(
    _version: bool = typer.Option(False, "--version", help="Show the version.", callback=_show_version),
) -> None:
    pass
