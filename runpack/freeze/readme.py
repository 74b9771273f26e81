"""README.txt: how to run a bundle with tar and singularity alone."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources

from runpack import launchers
from runpack.agent import layout
from runpack.base.shell import ScriptPath, ShellCode, array, line
from runpack.bundle.frozen_files import as_seconds
from runpack.bundle.manifest import Manifest
from runpack.bundle.path_kinds import kind_of
from runpack.job.plan.params import sweep_points
from runpack.job.plan.render import Facts, render
from runpack.paths.mounts import FILES_FOLDER, Mount, arrange, frozen_mounts
from runpack.recipe.frozen import Recipe
from runpack.recipe.placeholders import Placeholder
from runpack.runs.record import Shape
from runpack.runtimes.singularity.mount_options import mount_option

# Every other late value is 0.
_LONE = {"master_addr": "127.0.0.1", "master_port": "29500", "tmp": "/tmp", "hostnames": "localhost"}
_GROUP_OF_ONE = {
    **dict.fromkeys(["RANK", "LOCAL_RANK", "NODE_RANK"], "0"),
    **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "NNODES", "PROCS_PER_NODE", "GPUS_PER_NODE"], "1"),
    "MASTER_ADDR": _LONE["master_addr"],
    "MASTER_PORT": _LONE["master_port"],
}
_SET_TIMES = r"""
set_times() { # of the files in a tar, from a list of nanoseconds in the same order
    tar -tf "$1" --quoting-style=escape | while IFS= read -r name; do
        printf -v file %s/%b "$2" "$name"
        [[ -f $file && ! -L $file ]] || continue
        read -r time <&3 && [[ $time =~ ^-?[0-9]+$ ]] && printf -v time %011d "$time"
        touch -m -d "@${time:0:-9}.${time: -9}" "$file"
    done
}"""


def readme(manifest: Manifest, recipe: Recipe) -> str:
    introduction = resources.files("runpack.freeze").joinpath("readme.txt").read_text()
    return introduction + "\n".join(_script(manifest, recipe)) + "\n"


def _script(manifest: Manifest, recipe: Recipe) -> Iterator[str]:
    shape = Shape(nodes=1, gpus_per_node=0, procs_per_node=1)
    facts = Facts("by-hand", shape, 86400, manifest.declared_paths, glob=lambda pattern: [pattern])
    rendered = render(recipe, recipe.steps, facts, sweep_points(recipe, {})[0], {})

    yield from ("", "set -e", "store=$PWD", "run=$PWD/run", 'mkdir -p "$run"/{config,home,output,tmp}', _SET_TIMES)
    for root in manifest.code:
        folder = ScriptPath("run", f"work/{root.name}").word
        yield f"mkdir -p {folder} && tar -xmf {root.tar.member} -C {folder}"
        if root.times:
            yield f"set_times {root.tar.member} {folder} 3<{root.times.member}"
    for index, file in enumerate(manifest.files):
        yield f'install -D {file.blob.member} "$run/work/{FILES_FOLDER}/{index}"'
        if file.modified is not None:
            yield f'touch -m -d @{as_seconds(file.modified)} "$run/work/{FILES_FOLDER}/{index}"'
    for name, text in (rendered.configs | ({"slurm_script": recipe.script.text} if recipe.script else {})).items():
        yield f'{line(["printf", "%s", _filled(text)])} >"$run/config/{name}"'
    for path in manifest.paths:
        if kind_of(path).is_per_run:
            yield f"mkdir -p {ScriptPath('run', f'output/{path.name}').word}"
    for name in recipe.secrets:
        yield f"export APPTAINERENV_{name}=${name} SINGULARITYENV_{name}=${name}"

    mounts = arrange(manifest, [*frozen_mounts(manifest), *_writable(manifest, _filled(rendered.config_folder))])
    options = [word for mount in mounts for word in ("--mount", mount_option(mount))]
    yield array("container", ["--cleanenv", "--no-home", "--no-mount", "tmp,cwd", "--pwd", "/", *options])
    gpus = ["--nv"] if manifest.image.torch and manifest.image.torch.cuda else []
    for step in rendered.steps:
        env = manifest.image.env | {"HOME": layout.HOME, "RUNPACK_OUTPUT": layout.OUTPUT}
        if "LD_LIBRARY_PATH" in env:
            env["LD_LIBRARY_PATH"] += ":/.singularity.d/libs"
        launcher = launchers.named(step.launcher)
        env |= (_GROUP_OF_ONE if launcher.distributed else {}) | step.env
        yield array("variables", [_filled(f"{name}={value}") for name, value in env.items()], one_per_line=True)
        interpreter = ["bash"] if recipe.script else []
        yield array("command", [*interpreter, *map(_filled, launcher.rank_command(step, manifest.image))])
        in_workdir = ["sh", "-c", 'cd "$0" && exec env "$@"', recipe.workdir]
        start = [
            "singularity",
            "exec",
            *gpus,
            ShellCode('"${container[@]}"'),
            ShellCode('"$@"'),
            manifest.image.base.member,
        ]
        yield f'{line(start)} \\\n    {line(in_workdir)} "${{variables[@]}}" "${{command[@]}}"' + " &" * step.background
        if step.background:
            yield "trap 'kill $(jobs -p)' EXIT"
            yield f'sleep "${{WAIT:-10}}" # set WAIT to the seconds that step {step.name} needs to get ready'


def _writable(manifest: Manifest, config_folder: str) -> Iterator[Mount]:
    for name, target in (("config", config_folder), ("home", layout.HOME), ("output", layout.OUTPUT)):
        yield Mount(ScriptPath("run", name), target)
    for path in manifest.paths:
        source = ScriptPath("run", f"output/{path.name}") if kind_of(path).is_per_run else ScriptPath.of(path.source)
        mount = Mount(source, "", read_only=kind_of(path).is_read_only)
        if path.required:
            yield from (replace(mount, target=target) for target in path.mount_points)
    yield Mount(ScriptPath("run", "tmp"), "/tmp")


def _filled(text: str) -> str:
    return Placeholder.MARK.sub(lambda mark: _lone_value(Placeholder.of(mark)), text)


def _lone_value(late: Placeholder) -> str:
    if not late.step:
        return "/tmp/config" if late.name == "config" else _LONE.get(late.name, "0")
    return "127.0.0.1" if late.name.endswith(".host") else str(20000 + zlib.crc32(late.step.encode()) % 9000)
