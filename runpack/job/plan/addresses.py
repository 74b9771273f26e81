"""Where a background step can be reached: who may be told, and what its agent must see to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runpack.agent.task_group import Service
from runpack.base.errors import RunpackError
from runpack.job.plan.nodes import NodeRange
from runpack.recipe.background import Ready, is_port
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.placeholders import Placeholder
from runpack.recipe.template import STEPS, for_agent


def names(recipe: Recipe, step: Step | None) -> dict[str, Any]:
    """The built-in names for addresses, in one step or, for None, in what all steps share."""
    example = next((other.name for other in recipe.steps if other.background), "NAME")
    no_port = RunpackError(
        "port is known only in the command, env and ready of a background step",
        f"Anywhere else, write ${{{{ steps.{example}.port }}}}.",
    )
    return {
        STEPS: {other.name: other.background for other in recipe.steps},
        "steps": RunpackError("this is not an address", f"Write steps.{example}.host or steps.{example}.port."),
        "port": Placeholder.address(step.name, "port") if step and step.background else no_port,
    }


def named_in(texts: Iterable[str]) -> set[str]:
    """The steps whose host or port stands in these rendered texts."""
    return {found.step for text in texts for found in Placeholder.find(text) if found.step}


def texts_of(step: Step) -> list[str]:
    return [*step.command, *step.launcher_options, *step.env.values()]


def configs_named_by(step: Step, configs: Mapping[str, str], folder: str) -> Iterator[str]:
    for name in configs:
        path = re.compile(re.escape(f"{folder}/{name}") + r"(?![\w.-])")
        if any(map(path.search, texts_of(step))):
            yield name


def check(step: Step, running: Sequence[str], due: Sequence[str], configs: Mapping[str, str], folder: str) -> None:
    """Refuse a step that needs the address of one that is not among those `running` beside it."""
    texts = [*texts_of(step), *(configs[name] for name in configs_named_by(step, configs, folder))]
    for name in sorted(named_in(texts).difference(running)):
        if name in due:
            raise RunpackError(
                f'step "{step.name}" uses the address of "{name}", which starts after it',
                f'Move "{name}" above "{step.name}".',
            )
        raise RunpackError(
            f'step "{step.name}" uses the address of "{name}", which does not run before it',
            f'Give both the same `when`, or use the address only if it runs: "${{{{ steps.{name}.port if ... }}}}".',
        )


def check_port(step: Step, steps: Sequence[Step], configs: Mapping[str, str]) -> None:
    """Refuse to wait for, or to hand out, a port on which the background step would not listen."""
    mark, ready = str(Placeholder.address(step.name, "port")), step.ready
    if ready and ready.port not in (None, mark) and not is_port(ready.port or ""):
        raise RunpackError(
            f'the ready.port of step "{step.name}" is not a port', 'Write "${{ port }}", or a number up to 65535.'
        )
    if any(mark in text for text in (*texts_of(step), *configs.values())) or _fixed_port(step):
        return
    is_awaited = ready and (ready.port or ready.http)
    if is_awaited or any(mark in text for other in steps for text in texts_of(other)):
        raise RunpackError(
            f'the port of step "{step.name}" is used, but its program is never told which that is',
            "Put ${{ port }} in its command or env. If its port is fixed, say so with ready: {port: NUMBER}.",
        )


def service(
    step: Step, steps: Sequence[Step], configs: Mapping[str, str], places: Mapping[str, NodeRange], seed: str
) -> Service:
    """What the agent must know of a background step, which is one of the rendered `steps`."""
    host, port = (str(Placeholder.address(step.name, part)) for part in ("host", "port"))
    in_configs = any(host in text for text in configs.values())
    later = steps[[other.name for other in steps].index(step.name) :]
    callers = (other for other in later if in_configs or any(host in text for text in texts_of(other)))
    ready = step.ready or Ready.model_construct()
    fixed = _fixed_port(step)
    return Service(
        port=None if any(port in text for text in texts_of(step)) else fixed,
        port_seed=f"{seed[:12]} {step.name}",
        is_remote=any(places[other.name] != (places[step.name].first, 1) for other in callers),
        awaits_port=bool(ready.port or ready.http),
        ready_port=fixed,
        ready_http=ready.http and for_agent(ready.http),
        ready_log=ready.log and for_agent(ready.log),
        timeout=ready.timeout,
    )


def _fixed_port(step: Step) -> int | None:
    return int(step.ready.port) if step.ready and step.ready.port and is_port(step.ready.port) else None
