"""Puts the recipe and the site file together."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.base.files import numbered
from runpack.base.regex import Regex
from runpack.base.report import counted
from runpack.importer.launch.found import Launch
from runpack.importer.recipe import resources, shape, steps, sweep, yamltext
from runpack.importer.recipe.places import Places
from runpack.importer.recipe.resources import Keys
from runpack.importer.recipe.steps import Step
from runpack.importer.recipe.templates import Templates, free_name
from runpack.importer.recipe.yamltext import Missing
from runpack.importer.remarks import BadSyntax, Note, Notes, Refusal
from runpack.importer.script import Ending, Script
from runpack.launchers import parse
from runpack.recipe.command import script_of

MAX_STEPS = 100
_FAILURES_TRIED = 4  # each costs a pass through the script
_LOG = Regex(r"(?i)(?<![a-z])log|\.(out|err|sh)$")  # or a script that was followed


@dataclass(frozen=True)
class Converted:
    recipe: str
    site: str | None
    notes: tuple[Note, ...]


def convert(script: Script, endings: Sequence[Ending], recipe_folder: Path) -> Converted:
    symbols = script.symbols
    notes = Notes(note for ending in endings for note in ending.trace.notes)
    places = Places(symbols, symbols.filled(script.variables.submit_folder), recipe_folder, notes)
    launches = [places.with_own_names(launch) for ending in endings for launch in ending.trace.launches]
    if all(launch.is_staging for launch in launches):
        raise Refusal(
            endings[0].line,
            "the script ends here, and has started no program",
            "If it takes arguments, give them after --: runpack import SCRIPT -- ARGS",
        )
    if failed := next((ending for ending in endings if ending.has_given_up), None):
        notes.say(failed.line, "required", "The script stops here with an error. Does it need arguments after --?")
    if line := script.variables.reads_task_number():
        notes.say(line, "todo", "No #SBATCH line has --array. For a sweep of the tasks, add one and import again.")
    _note_leftovers(script, endings[0], notes)
    launches, workdir = places.in_one_folder(launches)
    programs = [launch for launch in launches if not launch.is_staging]
    counts = shape.decide(script, programs, notes)
    names = shape.aliases(programs, counts, symbols)
    unfolded = [steps.make(launch, counts, symbols, notes) for launch in launches]
    folded, grid, axes = sweep.fold(unfolded, bool(script.header.array_tasks()), symbols, notes)
    if len(folded) > MAX_STEPS:
        raise Refusal(
            folded[-1].line,
            f"the script starts {len(folded):,} programs that form no grid",
            "Import a copy with one pass of the loop, and list the settings under `sweep`.",
        )

    templates = Templates(symbols, counts, names, axes or {name: name for name in grid}, notes)
    work, env = _work(folded, templates)
    templates.note_fixed_counts()
    _note_fallbacks(script, endings[0], notes)
    asked, site = resources.sort(script, programs, counts, notes)
    paths, site_paths = places.binds(launches, templates.mounts, [*templates.params, *grid])
    setup = [*endings[0].trace.setup, *places.data_overlays(programs)]
    name = script.header.options.get("job-name") or script.path.stem
    recipe: Keys = {
        "name": "".join(filter(str.isprintable, name)).strip(),
        **places.image(programs),
        **workdir,
        **work,
        "params": _params(templates, [*grid, *paths["inputs"], *paths["mounts"]], notes),
        "sweep": grid,
        "configs": {name: yamltext.FileText(text) for name, text in templates.configs.items()},
        **paths,
        "env": env,
        "secrets": list(dict.fromkeys(name for step in folded for name in step.secrets)),
        **asked,
    }
    site |= site_paths | {"setup": setup}
    if site["setup"] and "image" not in recipe:
        notes.say(0, "todo", "If Python comes from a module, load that before `runpack build`.")
    _note_taken(recipe, folded, notes)

    comments = [f"Imported from {script.path.name}. Line numbers are that script's."]
    if any(site.values()):
        comments.append("What belongs to the cluster is in the .site.yaml file beside this one.")
    comments += [f"TODO{note.place}: {note.text}" for note in sorted(notes) if note.topic == "todo"]
    site_comments = [f"What {script.path.name} says about its cluster. Use it with `runpack run --site FILE`."]
    site_text = yamltext.document(site_comments, site) if any(site.values()) else None
    return Converted(yamltext.document(comments, recipe), site_text, tuple(sorted(notes)))


def _note_leftovers(script: Script, ending: Ending, notes: Notes) -> None:
    launches: Sequence[Launch] = ending.trace.launches
    for path, file in launches[-1].files.items() if launches else ():
        if file.is_heredoc and not any(launch.names(path) for launch in launches):
            shown = script.symbols.shown(path)
            notes.say(file.line, "required", f"{shown} is written, but no command names it. It is left out.")
    configs = {path for launch in launches for path in launch.files if launch.names(path)}
    for path, file in ending.trace.files.items():
        shown = script.symbols.shown(path)
        if file.text and not file.is_heredoc and not _LOG.search(shown) and path not in configs:
            notes.say(file.line, "todo", f"{shown} is no longer written. If it is needed, let a step write it.")
    texts = "\0".join(
        {text for each in launches for text in (*each.words, *each.env.values())} - set(ending.trace.files)
    )
    written = [*ending.trace.files, *(script.header.options.get(name) or "" for name in ("output", "error"))]
    holders = {posixpath.dirname(posixpath.normpath(script.symbols.filled(path))) for path in written}
    for folder, (line, _) in ending.trace.folders.items():
        shown = script.symbols.shown(folder)
        if shown == "$tmp":
            notes.say(line, "dropped", "mkdir, of the node's tmp")
        elif shown.startswith("$tmp/"):
            notes.say(line, "todo", f"No run makes {shown}. Check that the program does.")
        elif folder in texts or posixpath.normpath(script.symbols.filled(folder)) not in holders:
            shown = "this folder" if shown == "..." else shown
            notes.say(line, "todo", f"No run makes {shown}. If the program does not, list it under `outputs`.")
        else:
            notes.say(line, "dropped", "mkdir, of a folder for logs or configs")
    for launch, following in itertools.pairwise(launches):
        if not launch.in_background or launch.turns or launch.is_staging:
            continue
        if script_of(launch.parsed.command) == (script_of(following.parsed.command) or ""):
            notes.say(launch.line, "todo", "This ran beside the next, and now runs before it. Check the time limit.")
        else:
            notes.say(launch.line, "required", "This ran in the background. As a step, it has to end before the next.")


def _note_fallbacks(script: Script, ending: Ending, notes: Notes) -> None:
    """Looks for what the script means to start after a program has failed."""
    usual = Counter(launch.site for launch in ending.trace.launches)
    tested = [launch.site for launch in ending.trace.launches if launch.is_tested]
    for site in dict.fromkeys([*tested[:_FAILURES_TRIED], *list(usual)[-_FAILURES_TRIED:]]):
        try:
            started = Counter(each.site for each in script.follow(failing=site).trace.launches)
        except (Refusal, BadSyntax):  # it tries for ever, or does what cannot be followed
            started = None
        if started is None or started - usual:
            notes.say(site[-1], "todo", "The script tries something else, or again, if this fails. A run stops.")
        elif site in tested and site in started and list(started)[-1] != site:
            notes.say(site[-1], "todo", "The script goes on if this fails. A run stops: delete a step that only asks.")


def _work(folded: Sequence[Step], templates: Templates) -> tuple[Keys, dict[str, str]]:
    """The command or the steps, and the variables that all of them have."""
    envs = [step.env for step in folded if not step.is_staging]
    shared = {name: value for name, value in envs[0].items() if all(env.get(name) == value for env in envs)}
    written: list[Keys] = []
    for step in folded:
        names = numbered(step.name, "-")
        keys: Keys = {"name": next(name for name in names if all(name != other["name"] for other in written))}
        if terms := [*filter(None, [step.when]), *templates.condition(step.switches)]:
            keys["when"] = " and ".join(terms)
        if step.launcher != "single" and not parse(step.words).launcher:
            keys["launcher"] = step.launcher
        keys["command"] = yamltext.Command(tuple(map(templates.text, step.words)))
        if own := {name: templates.variable(name, value) for name, value in step.env.items() if name not in shared}:
            keys["env"] = own
        written.append(keys)
    # Those that build on others come first, so that the settings they share have become params.
    filled = {name: templates.variable(name, shared[name]) for name in sorted(shared, key=lambda n: -len(shared[n]))}
    env = {name: filled[name] for name in shared}
    if len(written) > 1 or "when" in written[0]:
        return {"steps": written}, env
    return {key: value for key, value in written[0].items() if key != "name"}, env


def _params(templates: Templates, taken: Sequence[str], notes: Notes) -> Keys:
    params: Keys = {}
    for name, param in sorted(templates.params.items(), key=lambda item: item[1].line):
        is_open = param.value is None
        params[name] = (
            Missing(param.line, param.remark) if is_open else yamltext.Remarked(param.value or "", param.remark)
        )
    for note in sorted(notes):
        if note.topic == "required":  # a param with no value is what makes `build` refuse
            name = free_name(f"todo_line_{note.line}", [*params, *taken])
            params[name] = Missing(note.line, f"{note.text} Then delete this line.")
    return params


def _note_taken(recipe: Keys, folded: Sequence[Step], notes: Notes) -> None:
    for step in folded:
        notes.say(step.line, "taken", f"{step.name}, with the launcher {step.launcher}")
    for key in ("params", "resources"):
        for name, value in recipe[key].items():
            if isinstance(value, Missing) and not re.match(r"todo_line_\d", name):
                notes.say(value.line, "required", f"Fill in {key}.{name}: {value.what}")
    image = recipe.get("image")
    paths = {f"image.{key}": value for key, value in image.items()} if isinstance(image, dict) else {"image": image}
    for key, value in (paths | {"workdir": recipe.get("workdir")}).items():
        if isinstance(value, Missing):
            notes.say(value.line, "required", f"Fill in {key}: {value.what}")
        elif value:
            notes.say(0, "taken", f"{key} {value}")
    amounts = {"param": recipe["params"], "variable": recipe["env"], "bind": recipe["inputs"] | recipe["mounts"]}
    if listed := [counted(len(items), noun) for noun, items in amounts.items() if items]:
        notes.say(0, "taken", ", ".join(listed))
    asked = [f"{key} {value}" for key, value in recipe["resources"].items() if isinstance(value, int | str)]
    if asked := [*asked, *recipe["resources"].get("sbatch", ())]:
        notes.say(0, "taken", ", ".join(asked))
