"""The #SBATCH lines, read by sbatch's own rules."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from runpack.agent.dialect import Dialect
from runpack.base.regex import Regex
from runpack.importer.remarks import Finding, Refusal
from runpack.recipe import sbatch

SWITCHES = frozenset(
    "contiguous exclusive get-user-env hold nice no-kill no-requeue overcommit oversubscribe parsable propagate "
    "quiet reboot requeue spread-job test-only use-min-nodes verbose wait".split()
)
MAX_TASKS = 1_001  # of a job array; each is followed through the script

SBATCH = Dialect(
    sbatch.SHORT_NAMES,
    lambda name: name not in SWITCHES if name in sbatch.LONG_NAMES else None,
    sbatch.long_name,
    frozenset({"no-kill"}),
)
_LOOK_ALIKE = Regex(r"#SBATCH\s+-|#(?!SBATCH)(?i:sbatch)\s+-")
_PIECE = Regex(r"""\\(.?)|"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|(\s+)|(#.*)|(["'])|(.)""", re.ASCII)
_RANGE = Regex(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


@dataclass(frozen=True)
class Header:
    options: sbatch.Options = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    def array_tasks(self, most: int = MAX_TASKS) -> list[int]:
        """Empty if the job is no array."""
        if not (spec := self.options.get("array")):
            return []
        tasks: dict[int, None] = {}
        for part in spec.partition("%")[0].strip("[]").split(","):
            found = _RANGE.fullmatch(part)
            numbers = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)) if found else ()
            if not numbers or len(tasks) + len(numbers) > most:
                raise Refusal(
                    self.lines["array"],
                    f"--array={spec} is not a list of at most {most:,} tasks",
                    "Write it like --array=0-9. You can add more values to the recipe's `sweep`.",
                )
            tasks |= dict.fromkeys(numbers)
        return list(tasks)


def read(text: str, comments: Mapping[int, str]) -> Header:
    """`comments` are the shell's, so that the header of a script in a heredoc is not taken for a stray one."""
    options: sbatch.Options = {}
    lines: dict[str, int] = {}
    findings = []
    first_command = None
    for line, row in enumerate(text.split("\n"), 1):
        if row.startswith("#SBATCH") and not first_command:
            try:
                given = dict(_options(row.removeprefix("#SBATCH"), line))
            except ValueError as error:
                findings.append(Finding(line, "error", "bad-directive", str(error), *_REJECTED))
                continue
            options |= given
            lines |= dict.fromkeys(given, line)
            findings += _unexpanded(given, line)
        elif _LOOK_ALIKE.match(row.lstrip()) and line in comments:
            findings.append(_ignored(row, line, first_command))
        elif row.strip() and not row.lstrip().startswith("#"):
            first_command = first_command or line
    return Header(options, lines, tuple(findings))


_REJECTED = ("sbatch refuses the script.", "Write each option like --time=1:00:00, and put a # before any remark.")


def _options(row: str, line: int) -> Iterator[tuple[str, str | None]]:
    words = _words(row)
    if words[:1] in (["hetjob"], ["packjob"]):
        raise Refusal(line, "this is a heterogeneous job", "Import each component as a script of its own.")
    for name, value in SBATCH.take(words, guess_values=True):
        if not re.fullmatch(r"[a-zA-Z][\w-]+", name, re.ASCII):
            raise ValueError(f"-{name} is not an option of sbatch")
        if value is None and SBATCH.takes_value(name):
            raise ValueError(f"--{name} has no value")
        yield "ntasks-per-node" if name == "tasks-per-node" else name, value
    if words:
        raise ValueError(f'"{words[0]}" is neither an option nor the value of one')


def _words(row: str) -> list[str]:
    """Unlike in a shell, an unquoted # starts a comment even inside a word."""
    words = [""]
    for escaped, double, single, gap, _comment, stray, plain in _PIECE.findall(row):
        if stray:
            raise ValueError(f"{stray} is never closed")
        if gap:
            words.append("")
        words[-1] += escaped + re.sub(r"\\(.)", r"\1", double + single) + plain
    return [word for word in words if word]


def _unexpanded(options: sbatch.Options, line: int) -> Iterator[Finding]:
    for name, value in options.items():
        if name != "wrap" and (variable := re.search(r"\$[{(]?\w+[})]?", value or "")):
            yield Finding(
                line,
                "error",
                "variable-in-directive",
                f"--{name} holds {variable[0]}",
                "sbatch expands nothing in these lines, so Slurm gets those very characters.",
                f"Write the value out, or give --{name} on sbatch's command line. Log paths can use %j, %x and %u.",
            )


def _ignored(row: str, line: int, first_command: int | None) -> Finding:
    if first_command:
        problem, fix = f"comes after the command on line {first_command}", "Move it above that command."
    elif row[0].isspace():
        problem, fix = "is indented", "Remove the space before it."
    else:
        problem, fix = "is not in capitals", "Write #SBATCH."
    effect = "Slurm ignores it, and so does the import."
    return Finding(line, "error", "ignored-directive", f"this #SBATCH {problem}", effect, fix)
