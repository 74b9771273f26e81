"""sbatch options by their long names, so that recipe, site and flags can be merged and checked."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from runpack.base.regex import Regex

Options = dict[str, str | None]  # None for an option that takes no value

SHORT_NAMES = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus",
    "H": "hold", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters",
    "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition",
    "Q": "quiet", "q": "qos", "S": "core-spec", "s": "oversubscribe", "t": "time", "v": "verbose",
    "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip

# What runpack sets itself, and what to use instead.
RESERVED = {
    **dict.fromkeys(["ntasks", "ntasks-per-node", "tasks-per-node", "ntasks-per-gpu"], "procs_per_node"),
    **dict.fromkeys(["gpus", "gpus-per-task", "gpus-per-socket"], "gpus_per_node"),
    **dict.fromkeys(["output", "error", "open-mode"], "--run-dir, as logs go to the run folder"),
    **dict.fromkeys(["export", "export-file", "get-user-env"], "env or secrets"),
    **dict.fromkeys(["wrap", "input"], "command"),
    **dict.fromkeys(["test-only", "parsable", "quiet", "help", "usage", "version"], "--dry-run"),
    **dict.fromkeys(["chdir", "workdir"], "workdir"),
    "array": "sweep",
    "signal": "requeue",
    "wait": "runpack run --wait",
}
# These read host files, run host programs or act as someone else, so no bundle may carry them.
HOST_ONLY = frozenset("bb bbf container container-id gid uid nodefile prolog epilog task-prolog task-epilog".split())
_ORDINARY = frozenset(
    "account acctg-freq batch begin cluster-constraint comment constraint contiguous core-spec "
    "cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution "
    "exclude exclusive extra extra-node-info gpu-bind gpu-freq gpus-per-node gres gres-flags hint hold "
    "job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu "
    "mem-per-gpu mincpus network nice no-kill no-requeue nodelist nodes ntasks-per-core ntasks-per-socket "
    "overcommit oversubscribe partition prefer priority profile propagate qos reboot requeue reservation "
    "sockets-per-node spread-job switches thread-spec threads-per-core time time-min tmp use-min-nodes "
    "verbose wait-all-nodes wckey".split()
)
LONG_NAMES = _ORDINARY | HOST_ONLY | RESERVED.keys() | {"clusters"}

# Slurm takes one of each group.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"requeue", "no-requeue"},
    {"exclusive", "oversubscribe"},
    {"cpus-per-node", "cpus-per-task", "cpus-per-gpu"},
)

_OPTION = Regex(r"--(?P<long>[a-zA-Z][\w-]*)(?:=(?P<joined>.*))?|-(?P<short>[a-zA-Z])(?P<attached>.*)")
_SLURM_TIME = Regex(r"(?:(\d{1,5})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_UNIT_TIME = Regex(r"(?:(\d+)d)?\s*(?:(\d+)h)?\s*(?:(\d+)m(?:in)?)?\s*(?:(\d+)s)?", re.ASCII)


def parse_options(entries: Iterable[str]) -> Options:
    """Read `--a=b`, `--a b` and `-A b`, in one entry or two. Raises ValueError."""
    options: Options = {}
    awaiting_value = None
    for word in (word for entry in entries for word in _words(entry)):
        if awaiting_value and not word.startswith("-"):
            options[awaiting_value], awaiting_value = word, None
            continue
        if not (option := _OPTION.fullmatch(word)) or (option["short"] and option["short"] not in SHORT_NAMES):
            raise ValueError(f'"{word}" is not an sbatch option; write it like --account=abc')
        name = long_name(option["long"]) if option["long"] else SHORT_NAMES[option["short"]]
        if name in RESERVED:
            raise ValueError(f"runpack sets sbatch's --{name} itself; use {RESERVED[name]}")
        options[name] = option["joined"] if option["long"] else option["attached"] or None
        awaiting_value = name if options[name] is None else None
    return options


def without_rivals(options: Options, later: Options) -> Options:
    """Those that a later choice does not replace by another way to ask for the same."""
    replaced = {name for group in _RIVALS if group & later.keys() for name in group}
    return {name: value for name, value in options.items() if name not in replaced}


def long_name(typed: str) -> str:
    """sbatch takes any unique prefix. An unknown name may be one that the site added."""
    matches = [typed] if typed in LONG_NAMES else sorted(name for name in LONG_NAMES if name.startswith(typed))
    if len(matches) > 1:
        raise ValueError(f"--{typed} could be {' or '.join('--' + name for name in matches)}")
    return matches[0] if matches else typed


def check_portable(options: Options) -> None:
    """Refuse what would let a bundle reach outside its container. Raises ValueError."""
    for name, value in options.items():
        if name == "clusters":
            raise ValueError(
                "--clusters belongs to a site, so a bundle cannot carry it; "
                "put it in a site file, or pass it to `runpack run --sbatch`"
            )
        takes_files = name in ("nodelist", "exclude") or name not in _ORDINARY
        names_file = takes_files and re.search(r"[/$`~]", value or "")
        if name in HOST_ONLY or name.startswith("container") or names_file:
            raise ValueError(
                f"--{name} can name host files or commands, so a bundle cannot carry it; "
                "put it in a site file, or pass it to `runpack run --sbatch`"
            )


def one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError(f"{text!r} holds a line break or a control character, which #SBATCH cannot take")
    return text


def seconds_in(limit: str) -> int | None:
    """A time limit in any of Slurm's forms, or like `2h30m`. None means no limit. Raises ValueError."""
    if limit.lower() in ("infinite", "unlimited"):
        return None
    if slurm := _SLURM_TIME.fullmatch(limit):
        days, *clock = slurm.groups()
        given = [int(part) for part in clock if part]
        units = (3600, 60, 1) if days or len(given) == 3 else (60, 1)
        return int(days or 0) * 86400 + sum(n * unit for n, unit in zip(given, units, strict=False)) or None
    if limit and (spelt := _UNIT_TIME.fullmatch(limit)):
        return sum(int(n or 0) * unit for n, unit in zip(spelt.groups(), (86400, 3600, 60, 1), strict=True))
    raise ValueError(f'"{limit}" is not a time limit; write it like 20:00:00, 2-12:00:00 or 90m')


def slurm_time(limit: str) -> str:
    seconds = seconds_in(limit)
    if seconds is None or _SLURM_TIME.fullmatch(limit):
        return limit
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _words(entry: str) -> list[str]:
    entry = one_line(entry).strip()
    if re.match(r"--[\w-]+=(?![\"'])(?!.*\s--?[a-zA-Z])", entry) or not entry.startswith("-"):
        return [entry]  # one value, spaces and all
    return shlex.split(entry)
