"""What the variables of a job stand for, both Slurm's and the script's own."""

from __future__ import annotations

import getpass
import os
import re

from runpack.base.regex import Regex
from runpack.credentials.names import looks_secret
from runpack.credentials.scanner import Scanner
from runpack.importer.header import Header
from runpack.importer.launch.found import Placement
from runpack.importer.shell.symbols import MARK, Symbol, Symbols, is_plain
from runpack.recipe import counts

_BUILTINS = {
    **dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID"], "job_id"),
    **dict.fromkeys(["SLURM_TMPDIR", "TMPDIR"], "tmp"),
    **dict.fromkeys(["MASTER_ADDR", "SLURM_LAUNCH_NODE_IPADDR"], "master_addr"),
    "MASTER_PORT": "master_port",
}
_OPTIONS = {
    "JOB_NAME": "job-name",
    "JOB_ACCOUNT": "account",
    "JOB_PARTITION": "partition",
    "GPUS": "gpus",
    "GPUS_PER_TASK": "gpus-per-task",
}
_OF_A_TASK = {"SLURM_NODEID": "node_rank", "SLURM_LOCALID": "local_rank", "SLURM_PROCID": "node_rank"}
_ONLY_IN_THE_JOB = Regex(r"SLURM_(JOB_)?NODELIST|SLURMD_NODENAME|SLURM_ARRAY_JOB_ID|HOSTNAME|RANDOM|SECONDS|\$")
_ADDRESS = Regex(r"(?i)(master|main|head)(_?node|_process)?_?(addr(ess)?|ip)")
_PORT = Regex(r"(?i)(master|main|head|rdzv)(_?node|_process)?_?port")
_PROGRAM = Regex(r".*\.(py|sh)|(.*/)?(python[\d.]*|torchrun|accelerate|deepspeed|srun|singularity|apptainer)")
_GIVE_TASKS = {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}
_A_NODE = "the name of one node of the job; the program can find it in ${{ hostnames }}"
_SHORTEST_SECRET = 8
_SHORTEST_TOKEN = 20


