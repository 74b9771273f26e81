"""The nodes, processes and launchers of the recipe, and which of the script's numbers stand for them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runpack.importer.launch.found import Launch
from runpack.importer.remarks import Notes
from runpack.importer.script import Script
from runpack.importer.shell.symbols import Symbols
from runpack.recipe import counts
from runpack.recipe.command import script_of
from runpack.recipe.sbatch import Options

# What a variable or an option of each name can stand for. Its value has to agree.
_MEANINGS = {
    r"(n|num|number_of)_?(nodes|machines)|nodes|nodes?_(num|count)": ("nodes",),
    r"(n|num)?_?(gpus?|devices)_(num_)?per_node": ("gpus_per_node", "procs_per_node"),
    r"(n|num)?_?proc(s|esses)?_per_node": ("procs_per_node",),
    r"(distributed_)?world_size|num_processes|total_gpus": ("world_size",),
    r"(n|num)?_?(gpus|devices)|n_?gpu": ("gpus_per_node", "procs_per_node", "world_size"),
}
_OF_THE_RENDEZVOUS = {
    "node_rank": ("node_rank", "machine_rank"),
    "master_addr": ("master_addr", "main_process_ip"),
    "master_port": ("master_port", "main_process_port"),
}

RANK_A_TASK = ("srun", "mpi")  # the launchers under which each task is a rank


@dataclass(frozen=True)
class Shape:
    """A count is None where the script does not tell it."""

    nodes: int | None
    procs_per_node: int | None
    gpus_per_node: int | None
    job: counts.Counts
    is_spread: bool  # over several processes

    def value(self, name: str) -> int | None:
        if name == "world_size":
            return self.nodes * self.procs_per_node if self.nodes and self.procs_per_node else None
        count: int | None = getattr(self, name)
        return count

    def meaning(self, name: str, value: str | None) -> str | None:
        """The built-in name for a count that the script calls `name`."""
        name = name.lower().replace("-", "_").rpartition(".")[2].lstrip("_+")
        choices = next((names for pattern, names in _MEANINGS.items() if re.fullmatch(pattern, name)), ())
        choices = choices if self.is_spread else tuple(name for name in choices if name == "gpus_per_node")
        return next((choice for choice in choices if self.value(choice) and str(self.value(choice)) == value), None)


def launcher_of(launch: Launch, symbols: Symbols) -> str:
    tasks = launch.placement.counts
    if launch.is_staging:
        return "node" if tasks and tasks.nodes > 1 else "single"
    if launch.parsed.launcher or not tasks or tasks.tasks == 1:
        is_one_of_many = tasks and tasks.tasks == 1 and "ntasks" not in launch.placement.srun and _reads_ranks(launch)
        return launch.parsed.launcher or ("srun" if is_one_of_many else "single")
    world_size = counts.number(symbols.known(launch.env.get("WORLD_SIZE", "")))
    is_wrapper = (script_of(launch.parsed.command) or "").endswith("sh")
    starts_its_own = world_size > tasks.tasks if world_size else is_wrapper
    return "node" if tasks.tasks_per_node == 1 and starts_its_own else "mpi" if launch.placement.is_mpi else "srun"


def _reads_ranks(launch: Launch) -> bool:
    return bool({"WORLD_SIZE", "RANK", "LOCAL_RANK"} & launch.env.keys())


def decide(script: Script, launches: Sequence[Launch], notes: Notes) -> Shape:
    options = script.header.options
    job = next((launch.placement.counts for launch in launches if launch.placement.counts and not options), None)
    job = job or counts.of_job(options)
    steps = [tasks for launch in launches if (tasks := launch.placement.counts) and tasks.gpus_per_node]
    if job.gpus_per_node is None and steps:
        job = replace(job, gpus_per_node=max(tasks.gpus_per_node or 0 for tasks in steps))
    for launch in launches:
        _note_tasks(launch, options, script.symbols, notes)
        if script.symbols.known("".join(launch.parsed.topology.values())) is None:
            notes.say(launch.line, "todo", f"A count of {launch.parsed.launcher} is not known here; check `resources`.")
    spread = {
        _counts_of(launch, job, script.symbols): launch
        for launch in reversed(launches)
        if launcher_of(launch, script.symbols) != "single"
    }
    nodes, procs = max(spread, key=lambda pair: (pair[0] or 0, pair[1] or 0), default=(1, 1))
    for other, launch in spread.items():
        if other != (nodes, procs):
            notes.say(launch.line, "required", "This launch has other counts than the rest, but steps share theirs.")
    first = launches[0].line
    if not spread and job.nodes > 1:
        notes.say(first, "todo", f"The job has {job.nodes} nodes, but starts one process. The recipe asks for one.")
    if job.tasks > 1 and not {"nodes", "ntasks-per-node"} & options.keys():
        notes.say(first, "todo", f"The script lets Slurm place its {job.tasks} tasks. The recipe uses one node.")
    if nodes == 1 and not {"nodes", "ntasks"} & options.keys() and any(_follows_nodes(e, script) for e in launches):
        notes.say(first, "todo", "The script leaves the number of nodes to sbatch's command line. Set resources.nodes.")
    if spread and job.gpus_per_node is None:
        notes.say(first, "todo", "The script asks for no GPUs. If it needs them, set resources.gpus_per_node.")
    return Shape(nodes, procs, job.gpus_per_node, job, bool(spread))


def _note_tasks(launch: Launch, header: Options, symbols: Symbols, notes: Notes) -> None:
    tasks, options = launch.placement.counts, header | launch.placement.srun
    if not tasks or tasks.tasks_per_node == 1:
        return
    if launcher := launch.parsed.launcher:
        done = "one starts all their processes" if _joins_as_nodes(launch, symbols) else "it starts once"
        notes.say(launch.line, "todo", f"srun started {launcher} {tasks.tasks_per_node} times on a node. Now {done}.")
    elif options.get("gpus-per-task") and options.get("gpu-bind") != "none":
        advice = "Each task saw only its own GPUs, and now sees all of its node's. Check that it chooses by its rank."
        notes.say(launch.line, "todo", advice)


def _joins_as_nodes(launch: Launch, symbols: Symbols) -> bool:
    """Whether the launcher is told that each task is a node."""
    tasks = launch.placement.counts
    return bool(tasks and str(tasks.tasks) == symbols.known(launch.parsed.topology.get("nodes", "")))


def _follows_nodes(launch: Launch, script: Script) -> bool:
    symbols = (script.symbols[mark] for mark in script.symbols.leaves("".join(launch.words)))
    return any((symbol.kind, symbol.name) == ("count", "nodes") for symbol in symbols)


def _counts_of(launch: Launch, job: counts.Counts, symbols: Symbols) -> tuple[int | None, int | None]:
    tasks, launcher = launch.placement.counts, launcher_of(launch, symbols)
    whole_node = job.gpus_per_node or 1
    if tasks and launcher in RANK_A_TASK:
        return tasks.nodes, tasks.tasks_per_node
    if tasks and launcher == "node":
        world_size = counts.number(symbols.known(launch.env.get("WORLD_SIZE", "")))
        return tasks.nodes, world_size // tasks.nodes if world_size else whole_node

    def typed(key: str, default: int | None) -> int | None:
        text = symbols.known(launch.parsed.topology[key]) if key in launch.parsed.topology else ""
        if text is None:
            return {"nodes": tasks.nodes if tasks else None, "procs_per_node": job.gpus_per_node}.get(key)
        return whole_node if text in ("auto", "gpu") else counts.number(text.split(":")[-1]) or default

    reaches_all = tasks or launch.flag("hostfile") or launch.flag("config_file")
    nodes = typed("nodes", (tasks or job).nodes if reaches_all else 1)
    copies = 1
    if tasks and _joins_as_nodes(launch, symbols):
        nodes, copies = tasks.nodes, tasks.tasks_per_node
    if "world_size" in launch.parsed.topology:
        total = typed("world_size", None)
        return nodes, max(total // nodes, 1) if total and nodes else job.gpus_per_node
    visible = symbols.known(launch.env.get("CUDA_VISIBLE_DEVICES", ""))
    default = 1 if launcher == "torchrun" else len(visible.split(",")) if visible else job.gpus_per_node
    procs = typed("procs_per_node", default)
    return nodes, procs and procs * copies


def aliases(launches: Sequence[Launch], shape: Shape, symbols: Symbols) -> dict[str, str]:
    """The marks that the script gives to its launcher as counts or as the rendezvous, by their built-in names."""
    found = {}
    for launch in launches:
        for name, text in launch.parsed.topology.items():
            symbol = symbols.lone(text)
            if symbol and symbol.kind != "count" and symbol.known in (None, str(shape.value(name))):
                found[text] = shape.meaning(symbol.name, symbol.known) or name
            else:
                symbols.pin(text, 0)
        for name, flags in _OF_THE_RENDEZVOUS.items():
            if (text := launch.flag(*flags) or "") and (symbol := symbols.lone(text)) and symbol.kind != "builtin":
                found[text] = name
    return found
