"""`singularity exec`, `apptainer run`, and the container options of pyxis and Shifter."""

from __future__ import annotations

import re
from dataclasses import replace

from runpack.agent.batch import guests
from runpack.agent.dialect import Dialect
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.importer.launch.found import Container
from runpack.importer.shell.builtins import change_folder
from runpack.importer.shell.machine import Shell
from runpack.importer.shell.state import Call
from runpack.recipe.sbatch import Options

RUNTIME_VARIABLE = Regex(r"(?:SINGULARITY|APPTAINER)(?:ENV)?_")

_SHIFTER = Dialect({"V": "volume", "e": "env", "i": "image", "m": "module", "w": "workdir"}, guests.DIALECT.takes_value)
_CANNOT_CARRY = {
    "env-file": "Copy the variables of --env-file into env.",
    "app": "The container starts an --app; put that app's own command in the recipe.",
    "fusemount": "A bundle cannot hold a --fusemount.",
}
# Anywhere else, a file is more likely the host's, through one of the cluster's own binds.
_OF_THE_IMAGE = Regex(r"/(ext3|opt|usr|etc|app|\.?v?env|(ana|mini)?conda\d?|miniforge\d?)/[\w./+-]+")
_SQUASHED = Regex(r"\.(sqsh|sqf|sqfs|squashfs)(:ro)?$")
_FAMILIAR = Regex(r"(.*/)?(python[\d.]*|torchrun|accelerate|deepspeed|bash|sh|.*\.sh)")


def enter(shell: Shell, call: Call) -> tuple[Container, list[str]] | None:
    """Gives the shell the container's variables and folder. Returns the container, and the command inside it."""
    words, line = list(call.words[1:]), call.line
    verb, options = guests.take_verb(words)
    verb = shell.symbols.filled(verb)
    if verb not in ("exec", "run") or not words:
        return None
    image, outside = words.pop(0), shell.state.environment()
    binds = [value for name, value in outside.items() if re.fullmatch(r"(SINGULARITY|APPTAINER)_BIND(PATH)?", name)]
    if {"cleanenv", "containall"} & dict(options).keys():
        shell.state.exported.clear()
    for name, value in outside.items():
        if found := re.fullmatch(r"(?:SINGULARITY|APPTAINER)ENV_(?:(?:PRE|AP)PEND_(?=PATH))?(\w+)", name):
            export(shell, f"{found[1]}={value}", line)
    for name, given in options:
        value = given or ""
        if name in ("bind", "home"):
            binds.append(value)
        elif name == "mount":
            keys = dict(item.partition("=")[::2] for item in value.split(","))
            ends = (keys.get("source") or keys.get("src"), keys.get("destination") or keys.get("dst"))
            binds.append(":".join(filter(None, ends)) + ":ro" * bool({"ro", "readonly"} & keys.keys()))
        elif name == "env":
            for setting in re.split(r",(?=\w+=)", value):
                export(shell, setting, line)
        elif name in ("pwd", "cwd"):
            change_folder(shell, value)
        elif name in ("writable", "writable-tmpfs", "w"):
            shell.note(line, "todo", "The image is no longer writable. Let the program write to its outputs or /tmp.")
        elif name in _CANNOT_CARRY:
            shell.note(line, "required", _CANNOT_CARRY[name])
    if verb == "run" and words and _FAMILIAR.fullmatch(words[0]):
        shell.note(line, "todo", "`run` is taken as `exec`: the image's runscript will not run first.")
    elif verb == "run":
        words.insert(0, "/.singularity.d/runscript")
    return Container(image, line, _separate(shell, binds), *_overlays(shell, options, line)), words


def _overlays(shell: Shell, options: list[tuple[str, str | None]], line: int) -> tuple[str | None, tuple[str, ...]]:
    """The one that holds the environment, and those that hold data. Only the first kind is made writable."""
    if not (overlays := _separate(shell, [value or "" for name, value in options if name == "overlay"])):
        return None, ()
    first, *others = sorted(overlays, key=lambda overlay: bool(_SQUASHED.search(overlay)))
    if not first.endswith(":ro") and not _SQUASHED.search(first):
        shell.note(line, "todo", "The overlay is frozen with the image: the program can no longer write to it.")
    first, *others = (re.sub(r":r[ow]$", "", overlay) for overlay in (first, *others))
    return first, tuple(others)


def activated(shell: Shell, container: Container, call: Call) -> Container | None:
    """The container after `source SCRIPT` or `conda activate`. None unless `image.activate` can replay the command."""
    words = tuple(shell.symbols.filled(word) for word in call.words)
    if len(words) < 2 or shell.symbols.known("".join(words)) is None:
        return None
    words = ("source" if words[0] == "." else words[0], *words[1:])
    is_script = words[0] == "source" and "/" in words[1]
    # These are found only through what an earlier script has set up.
    is_sequel = words[0] in ("source", "conda", "mamba", "micromamba") and words[1] == "activate"
    if not is_script and not (is_sequel and container.activation):
        return None
    targets = [bind.split(":")[:2][-1] for bind in container.binds]
    for path in (word for word in words if "/" in word):
        if not _OF_THE_IMAGE.fullmatch(path) or any(is_within(path, target) for target in targets):
            return None
    shell.symbols.pin("".join(call.words), 0)
    is_repeated = container.activation[-1:] == (words,)
    return container if is_repeated else replace(container, activation=(*container.activation, words))


def of_slurm(shell: Shell, options: Options, line: int) -> Container | None:
    """The container that options of srun or sbatch ask for."""
    if not (image := options.get("container-image") or options.get("image")):
        if not (name := options.get("environment") or options.get("container-name")):
            return None
        image = shell.symbols.unknown(line, f"the image of {shell.symbols.shown(name)}, with its mounts and variables")
    if folder := options.get("container-workdir"):
        change_folder(shell, folder)
    known = shell.symbols.filled(image)
    if shell.symbols.known(image) and not re.match(r"[/.~]|\w+://|.*\.(sqsh|squashfs|sif)$", known):
        image = "docker://" + known.removeprefix("docker:").replace("#", "/")
    return Container(image, line, _separate(shell, [options.get("container-mounts") or ""]))


def enter_shifter(shell: Shell, call: Call, header: Options) -> tuple[Container, list[str]] | None:
    words, volumes = list(call.words[1:]), [header.get("volume")]
    options = {"image": header.get("image")}
    for name, value in _SHIFTER.take(words):
        if name == "volume":
            volumes.append(value)
        elif name == "env":
            export(shell, value or "", call.line)
        else:
            options["container-workdir" if name == "workdir" else name] = value
    options["container-mounts"] = ",".join(filter(None, volumes)).replace(";", ",")
    container = of_slurm(shell, options, call.line)
    return (container, words) if container else None


def export(shell: Shell, setting: str, line: int) -> None:
    name, equals, value = setting.partition("=")
    if equals and name.isidentifier():
        shell.assign(name, value, line)
        shell.state.exported[name] = line


def _separate(shell: Shell, lists: list[str]) -> tuple[str, ...]:
    return tuple(bind for binds in lists for bind in shell.symbols.filled(binds).split(",") if bind)