class Variables:
    def __init__(self, symbols: Symbols, header: Header, submit_folder: str) -> None:
        self._symbols, self._header = symbols, header
        self.submit_folder = self._from_this_shell("submit_dir", submit_folder)
        self._first_read: dict[str, int] = {}
        self.fixed_ports: dict[int, str] = {}
        self.written_secrets: dict[int, str] = {}  # their lines and names

    def inherited(self, name: str, line: int, placement: Placement, array_task: str | None) -> str | None:
        mark = self._symbols.mark
        if name.isdecimal():
            return self.argument(int(name), line)
        if name in _BUILTINS:
            return mark(Symbol("builtin", _BUILTINS[name]))
        if name in _OF_A_TASK:
            if placement.counts is None:
                return mark(Symbol("batch", name, "0", line))
            if name == "SLURM_PROCID" and placement.counts.tasks_per_node > 1:
                return mark(Symbol("builtin", "rank"))
            return mark(Symbol("builtin", _OF_A_TASK[name]))
        if name == "SLURM_ARRAY_TASK_ID" and array_task:
            return array_task
        if name in ("SLURMD_NODENAME", "HOSTNAME") and placement.counts is None:
            return self.first_node(line)
        if (value := self._of_the_job(name, placement)) is not None:
            return value
        if _ONLY_IN_THE_JOB.fullmatch(name):
            return self._symbols.unknown(line, f"${name}, which is known only in the job", name.strip("$"))
        if name in ("HOME", "USER"):
            return self._from_this_shell(name, os.path.expanduser("~") if name == "HOME" else getpass.getuser())
        return self._unset(name, line, f"${name}, which the script does not set")

    def assigned(self, name: str, value: str, line: int) -> str:
        symbols = self._symbols
        known = symbols.known(value)
        if value and _ADDRESS.fullmatch(name):
            if MARK.search(value := symbols.filled(value)) and (suffix := MARK.sub("", value)):
                why = f"{name} loses its {suffix!r}, which may have chosen a network: runpack finds the address itself."
                return symbols.mark(Symbol("builtin", "master_addr", line=line, why=why))
            return symbols.mark(Symbol("builtin", "master_addr"))
        if value and _PORT.fullmatch(name):
            if known and counts.number(known):
                self.fixed_ports[line] = known
            return symbols.mark(Symbol("builtin", "master_port"))
        if (hidden := self.without_secrets(name, value, line)) != value:
            return hidden
        if (symbol := symbols.lone(value)) and symbol.kind in ("unknown", "inherited"):
            if not symbol.name.isidentifier():
                symbols.names.setdefault(value, name)
        elif is_plain(value) and not _PROGRAM.fullmatch(value):
            return symbols.mark(Symbol("setting", name, value, line))
        return value

    def without_secrets(self, name: str, value: str, line: int) -> str:
        """`value`, with a mark in place of whatever must not be written into a recipe."""

        def hide(text: str) -> str:
            if self._symbols.known(text):
                self.written_secrets.setdefault(line, name)
            return self._symbols.mark(Symbol("secret", name, line=line))

        known, symbol = self._symbols.known(value), self._symbols.lone(value)
        is_credential = re.fullmatch(rf"[^\s/~.]\S{{{_SHORTEST_SECRET - 1},}}", known) if known is not None else symbol
        if looks_secret(re.sub(r"[.-]", "_", name)) and is_credential:
            return value if symbol and symbol.kind == "secret" else hide(value)
        words = re.compile(rf"""[^\s"']{{{_SHORTEST_TOKEN},}}""")
        return words.sub(lambda word: hide(word[0]) if _holds_token(word[0]) else word[0], value)

    def _of_the_job(self, name: str, placement: Placement) -> str | None:
        options = self._header.options
        job = placement.counts or counts.of_job(options)
        told = options.keys() | placement.srun.keys()
        tasks = self._header.array_tasks() if name.startswith("SLURM_ARRAY_TASK_") else []
        match name.removeprefix("SLURM_") if name.startswith("SLURM_") else "":
            case "NNODES" | "JOB_NUM_NODES" | "STEP_NUM_NODES":
                return self.count("nodes", job.nodes)
            case "NTASKS" | "NPROCS":
                return self.count("tasks", job.tasks, is_unset=not (placement.counts or told & _GIVE_TASKS))
            case "NTASKS_PER_NODE":
                return self.count("tasks_per_node", job.tasks_per_node, is_unset="ntasks-per-node" not in told)
            case "GPUS_ON_NODE" | "GPUS_PER_NODE" as key if job.gpus_per_node:
                is_unset = key == "GPUS_PER_NODE" and "gpus-per-node" not in told
                return self.count("gpus_per_node", job.gpus_per_node, is_unset)
            case "CPUS_ON_NODE" if job.cpus_per_task and "exclusive" not in told:
                return str(job.cpus_per_task * job.tasks_per_node)
            case "CPUS_PER_TASK" if job.cpus_per_task:
                return str(job.cpus_per_task)
            case "SUBMIT_DIR":
                return self.submit_folder
            case key if key in _OPTIONS:
                return options.get(_OPTIONS[key])
            case "ARRAY_TASK_COUNT" | "ARRAY_TASK_MIN" | "ARRAY_TASK_MAX" as key if tasks:
                return str(len(tasks) if key.endswith("COUNT") else min(tasks) if key.endswith("MIN") else max(tasks))
        return None

    def argument(self, number: int, line: int) -> str:
        return self._unset(str(number), line, f"the script's argument {number}")

    def reads_task_number(self) -> int | None:
        """The line where a script with no --array first reads it."""
        return self._first_read.get("SLURM_ARRAY_TASK_ID")

    def count(self, name: str, value: int, is_unset: bool = False) -> str:
        return self._symbols.mark(Symbol("count", name, str(value), is_unset=is_unset))

    def first_node(self, line: int) -> str:
        why = "The first node's name became master_addr, which may be its address."
        return self._symbols.mark(Symbol("builtin", "master_addr", line=line, why=why))

    def hostnames(self, nodes: int, line: int) -> str:
        """The list of the job's nodes, which a script can take apart."""
        symbols = self._symbols
        whole = symbols.mark(Symbol("builtin", "hostnames"))
        others = (Symbol("node", f"node_{number}", line=line, why=_A_NODE) for number in range(1, min(nodes, 1024)))
        symbols.words[whole] = (self.first_node(line), *map(symbols.mark, others))
        symbols.lengths[symbols.words[whole]] = self.count("nodes", nodes)
        return whole

    def _unset(self, name: str, line: int, why: str) -> str:
        line = self._first_read.setdefault(name, line)
        return self._symbols.mark(Symbol("inherited", name, line=line, why=why))

    def _from_this_shell(self, name: str, value: str) -> str:
        return self._symbols.mark(Symbol("setting", name, value, why="as it was for `runpack import`"))


def _holds_token(word: str) -> bool:
    return bool(Scanner({}).search("", [MARK.sub("$", word).encode()]))
