"""Fills in a recipe's templates for one run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runpack import launchers
from runpack.agent import layout
from runpack.base.errors import RunpackError
from runpack.job.plan import addresses, nodes
from runpack.job.plan.nodes import NodeRange
from runpack.recipe import template
from runpack.recipe.background import Ready
from runpack.recipe.frozen import Config, Recipe, Step
from runpack.recipe.placeholders import LATE_NAMES, Placeholder
from runpack.recipe.template import Names, restore_marks
from runpack.recipe.values import SWITCHES, plain
from runpack.runs.record import Shape


@dataclass(frozen=True)
class Facts:
    """The built-in names that differ from run to run."""

    run_id: str
    shape: Shape
    time_limit_seconds: int | None
    paths: Mapping[str, str]
    glob: Callable[[str], list[str]]


@dataclass(frozen=True)
class Rendered:
    steps: tuple[Step, ...]  # without those whose `when` is false; each with the whole of its env
    configs: dict[str, str]
    config_folder: str
    params: dict[str, Any]
    places: dict[str, NodeRange]  # by the name of the step

    @property
    def has_late_configs(self) -> bool:
        return self.config_folder != layout.CONFIG


def render(
    recipe: Recipe, steps: Sequence[Step], facts: Facts, fixed: Mapping[str, Any], site_env: Mapping[str, str]
) -> Rendered:
    """`fixed` holds the `--set` values and the point of the sweep."""
    places = nodes.place(list({step.name: step for step in steps}.values()), facts.shape.nodes)
    facts = replace(facts, shape=nodes.shared_shape(steps, places, facts.shape))
    config_folder = layout.CONFIG
    names = _names(recipe, facts, fixed, config_folder)
    configs = _configs(recipe, names)
    if any(Placeholder.MARK.search(text) for text in configs.values()):
        # Each node needs its own, and so does each step that runs beside others.
        is_side_by_side = any(step.background for step in steps)
        config_folder = str(Placeholder("config")) if is_side_by_side else f"{Placeholder('tmp')}/config"
        names = _names(recipe, facts, fixed, config_folder)
        configs = _configs(recipe, names)
    due = [step for step in steps if step.when is None or _holds(step, names)]
    _refuse_rank_in(configs.values(), "a config, which the ranks of a node share")
    while due and due[-1].background:  # it would serve no step
        due.pop()
    filled: list[Step] = []
    for step in due:
        own = _own_names(recipe, step, places[step.name], facts, fixed, names, config_folder)
        running = [other.name for other in (*filled, step) if other.background]
        filled.append(_step(step, _env(recipe, step, site_env, own, running), own))
        addresses.check(filled[-1], running, [other.name for other in due], configs, config_folder)
        if own["world_size"] != names["world_size"] and launchers.named(step.launcher).distributed:
            _refuse_other_shape(recipe, filled[-1], own, configs, config_folder)
    for step in filled:
        if step.background:
            addresses.check_port(step, filled, configs)
    return Rendered(
        steps=tuple(filled),
        configs=configs,
        config_folder=config_folder,
        params={name: names[name] for name in (*recipe.params, *recipe.sweep)},
        places=places,
    )


def _names(recipe: Recipe, facts: Facts, fixed: Mapping[str, Any], config_folder: str) -> dict[str, Any]:
    names: dict[str, Any] = {name: Placeholder(name) for name in LATE_NAMES}
    names.update(facts.shape, world_size=facts.shape.world_size, run_id=facts.run_id, glob=facts.glob)
    names.update(addresses.names(recipe, None), output=layout.OUTPUT, config=config_folder)
    names["time_limit_seconds"] = facts.time_limit_seconds or RunpackError(
        "the run has no time limit", "Pass --time, or set resources.time."
    )
    names.update(facts.paths)
    names.update(fixed)
    for name, default in recipe.params.items():  # in order, so that one can build on those before it
        if name not in fixed:
            names[name] = template.evaluate(default, names)
    return names


def _own_names(
    recipe: Recipe, step: Step, place: NodeRange, facts: Facts, fixed: Mapping[str, Any], shared: Names, folder: str
) -> Names:
    """The names as one step sees them: with its own shape, and its own port."""
    is_distributed = launchers.named(step.launcher).distributed
    shape = nodes.own_shape(step, place, facts.shape) if is_distributed or step.nodes else facts.shape
    if is_distributed and shape != facts.shape:  # a param may be worked out from the world size
        shared = _names(recipe, replace(facts, shape=shape), fixed, folder)
    own = {**dict(shape), "world_size": shape.world_size, **addresses.names(recipe, step)}
    hidden = {*recipe.params, *facts.paths, *fixed}
    return {**shared, **{name: value for name, value in own.items() if name not in hidden}}


def _env(
    recipe: Recipe, step: Step, site_env: Mapping[str, str], names: Names, running: Sequence[str]
) -> dict[str, str]:
    """A variable of the whole recipe that holds a step's address is set only once that step runs."""
    env = {name: template.render(value, names) for name, value in (recipe.env | step.env | dict(site_env)).items()}
    return {name: text for name, text in env.items() if name in step.env or addresses.named_in([text]) <= {*running}}


