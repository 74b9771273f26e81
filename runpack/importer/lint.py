"""The bugs that launch scripts commonly have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from runpack.credentials.scanner import Scanner
from runpack.importer.launch.found import Launch
from runpack.importer.remarks import BadSyntax, Finding, Refusal
from runpack.importer.script import Ending, Script
from runpack.recipe import counts

_MOST_FAILURES_TRIED = 8


def syntax_findings(error: BadSyntax) -> list[Finding]:
    effect = "bash stops with an error, or reads the lines below as part of this one."
    return [Finding(line, "error", "syntax", what, effect, "Mend this line.") for line, what in error.mistakes]


def not_followed(line: int, problem: str) -> Finding:
    fix = "If it takes arguments, give them after --. If it submits another script, lint that one."
    return Finding(line, "warning", "not-followed", problem, "Its launches are not checked.", fix)


def findings(script: Script, endings: Sequence[Ending]) -> list[Finding]:
    launches = list({launch.site: launch for launch in endings[0].trace.launches}.values()) if endings else []
    launches = [launch for launch in launches if not launch.is_staging]
    found = [
        *script.header.findings,
        *_secrets(script),
        *_broken_continuations(script),
        *_hidden_failures(script, launches),
    ]
    for launch in launches:
        for rule in (_batch_variables, _wrong_counts, _fixed_port, _shared_configs, _fixed_job_id):
            found += rule(script, launch)
    return sorted(set(found))


def _hidden_failures(script: Script, launches: Sequence[Launch]) -> Iterator[Finding]:
    """Follows the script again with the training failing, and looks at the status that it ends with."""
    trainings = [launch for launch in launches if launch.parsed.launcher or launch.placement.counts]
    trainings = trainings or [launch for launch in launches if any("train" in word for word in launch.words[:3])]
    for launch in (trainings or launches[-1:])[-_MOST_FAILURES_TRIED:]:
        with suppress(Refusal, BadSyntax):  # such as a loop that tries again for ever
            ending = script.follow(failing=launch.site)
            if ending.status:
                continue
            if launch.in_pipeline and not re.search(r"pipefail", script.text):
                cause, fix = "a pipeline has the status of its last command", "Add `set -eo pipefail` at the top."
            elif launch.in_background:
                cause, fix = "only `wait PID` gives a background command's status", "Use `wait $!`, with `set -e`."
            elif ending.line != launch.line:
                cause, fix = f"the script ends with the status of line {ending.line}", "Add `|| exit` to the launch."
            else:
                cause, fix = "its status is thrown away", "Let the launch's status be that of the script."
            effect = "Slurm reports COMPLETED, and jobs that wait for this one start."
            yield Finding(launch.line, "error", "hidden-failure", f"a failure exits 0: {cause}", effect, fix)


def _batch_variables(script: Script, launch: Launch) -> Iterator[Finding]:
    if not launch.placement.counts or launch.placement.counts.tasks == 1:
        return
    ignored = launch.flag("node_rank") if launch.flag("rdzv_backend") == "c10d" else None
    for name, text in [*(("", word) for word in launch.words), *launch.env.items()]:
        is_used = not launch.parsed.launcher and name.endswith("RANK") if name else not (ignored and ignored in text)
        for symbol in (script.symbols[mark] for mark in script.symbols.leaves(text)):
            if symbol.kind == "batch":
                yield Finding(
                    symbol.line,
                    "error" if is_used else "warning",
                    "task-variable",
                    f"${symbol.name} is expanded by the batch shell",
                    "Every task gets 0.",
                    f"Leave it to each task's own shell: srun bash -c '... ${symbol.name} ...'",
                )


def _wrong_counts(script: Script, launch: Launch) -> Iterator[Finding]:
    if not script.header.options:
        return
    job, tasks, launcher = counts.of_job(script.header.options), launch.placement.counts, launch.parsed.launcher
    typed = {key: counts.number(script.symbols.known(text)) for key, text in launch.parsed.topology.items()}
    nodes, gpus = (tasks or job).nodes, job.gpus_per_node
    is_told_nodes = "nodes" in script.header.options or bool(tasks and "nodes" in launch.placement.srun)

    def finding(problem: str, effect: str, fix: str, is_fatal: bool = True) -> Finding:
        return Finding(launch.line, "error" if is_fatal else "warning", "counts", problem, effect, fix)

    if not launcher:
        given = _program_nodes(script, launch)
        if tasks and is_told_nodes and given and given != nodes:
            problem = f"the program is told of {given} node(s), but srun uses {nodes}"
            yield finding(problem, "It fails, or waits for ranks that never come.", "Pass $SLURM_NNODES.")
        return
    wanted = typed.get("nodes", 1 if launcher == "torchrun" else None)
    if wanted and is_told_nodes and wanted != nodes:
        effect = "It waits for nodes that never come." if wanted > nodes else "The nodes do not train together."
        problem = f"{launcher} expects {wanted} node(s), but the job has {nodes}"
        yield finding(problem, effect, "Pass $SLURM_NNODES.", wanted > nodes or bool(tasks))
    elif wanted and wanted > 1 and not tasks and launcher == "torchrun":
        problem = f"{launcher} starts on the first node only"
        yield finding(problem, "It waits for the other nodes for ever.", "Start it with srun.")
    if tasks and tasks.tasks_per_node > 1 and is_told_nodes:
        problem = f"srun starts {launcher} {tasks.tasks_per_node} times on each node"
        yield finding(problem, "The copies compete for the port and the GPUs.", "Use --ntasks-per-node=1.")
    procs = typed.get("procs_per_node") or (typed.get("world_size") or 0) // (wanted or nodes)
    if procs and gpus and procs != gpus:
        problem = f"{launcher} starts {procs} process(es) on a node with {gpus} GPU(s)"
        effect = "Some have no GPU." if procs > gpus else "Some GPUs may stay idle."
        yield finding(problem, effect, "Derive the number from $SLURM_GPUS_ON_NODE.", procs > gpus)


def _program_nodes(script: Script, launch: Launch) -> int | None:
    found = re.search(r"[ .-]num[_-]nodes[ =](\d+)\b", script.symbols.filled(" ".join(launch.words)))
    return counts.number(found and found[1])


def _fixed_port(script: Script, launch: Launch) -> Iterator[Finding]:
    ports = dict(script.variables.fixed_ports)
    given = launch.flag("master_port", "main_process_port") or (launch.flag("rdzv_endpoint") or "").partition(":")[2]
    if counts.number(port := script.symbols.filled(given)):
        symbol = script.symbols.lone(given)
        ports[symbol.line if symbol and symbol.line else launch.line] = port
    for line, port in ports.items():
        effect = "Two such jobs on one node collide, or join each other."
        fix = "Derive it from the job: $((20000 + SLURM_JOB_ID % 10000))"
        yield Finding(line, "warning", "fixed-port", f"the port is always {port}", effect, fix)


def _shared_configs(script: Script, launch: Launch) -> Iterator[Finding]:
    for path, file in launch.files.items():
        kinds = {script.symbols[mark].kind for mark in script.symbols.leaves(path)}
        differs_by_pass = any(turn.value in path for turn in launch.turns)
        if file.is_heredoc and launch.names(path) and not kinds & {"builtin", "unknown"} and not differs_by_pass:
            yield Finding(
                file.line,
                "warning",
                "shared-config",
                f"every job writes {script.symbols.shown(path)}",
                "A job that starts at the same time can read the other's settings.",
                "Put $SLURM_JOB_ID in the file's name.",
            )


def _fixed_job_id(script: Script, launch: Launch) -> Iterator[Finding]:
    if job_id := script.symbols.known(launch.placement.srun.get("jobid") or ""):
        effect = "srun fails once that job is over, or runs inside it while it lasts."
        yield Finding(launch.line, "error", "fixed-jobid", f"--jobid is always {job_id}", effect, "Remove --jobid.")


def _broken_continuations(script: Script) -> Iterator[Finding]:
    for line, row in enumerate(script.text.split("\n"), 1):
        if re.search(r"\s\\[ \t]+(#.*)?$", row) and not row.lstrip().startswith("#"):
            effect = "The line is not continued, so the program gets a stray argument or loses those below."
            yield Finding(line, "error", "syntax", "something follows the \\", effect, "End the line at the \\.")


def _secrets(script: Script) -> Iterator[Finding]:
    kinds = {line: f"the value of {name}" for line, name in script.variables.written_secrets.items()}
    kinds |= {found.line: found.kind for found in Scanner({}).search("", [script.text.encode()])}
    for line, kind in kinds.items():
        effect = "Whoever can read the script, or Slurm's copy of it, can use it."
        fix = "Revoke it, and export the new one in the shell that submits."
        yield Finding(line, "error", "secret", f"{kind} is written in the script", effect, fix)
