"""sbatch's options, from the script's header, the shell's SBATCH_ variables and the command line."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from runpack.base.errors import RunpackError
from runpack.importer import header
from runpack.importer.remarks import Refusal
from runpack.job.flags import FOR_ONE_SUBMISSION
from runpack.recipe import launch_script, sbatch
from runpack.recipe.sbatch import Options

OF_THE_COMMAND = frozenset("chdir get-user-env parsable quiet test-only verbose wait wrap".split())
_VARIABLES = {"ARRAY_INX": "array", "TIMELIMIT": "time", "MEM_PER_NODE": "mem"}
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}


def of_header(text: str, label: str) -> Options:
    try:
        found = header.read(text, {})
    except Refusal as refusal:
        raise RunpackError(
            f"{label}:{refusal.line}: {refusal.problem}", "Submit each part as a job of its own."
        ) from None
    for finding in found.findings:
        if finding.rule == "bad-directive":
            raise RunpackError(f"{label}:{finding.line}: {finding.problem}", finding.fix)
    return {_SYNONYMS.get(name, name): value for name, value in found.options.items()}


def of_variables(shell: Mapping[str, str]) -> Options:
    given = {name.removeprefix("SBATCH_"): value for name, value in shell.items() if name.startswith("SBATCH_")}
    given |= {"CLUSTERS": shell["SLURM_CLUSTERS"]} if shell.get("SLURM_CLUSTERS") else {}
    named = {_VARIABLES.get(name, name.lower().replace("_", "-")): value for name, value in given.items()}
    is_switch = header.SWITCHES.__contains__
    return {name: None if is_switch(name) else value for name, value in named.items() if name in sbatch.LONG_NAMES}


def take(words: list[str], more_values: Collection[str]) -> Options:
    """Removes the leading options. One that sbatch does not know may be the site's, and must have its value after =."""
    dialect = header.SBATCH._replace(takes_value=lambda name: name in more_values or header.SBATCH.takes_value(name))
    try:
        taken = list(dialect.take(words))
    except ValueError as error:
        raise RunpackError(str(error), "Write the option out.") from None
    options = {_SYNONYMS.get(name, name): value for name, value in taken}
    if options.get("tag"):  # the one option that adds up
        options["tag"] = ",".join(value or "" for name, value in taken if name == "tag")
    for name, value in options.items():
        if len(name) == 1 or (value is None and dialect.takes_value(name)):
            problem = f"-{name} is not an option of sbatch" if len(name) == 1 else f"--{name} has no value"
            raise RunpackError(problem, "See: man sbatch")
    return options


def combined(*layers: Options) -> Options:
    """A later layer wins, also over another way to ask for the same."""
    options: Options = {}
    for layer in layers:
        options = sbatch.without_rivals(options, layer) | layer
    try:
        sbatch.seconds_in(options.get("time") or "0")
    except ValueError as error:
        raise RunpackError(f"--time: {error}") from None
    if mode := options.get("open-mode"):
        options["open-mode"] = "append" if mode.lower().startswith("a") else "truncate"
    return options


def split(options: Options) -> tuple[Options, Options]:
    """Those that a bundle holds, and those that belong to one submission on this cluster."""
    lasting: Options = {}
    passing: Options = {}
    for name, value in options.items():
        if name in OF_THE_COMMAND:
            continue
        if name.startswith("container") or name in ("environment", "image"):
            raise RunpackError(f"--{name} starts an image that runpack cannot freeze here", "Use: runpack import")
        try:
            sbatch.one_line(value or "")
            launch_script.check_option(name, value)
        except ValueError as error:
            if name in sbatch.RESERVED or not (value or "").isprintable():
                raise RunpackError(str(error), "Leave that option out.") from None
            passing[name] = value
        else:
            (passing if f"--{name}" in FOR_ONE_SUBMISSION else lasting)[name] = value
    return lasting, passing


def array_of(options: Options) -> tuple[list[int], int | None]:
    """The numbers of the array's tasks, and how many may run at once."""
    if "array" not in options:
        return [], None
    spec = options["array"] or ""
    try:
        tasks = header.Header(options, {"array": 0}).array_tasks(most=10_000)
    except Refusal as refusal:
        raise RunpackError(refusal.problem, "Write it like --array=1-10, or --array=0-99:2%5.") from None
    limit = spec.partition("%")[2]
    if not tasks or not re.fullmatch(r"\d{0,6}", limit):
        raise RunpackError(f"--array={spec} is not a list of tasks", "Write it like --array=1-10%5.")
    return sorted(tasks), int(limit or 0) or None


def exported(options: Options, shell: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The shell's variables that --export lets through, and those that it sets."""
    items = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", options.get("export") or "ALL")
    takes_all = any(item.upper() == "ALL" for item in items)
    passed = {name: value for name, value in shell.items() if takes_all or name in items}
    return passed, dict(item.split("=", 1) for item in items if "=" in item)


def words_of(options: Options) -> list[str]:
    return [f"--{name}" + f"={value}" * (value is not None) for name, value in options.items()]
