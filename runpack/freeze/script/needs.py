"""What a launch script adds to a build."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from runpack import agent, launchers
from runpack.agent.batch.spec import FUNCTIONS
from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.paths import FrozenFile
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze.code.roots import find_root
from runpack.freeze.image.freeze import freeze_image
from runpack.freeze.image.source import FrozenImage
from runpack.freeze.named_paths import Mentions
from runpack.freeze.script.activation import Activation
from runpack.freeze.variables import is_secret
from runpack.importer.outline import Command, Outline
from runpack.paths import classify, discover, filetypes
from runpack.recipe.command import script_of
from runpack.recipe.frozen import Recipe
from runpack.recipe.image_source import ImageSource
from runpack.recipe.launch_script import ARRAY_AXIS, LaunchScript
from runpack.recipe.schema import WrittenRecipe
from runpack.recipe.template import literal
from runpack.runs.home import Home
from runpack.runtimes.building import for_building


@dataclass(frozen=True)
class ScriptNeeds:
    script: LaunchScript
    name: str
    workdir: str
    outline: Outline
    activation: Activation
    variables: Mapping[str, str]  # those of the shell that the script gets
    assigned: Mapping[str, str]  # by --export
    array_tasks: list[int]
    array_limit: int | None

    def into(self, recipe: Recipe, written: WrittenRecipe) -> Recipe:
        sweep = {**recipe.sweep, **({ARRAY_AXIS: tuple(self.array_tasks)} if self.array_tasks else {})}
        if self.array_tasks and recipe.sweep:
            raise RunpackError("the script is a job array, and the recipe has a sweep", "Keep one of the two.")
        secrets = [name for name, value in self.assigned.items() if is_secret(name, value)]
        env = {name: literal(value) for name, value in self.assigned.items() if name not in secrets}
        changes = {"script": self.script, "name": written.name or self.name, "workdir": self.workdir, "sweep": sweep}
        more = {"max_parallel": recipe.max_parallel or self.array_limit, "secrets": (*recipe.secrets, *secrets)}
        return recipe.model_copy(update={**changes, **more, "env": env | recipe.env})

    @property
    def texts(self) -> list[bytes]:
        """Beside the code, those that may name a variable."""
        return [os.fsencode(text) for text in (self.script.text, *self.outline.sourced.values())]

    @property
    def software(self) -> list[str]:
        return self.activation.programs_of_modules

    @functools.cached_property
    def mentions(self) -> Mentions:
        paths, scripts, imports, entered = (dict[Path, None]() for _ in range(4))
        for command in (command for command in self.outline.commands if "\0" not in command.folder):
            folder, variables = Path(command.folder), dict(command.variables)
            variables.pop("PATH", None)
            importable = [entry for entry in variables.pop("PYTHONPATH", "").split(":") if entry and "\0" not in entry]
            named = discover.in_words([*command.words[1:], *variables.values()], folder)
            paths |= dict.fromkeys(discover.through_configs(named, folder))
            imports |= dict.fromkeys(hostpath.absolute(entry, folder) for entry in importable)
            scripts |= dict.fromkeys(hostpath.absolute(script, folder) for script in _scripts_of(command))
            if folder.is_dir() and ((find_root(folder) / ".git").exists() or "-m" in command.words):
                entered[folder] = None
        entered[Path(self.workdir)] = None
        sourced = [Path(path) for path, text in self.outline.sourced.items() if _may_be_frozen(Path(path), text)]
        unwritten = [path for path in paths if str(path) not in self.outline.written]
        return Mentions(unwritten, list(scripts), list(imports), list(entered), sourced)

    def containers(self, home: Home, reporter: Reporter) -> dict[str, FrozenImage]:
        freeze = functools.partial(
            freeze_image,
            base_dir=Path(self.script.submit_folder),
            code_roots=(),
            store=home.store,
            runtime=for_building(home.site),
            reporter=reporter,
        )
        sources = {name: {"from": name.replace("$", "$$")} for name in self.script.container_names}
        return {name: freeze(ImageSource.model_validate(source)) for name, source in sources.items()}

    def stand_ins(self, store: Store) -> dict[Path, FrozenFile]:
        """To mount over the files by which a script reaches conda or a module system, whatever becomes of those."""
        program, functions = (Path(agent.__file__).parent / "batch/stand-in").read_text(), f". {FUNCTIONS}\n"
        texts = dict.fromkeys(self.activation.conda_programs, program)
        if base := self.activation.conda_base:
            texts |= {base / name: program for name in ("bin/conda", "bin/mamba", "condabin/conda", "condabin/mamba")}
            texts |= {base / f"etc/profile.d/{name}.sh": functions for name in ("conda", "mamba", "micromamba")}
            texts[base / "bin/activate"] = f'{functions}conda activate "$@"\n'
        texts |= dict.fromkeys(map(Path, self.outline.module_set_ups), functions)
        if (lmod := Path(self.activation.variables.get("LMOD_CMD", ""))).name == "lmod":
            texts[lmod] = program
        real = {Path(os.path.realpath(path)): path for path in texts if "\0" not in str(path) and path.is_file()}
        return {
            path: FrozenFile(
                blob=store.add(texts[named].encode()),
                mount_points=tuple(dict.fromkeys([str(path), str(named)])),
                executable=texts[named] == program,
            )
            for path, named in real.items()
        }


def _scripts_of(command: Command) -> Iterator[str]:
    words = command.words
    with contextlib.suppress(ValueError):
        words = launchers.parse(words).command
    script = script_of(words) or next((word for word in words if word.endswith(".py")), None)
    if script and "\0" not in script:
        yield script


def _may_be_frozen(path: Path, text: str) -> bool:
    """A login file or a file of keys is the user's own, and is read in place."""
    is_of_login = path.name.startswith(".") and path.parent == Path.home()
    is_private = filetypes.is_private(path) or bool(Scanner({}).search("", [os.fsencode(text)]))
    return not (is_of_login or is_private or classify.is_of_kernel(str(path)))
