"""Resolves a written recipe's defaults into the recipe that a bundle holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from runpack import launchers
from runpack.agent.batch.spec import SCRIPT
from runpack.base.errors import RunpackError
from runpack.job.plan import nodes as step_nodes
from runpack.launchers.dialect import LaunchLine
from runpack.recipe import template, yamlfile
from runpack.recipe.document import Location
from runpack.recipe.draft import Draft
from runpack.recipe.frozen import Config, Recipe, Step, Total
from runpack.recipe.resources import Resources
from runpack.recipe.schema import WrittenRecipe, WrittenStep
from runpack.recipe.settings import Settings
from runpack.recipe.values import BareWord

_SHAPE_NAMES = {"nodes", "gpus_per_node", "procs_per_node", "world_size"}


def resolve(draft: Draft) -> Recipe:
    written = draft.written
    if not draft.workdir.is_dir():
        raise RunpackError(f"{draft.document.where('workdir')}: {draft.workdir} is not a folder")
    steps, shape = list[Step](), dict[str, int]()
    has_own_nodes = any(step.nodes for step in written.steps)
    has_count_for_a_node = bool(written.resources.procs_per_node)
    for location, step in _written_steps(written):
        try:
            line = launchers.parse(step.command)
            name = (
                step.launcher or line.launcher or (None if step.background else written.launcher) or launchers.DEFAULT
            )
            launcher = launchers.named(name)
            line = launcher.with_host_defaults(line)
            resources = _resources_of(step, steps, written.resources)
            counts = _numbers(launcher.topology(line, draft.workdir, resources))
            has_count_for_a_node |= "procs_per_node" in counts
            total = None
            if processes := counts.pop("world_size", None):
                total = Total(processes=processes, is_from_config="world_size" not in line.topology)
                counts["procs_per_node"] = _spread(processes, counts.get("nodes") or resources.nodes or 1)
            nodes = _own_nodes(step, name, counts.pop("nodes", None)) if has_own_nodes else None
            steps.append(_step(step, line, name).model_copy(update={"nodes": nodes, "total": total}))
            for key, number in counts.items():
                if shape.setdefault(key, number) != number:
                    raise ValueError(f"an earlier step has another {key}, but steps share one allocation")
        except ValueError as error:
            raise RunpackError(f"{draft.document.where(*location)}: {error}") from None
    if written.resources.nodes:
        step_nodes.check_fit(steps, written.resources.nodes)
    defaults = {key: number for key, number in shape.items() if getattr(written.resources, key) is None}
    settings = {key: getattr(written, key) for key in Settings.model_fields}
    settings["resources"] = written.resources.model_copy(update=defaults)
    settings["env"] = {name: _expand_home(value) for name, value in written.env.items()}
    return Recipe(
        **settings,
        name=written.name or "".join(filter(str.isprintable, draft.folder.name)) or "run",
        workdir=str(draft.workdir),
        isolated=written.isolated,
        steps=tuple(map(_undivided, steps) if has_count_for_a_node else steps),
        configs={name: _config(name, source, draft) for name, source in written.configs.items()},
    )


def _written_steps(written: WrittenRecipe) -> list[tuple[Location, WrittenStep]]:
    if written.script:
        return [(("script",), WrittenStep(name="main", command=(SCRIPT, *written.arguments)))]
    if written.command:
        return [(("command",), WrittenStep(name="main", command=written.command, launcher=written.launcher))]
    return [(("steps", index, "command"), step) for index, step in enumerate(written.steps)]


def _resources_of(step: WrittenStep, earlier: list[Step], whole: Resources) -> Resources:
    """The recipe's, with the nodes that this step would have."""
    taken = sum(other.nodes or 0 for other in earlier if other.background)
    free = whole.nodes and (max(whole.nodes - taken, 0) or whole.nodes)
    return whole.model_copy(update={"nodes": step.nodes or free})


def _own_nodes(step: WrittenStep, launcher: str, typed: int | None) -> int | None:
    """Where steps have nodes of their own, a launcher's flag counts those of its step, and not those of the job."""
    if step.nodes and typed and step.nodes != typed:
        raise ValueError(f"the command asks for {typed} nodes, but the step's `nodes` is {step.nodes}; keep one")
    if (step.nodes or 1) > 1 and not launchers.named(launcher).distributed:
        raise ValueError(
            f'the step has {step.nodes} nodes, but the launcher "{launcher}" starts one process; '
            "to run the command once on each, add `launcher: node`"
        )
    return step.nodes or typed


def _step(step: WrittenStep, line: LaunchLine, launcher: str) -> Step:
    if line.launcher and line.launcher != launcher:
        raise ValueError(f"the command starts with {line.launcher}, but launcher says {launcher}; keep one")
    return Step(
        name=step.name,
        launcher=launcher,
        launcher_options=line.options,
        command=line.command,
        passes_local_rank=line.passes_local_rank if line.launcher else launchers.named(launcher).passes_local_rank,
        when=step.when,
        background=step.background,
        ready=step.ready,
        env={name: _expand_home(value) for name, value in (step.env | line.variables).items()},
    )


def _numbers(typed: dict[str, str]) -> dict[str, int]:
    """The numbers of nodes and processes among a launcher's counts."""
    shape = {}
    for key, text in typed.items():
        if template.names_in(text) & _SHAPE_NAMES or text in ("auto", "gpu", "cpu", "xpu", "-1"):
            continue
        number = text.split(":")[-1]  # torchrun's MIN:MAX
        if not number.isdecimal() or not 0 < int(number) <= 1_000_000:
            raise ValueError(f'"{text}" is not a number of nodes or processes; set them under resources')
        shape[key] = int(number)
    return shape


def _spread(processes: int, nodes: int) -> int:
    if processes % nodes:
        raise ValueError(f"{processes} processes cannot be spread evenly over {nodes} nodes")
    return processes // nodes


def _undivided(step: Step) -> Step:
    return step.model_copy(update={"total": step.total and step.total.model_copy(update={"is_divided": False})})


def _config(name: str, source: Any, draft: Draft) -> Config:
    if not isinstance(source, str):
        for location, word in _bare_words(source, ("configs", name)):
            if name.endswith(".json"):
                raise RunpackError(
                    f"{draft.document.where(*location)}: a bare `{word}` is ambiguous in JSON",
                    f'Write true, false or null, or "{word}" for the text.',
                )
        return Config(data=source)
    if "\n" in source:
        return Config(text=source)
    file = draft.path(source, "configs", name)
    if not file.is_file() or file.stat().st_size > yamlfile.MAX_BYTES:
        raise RunpackError(
            f"{draft.document.where('configs', name)}: {file} is not a file of at most 1 MB",
            "Give the config's content, or the path of a file to freeze.",
        )
    return Config(text=file.read_bytes().decode("utf-8-sig", "surrogateescape"))


def _bare_words(value: Any, at: Location) -> Iterator[tuple[Location, BareWord]]:
    if isinstance(value, BareWord):
        yield at, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bare_words(item, (*at, key))


def _expand_home(value: str) -> str:
    return os.path.expanduser(value) if value.startswith("~/") else value