def _refuse_other_shape(recipe: Recipe, step: Step, own: Names, configs: Mapping[str, str], folder: str) -> None:
    for name in addresses.configs_named_by(step, configs, folder):
        if _config_text(name, recipe.configs[name], own) != configs[name]:
            raise RunpackError(
                f'{name} is filled in for the step with the most nodes, and step "{step.name}" has another number',
                "Give that step a config that does not use nodes or world_size, or pass those on its command line.",
            )


def _ready(step: Step, names: Names) -> Ready | None:
    if not step.ready:
        return None
    texts = {key: template.render(text, names) for key, text in step.ready if isinstance(text, str)}
    if addresses.named_in(texts.values()) - {step.name}:
        raise RunpackError(f'the `ready` of step "{step.name}" uses the address of another step', "Use ${{ port }}.")
    if not all(texts.values()):
        raise RunpackError(f'a test in the `ready` of step "{step.name}" comes out empty')
    return step.ready.model_copy(update=texts)


def _step(step: Step, env: Mapping[str, str], names: Names) -> Step:
    command = template.render_words(step.command, names)
    if not command:
        raise RunpackError(f'the command of step "{step.name}" comes out empty')
    options = template.render_words(step.launcher_options, names)
    words = {"command": tuple(command), "launcher_options": tuple(options)}
    filled = step.model_copy(update={**words, "env": env, "ready": _ready(step, names)})
    shared = launchers.named(step.launcher).shared_by_ranks(filled)
    _refuse_rank_in(shared, f"what the launcher {step.launcher} gets once for each node")
    return filled


def _refuse_rank_in(texts: Iterable[str], place: str) -> None:
    for text in texts:
        if name := next((name for name in ("rank", "local_rank") if str(Placeholder(name)) in text), None):
            raise RunpackError(f"{name} cannot be used in {place}", f"Let the program read ${name.upper()}.")


def _holds(step: Step, names: Names) -> bool:
    assert step.when is not None
    value = template.evaluate(template.as_condition(step.when), names)
    if isinstance(value, str) and Placeholder.MARK.search(value):
        raise RunpackError(f'the `when` of step "{step.name}" uses a value that is known only inside the job')
    return SWITCHES.get(value.lower(), bool(value)) if isinstance(value, str) else bool(value)


def _configs(recipe: Recipe, names: Names) -> dict[str, str]:
    return {name: _config_text(name, config, names) for name, config in recipe.configs.items()}


def _config_text(name: str, config: Config, names: Names) -> str:
    if config.text is not None:
        return template.render(config.text, names)
    data = template.evaluate(config.data, names)
    if name.endswith((".yaml", ".yml")):
        from runpack.job.plan import yaml_config  # slow to load, and most runs have no such config

        text = yaml_config.dump(data)
    else:
        text = json.dumps(plain(data), indent=2, ensure_ascii=False) + "\n"
    text = restore_marks(text)
    if str(Placeholder("hostnames")) in text:
        raise RunpackError(f"{name}: hostnames has several lines", "It fits only a config that is written as a text.")
    return text
