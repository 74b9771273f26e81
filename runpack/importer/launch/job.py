"""The world around a script in a job: looks through srun, containers and wrappers to the programs that start."""

from __future__ import annotations

import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from runpack import launchers
from runpack.base.regex import Regex
from runpack.importer import header
from runpack.importer.launch import chores, containers, environments, outputs, project, staging, starters
from runpack.importer.launch.found import Launch, Placement
from runpack.importer.launch.variables import Variables
from runpack.importer.remarks import Refusal
from runpack.importer.shell import builtins, tree
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call, Doubt, Status
from runpack.recipe import counts
from runpack.recipe.command import PYTHON

_ENVIRONMENT_PROGRAM = Regex(r"(.+)/bin/(?:python[\d.]*|torchrun|accelerate|deepspeed)")


class Job:
    def __init__(
        self,
        directives: header.Header,
        variables: Variables,
        array_task: str | None,
        failing: tuple[int, ...] | None = None,
    ) -> None:
        """The launch at the site `failing` fails. Every other command succeeds."""
        self._header, self._variables, self._array_task, self._failing = directives, variables, array_task, failing
        self._placement = Placement()
        self._instances: dict[str, Sequence[str]] = {}  # the options and the image of each

    def start(self, shell: Shell) -> None:
        """What the #SBATCH lines do before the first command."""
        options, lines = self._header.options, self._header.lines
        for setting in (options.get("export") or "").split(","):
            containers.export(shell, setting, lines.get("export", 0))
        if folder := options.get("chdir") or options.get("workdir"):
            builtins.change_folder(shell, folder)
        if key := next((key for key in ("container-image", "container-name", "environment") if key in options), None):
            self._placement = Placement(container=containers.of_slurm(shell, options, lines[key]))

    def inherited(self, name: str, line: int) -> str | None:
        return self._variables.inherited(name, line, self._placement, self._array_task)

    def assigned(self, name: str, value: str, line: int) -> str:
        return self._variables.assigned(name, value, line)

    def output_of(self, shell: Shell, substitution: tree.Substitution) -> str:
        job, in_task = counts.of_job(self._header.options), bool(self._placement.counts)
        return outputs.stand_in(shell, substitution, self._variables, job, in_task)

    def listing(self, shell: Shell, path: str, line: int) -> str | None:
        return project.listing(shell, path, line)

    def has_script(self, shell: Shell, path: str) -> bool:
        return project.has_script(shell, path)

    def matches(self, shell: Shell, word: str, line: int) -> list[str]:
        return project.matches(shell, word, line)

    def run(self, shell: Shell, call: Call) -> Status:
        program = posixpath.basename(shell.symbols.filled(call.words[0]))
        if length := starters.wrapper_length(shell, call):
            state = starters.state_inside(shell, call.words[:length])
            rest, first = call.words[length:], starters.activation(shell, call.words[:length])
            return shell.in_child(state, lambda: self._child(shell, call, rest, self._placement, first))
        if at := starters.container_after_wrapper(shell, call):
            runtime, inner = (
                posixpath.basename(shell.symbols.filled(call.words[at])),
                replace(call, words=call.words[at:]),
            )
            return shell.in_child(shell.state.copy(), lambda: self._contained(shell, inner, runtime, call.words[:at]))
        if program == "srun":
            return self._srun(shell, call)
        if program in ("mpirun", "mpiexec", "ibrun"):
            return self._mpirun(shell, call, program)
        if program in ("singularity", "apptainer", "shifter"):
            return shell.in_child(shell.state.copy(), lambda: self._contained(shell, call, program))
        if (status := self._script(shell, call, program)) is not None:
            return status
        if (container := self._placement.container) and (container := containers.activated(shell, container, call)):
            self._placement = replace(self._placement, container=container)
            environments.put_ahead_on_path(shell, call.line)
            return 0
        if re.fullmatch(outputs.HOSTNAMES, shell.symbols.shown(" ".join(call.words))):
            shell.print(self._variables.hostnames(counts.of_job(self._header.options).nodes, call.line) + "\n")
            return 0
        if staging.is_wanted(shell, call):
            return self._stage(shell, call, program)
        status = chores.handle(shell, call, self._header.options, in_container=bool(self._placement.container))
        if status is None:
            status = self._launch(shell, call)
        shell.print(shell.symbols.unknown(call.line, f"the output of {shell.symbols.shown(program)}"))
        return status

    def _child(
        self, shell: Shell, call: Call, words: Sequence[str], placement: Placement, first: Sequence[str] = ()
    ) -> Status:
        def start() -> Status:
            if first:
                shell.call(Call(tuple(first), call.line))
            rest = list(words)
            while rest and re.match(r"\w+=", rest[0]):
                containers.export(shell, rest.pop(0), call.line)
            return shell.call(replace(call, words=tuple(rest))) if rest else 0

        outer, self._placement = self._placement, placement
        try:
            return shell.in_child(replace(shell.state.copy(), functions={}), start)
        finally:
            self._placement = outer

    def _srun(self, shell: Shell, call: Call) -> Status:
        words, line = list(call.words[1:]), call.line
        options = starters.take_srun_options(shell, words, line)
        if "multi-prog" in options or ":" in words:
            raise chores.refuse_driving("an srun for each part of the job", line)
        numbers = {name: value and shell.symbols.pin(value, 0) for name, value in options.items()}
        for name in counts.OPTIONS & {name for name in options if numbers[name] is None}:
            shell.note(line, "required", f"srun's --{name} is not known here; check `resources`.")

        def start() -> Status:
            exports = (options.get("export") or self._header.options.get("export") or "ALL").split(",")
            if not {"ALL", "all"} & set(exports) and "SLURM_EXPORT_ENV" not in shell.state.exported:
                names = [item.partition("=")[0] for item in exports]
                shell.state.exported = {name: at for name, at in shell.state.exported.items() if name in names}
            for setting in exports if "export" in options else ():
                containers.export(shell, setting, line)
            if folder := options.get("chdir"):
                builtins.change_folder(shell, folder)
            container = containers.of_slurm(shell, options, line) or self._placement.container
            tasks = counts.of_step(self._header.options, numbers)
            if words and re.fullmatch(r"[\w.-]+\.sh", words[0]) and not shutil.which(words[0]):
                words[0] = f"./{words[0]}"  # srun also looks in the working folder
            return self._child(shell, call, words, Placement(tasks, options, container))

        return shell.in_child(shell.state.copy(), start)

    def _mpirun(self, shell: Shell, call: Call, program: str) -> Status:
        words = list(call.words[1:])
        options = starters.take_mpirun_options(shell, words, call.line)
        advice = "Check the counts, and that the image's MPI suits it."
        shell.note(call.line, "required", f"{program} became the launcher mpi. {advice}")
        placement = replace(self._placement, counts=counts.of_step(self._header.options, options), is_mpi=True)
        return self._child(shell, call, words, placement)

    def _contained(self, shell: Shell, call: Call, runtime: str, wrapper: Sequence[str] = ()) -> Status:
        words = [shell.symbols.filled(word) for word in call.words]
        if words[1:3] == ["instance", "start"]:
            self._instances[f"instance://{words[-1]}"] = call.words[3:-1]
            return 0
        if words[1:2] in (["instance"], ["--version"], ["version"], ["inspect"], ["cache"]):
            shell.note(call.line, "dropped", f"{runtime} {words[1]}")
            return 0
        parts = (self._instances.get(known, [word]) for known, word in zip(words, call.words, strict=True))
        call = replace(call, words=tuple(word for part in parts for word in part))
        if runtime == "shifter":
            entered = containers.enter_shifter(shell, call, self._header.options)
        else:
            entered = containers.enter(shell, call)
        if not entered:
            shell.note(call.line, "required", f"This use of {runtime} is left out; name the image under `image`.")
            return 0
        return self._child(shell, call, [*wrapper, *entered[1]], replace(self._placement, container=entered[0]))

    def _script(self, shell: Shell, call: Call, program: str) -> Status | None:
        """Follows `bash -c TEXT`, and scripts that this one has written or that need the host. Else None."""
        files, words = shell.trace.files, list(call.words)
        if program in ("source", ".") and words[1:]:
            return self._source(shell, call)
        flags: list[str] = []
        if program in ("bash", "sh", "zsh"):
            words.pop(0)
            flags = builtins.take_flags(words)
        if any(re.fullmatch(r"-\w*c\w*", flag) for flag in flags) and words:
            text, words = words[0], words[1:] or [program]
        elif path := next((path for path in files if words and words[0] in (path, f"./{path}")), None):
            if not flags and words[0] is call.words[0] and "python" in files[path].text.partition("\n")[0]:
                return None
            text = self._use_file(shell, path)
        elif not words and call.stdin:
            text, words = call.stdin, [program]
        elif words and not self._placement.container and (found := project.started(shell, words[0], call.line)):
            text = found
        else:
            return None
        child = shell.state.of_new_shell(words)
        # What was not exported is empty here, rather than unknown.
        child.variables |= dict.fromkeys(shell.state.variables.keys() - child.variables.keys())

        def start() -> Status:
            builtins.set_options(shell, flags)
            with shell.having(is_testing=False, callers=(*shell.callers, call.line)):
                return builtins.interpret(shell, text, call.line)

        return shell.in_child(child, start)

    def _source(self, shell: Shell, call: Call) -> Status | None:
        path = call.words[1]
        if path in shell.trace.files:
            return builtins.source(shell, self._use_file(shell, path), call)
        if not (text := project.sourced(shell, path, call.line)):
            return None
        written = dict(self._variables.written_secrets)
        try:
            return builtins.source(shell, text, call)
        finally:
            self._variables.written_secrets = written  # a file of its own is the right place for them

    def _stage(self, shell: Shell, call: Call, program: str) -> Status:
        placement = self._placement
        if program == "sbcast":
            placement = replace(placement, counts=counts.of_job(self._header.options))
        for words in staging.commands(shell, call):
            self._launch(shell, Call(tuple(words), call.line))
            shell.trace.launches[-1] = replace(shell.trace.launches[-1], placement=placement, env={}, is_staging=True)
        return 0

    def _use_file(self, shell: Shell, path: str) -> str:
        file = shell.trace.files[path] = replace(shell.trace.files[path], is_heredoc=False)
        return file.text

    def _launch(self, shell: Shell, call: Call) -> Status:
        symbols, line = shell.symbols, call.line
        words = [symbols.pin(call.words[0], line) or call.words[0]] if symbols.lone(call.words[0]) else [call.words[0]]
        if not re.fullmatch(r"[^-=\s][^=]*", symbols.shown(words[0])) or (
            (first := symbols.lone(words[0])) and first.operands
        ):
            shell.note(line, "required", "bash looks for a program that cannot exist here. Is a \\ above it broken?")
            return 127
        for before, word in zip(call.words, call.words[1:], strict=False):
            name, equals, value = word.partition("=")
            hide = self._variables.without_secrets
            label = before.lstrip("-") if re.fullmatch(r"--[\w.-]+", before) and word[:1] != "-" else "argument"
            is_named = equals and re.fullmatch(r"[\w.+-]{1,50}", name) and hide("", name, line) == name
            words.append(f"{name}={hide(name.lstrip('-+'), value, line)}" if is_named else hide(label, word, line))
        if call.stdin and PYTHON.fullmatch(words[0]) and words[1:2] in ([], ["-"]):
            words[1:2] = ["-c", self._variables.without_secrets("program", call.stdin, line)]
        elif call.stdin or shell.is_piped_into:
            shell.note(line, "required", "The program reads its standard input, which a run does not provide.")
        try:
            parsed = launchers.parse(words)
        except ValueError as error:
            raise Refusal(line, symbols.shown(str(error)), "Change that, and import again.") from None
        if (program := _ENVIRONMENT_PROGRAM.fullmatch(symbols.shown(words[0]))) and not self._placement.container:
            environments.note_activation(shell, program[1], line)
        elif not self._placement.container:
            environments.take_from_path(shell)
        state = shell.state
        copied = len(state.variables) + sum(map(len, words)) + sum(len(f.text) for f in shell.trace.files.values())
        shell.spend(line, 1000 + 5 * copied)
        launch = Launch(
            line=line,
            site=(*shell.callers, line),
            words=tuple(words),
            parsed=parsed,
            placement=self._placement,
            env=state.environment(),
            env_lines=dict(state.exported),
            read=frozenset(shell.read),
            folder=state.folder,
            files={
                path: replace(file, text=self._variables.without_secrets("config", file.text, file.line))
                for path, file in shell.trace.files.items()
            },
            turns=shell.turns,
            in_background=shell.in_background,
            in_pipeline=shell.in_pipeline,
            is_tested=shell.is_testing,
        )
        shell.trace.launches.append(launch)
        if launch.site == self._failing:
            return 1
        is_question = shell.is_testing and words[1:2] == ["-c"] and not self._placement.counts
        return Doubt(line) if is_question else 0
