"""`runpack lint` and `runpack import`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import write_atomically
from runpack.importer import lint
from runpack.importer.recipe.convert import convert
from runpack.importer.remarks import BadSyntax, Finding, Note, Refusal
from runpack.importer.script import Script
from runpack.importer.shell.symbols import MARK
from runpack.importer.texts import read_text

_AS_IT_IS = "Or run the script as it is, frozen: runpack sbatch"


@dataclass(frozen=True)
class Imported:
    recipe: Path
    site: Path | None
    notes: tuple[Note, ...]
    findings: tuple[Finding, ...]


def lint_script(path: Path, arguments: Sequence[str] = ()) -> list[Finding]:
    text, script = read_text(path), None
    try:
        script = Script(path, text, _checked(arguments))
        endings = script.follow_all()
    except BadSyntax as error:
        return lint.syntax_findings(error)
    except Refusal as refusal:
        unread = lint.not_followed(refusal.line, refusal.problem)
        return sorted([unread, *(lint.findings(script, []) if script else [])])
    found = lint.findings(script, endings)
    if not any(ending.trace.has_started for ending in endings):
        found.append(lint.not_followed(endings[0].line, "the script ends here, and has started no program"))
    return found


def import_script(path: Path, output: Path, arguments: Sequence[str] = (), force: bool = False) -> Imported:
    """Writes the recipe, and beside it a site file if the script says anything about its cluster."""
    text = read_text(path)
    try:
        script = Script(path, text, _checked(arguments))
        endings = script.follow_all()
        converted = convert(script, endings, hostpath.absolute(output, hostpath.current_folder()).parent)
    except BadSyntax as error:
        lines = (f"  {path}:{line}: {mistake}" for line, mistake in error.mistakes)
        raise RunpackError("\n".join([f"{path} is not valid bash:", *lines]), "Mend that, and import again.") from None
    except Refusal as refusal:
        raise RunpackError(
            f"{path}:{refusal.line}: {refusal.problem}", f"{refusal.way_forward}\n{_AS_IT_IS} {path}"
        ) from None
    if "\N{REPLACEMENT CHARACTER}" in converted.recipe + (converted.site or ""):
        raise RunpackError(f"{path} has a value that is not UTF-8", "Save it as UTF-8.")

    site = output.parent / f"{output.stem}.site.yaml" if converted.site else None
    contents = {output: converted.recipe} | ({site: converted.site} if site and converted.site else {})
    for target, content in contents.items():
        if target.exists() and (not target.is_file() or target.samefile(path)):
            raise RunpackError(f"cannot write to {target}: it is the script, or no file", "Name another with -o.")
        if target.exists() and not force and (target == output or target.read_bytes() != content.encode()):
            raise RunpackError(f"{target} exists", "Name another recipe with -o, or replace it with --force.")
    for target, content in contents.items():
        write_atomically(target, content.encode())
    findings = lint.findings(script, endings)
    return Imported(output, site, converted.notes, tuple(findings))


def _checked(arguments: Sequence[str]) -> Sequence[str]:
    for argument in arguments:
        if MARK.search(argument) or argument.encode(errors="replace").decode() != argument:
            raise RunpackError(f"the argument {argument!r} is not plain text")
    return arguments
