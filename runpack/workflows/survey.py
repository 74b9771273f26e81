"""Freezes a recipe's code, and sorts every other path that it names into frozen, mounted or left out."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.bundle.paths import FrozenFile, HostPath, Kind
from runpack.bundle.store import Store
from runpack.capture import kinds, mentions, paths
from runpack.capture.code import FrozenCode, find_root, freeze_code
from runpack.capture.git import holds_home
from runpack.capture.secrets import Scanner
from runpack.errors import RunpackError
from runpack.files import is_within
from runpack.plan.render import Facts, render, sweep_points
from runpack.recipe import hostpath, launch_line
from runpack.recipe.draft import Draft
from runpack.recipe.frozen import Recipe
from runpack.report import Reporter
from runpack.runs.record import Shape

_DECLARING_KEYS: dict[str, Kind] = {"inputs": "input", "outputs": "output", "mounts": "mount"}


@dataclass(frozen=True)
class Mentions:
    """What a recipe names, over all of its steps and points."""

    paths: list[Path]
    scripts: list[Path]
    import_folders: list[Path]


@dataclass
class Survey:
    code: FrozenCode
    paths: list[HostPath]
    files: dict[Path, FrozenFile] = field(default_factory=dict)


def declared_paths(draft: Draft) -> list[HostPath]:
    found = []
    for key, kind in _DECLARING_KEYS.items():
        for name, text in getattr(draft.written, key).items():
            path, where = draft.path(text, key, name), draft.document.where(key, name)
            if kind == "input" and not os.path.exists(path):
                raise RunpackError(f"{where}: {path} does not exist", "Correct the path, or fetch the data first.")
            if kind == "output" and os.path.isfile(path):
                raise RunpackError(f"{where}: {path} is a file", "An output is a folder; name the one that holds it.")
            if paths.is_system(path):
                raise RunpackError(f"{where}: {path} belongs to the image, so nothing can be mounted there")
            found.append(paths.describe(path, name, kind))
    for first in found:
        if twin := next((other for other in found if other.source == first.source and other is not first), None):
            raise RunpackError(f'"{first.name}" and "{twin.name}" are both {first.path}', "Declare it once.")
    return found


def find_mentions(recipe: Recipe, declared: Sequence[HostPath]) -> Mentions:
    """Renders the recipe as a run would, which also finds mistakes in its templates."""
    workdir, wish = Path(recipe.workdir), recipe.resources
    words: dict[str, None] = {}
    texts: dict[str, None] = {}
    scripts: dict[str, None] = {}
    imports: dict[str, None] = {}

    def noting_glob(pattern: str) -> list[str]:
        words[mentions.fixed_part(pattern)] = None
        return sorted(glob.glob(pattern, root_dir=workdir, recursive=True)) or [pattern]

    gpus = wish.gpus_per_node or 0
    shape = Shape(nodes=wish.nodes or 1, gpus_per_node=gpus, procs_per_node=wish.procs_per_node or gpus or 1)
    facts = Facts("00000000", shape, 86400, {path.name: path.path for path in declared}, noting_glob)
    # A step that is skipped by default may be asked for later.
    steps = [*recipe.steps, *(step.model_copy(update={"when": None}) for step in recipe.steps if step.when)]
    for point in sweep_points(recipe, {}):
        rendered = render(recipe, steps, facts, point, {})
        texts.update(dict.fromkeys(rendered.configs.values()))
        for step in rendered.steps:
            env = dict(step.env)
            imports.update(dict.fromkeys(filter(None, env.pop("PYTHONPATH", "").split(":"))))
            words.update(dict.fromkeys([*step.command, *step.launcher_options, *env.values()]))
            if script := launch_line.script_of(step.command):
                scripts[script] = None
    named = [*mentions.in_words(words, workdir), *(p for t in texts for p in mentions.in_config(t, workdir))]
    return Mentions(
        paths=mentions.through_configs(named, workdir),
        scripts=[hostpath.absolute(script, workdir) for script in scripts if "\0" not in script],
        import_folders=[hostpath.absolute(folder, workdir) for folder in imports if "\0" not in folder],
    )


@dataclass(frozen=True)
class Surveyor:
    draft: Draft
    declared: Sequence[HostPath]
    named: Mentions
    environment: Path | None  # the active one, if the image is made of it
    installed_sources: Sequence[Path]
    never: Sequence[Path]
    store: Store
    scanner: Scanner
    reporter: Reporter

    def freeze(self) -> FrozenCode:
        roots = self._roots()
        while True:  # code that a symlink leads to is code too
            code = self._freeze(roots)
            linked = [_link_target(link) for link in code.outside_links]
            more = [path for path in linked if path not in roots and self._is_code_folder(path)]
            if not more:
                return code
            roots += more

    def sort_paths(self, code: FrozenCode, image_folders: Sequence[str], uses_hydra: bool) -> Survey:
        points = [point for root in code.roots for point in root.mount_points]
        survey = Survey(code, [self._redescribed(path, code) for path in self.declared])
        for declared in survey.paths:
            if declared.source in points:
                raise RunpackError(
                    f'"{declared.name}" is the code folder {declared.path} itself', "Name a folder inside it."
                )
        needed = [Path(os.path.realpath(path)) for path in self.named.paths]
        for path in code.in_place:
            required = any(is_within(named, os.path.realpath(path)) for named in needed)
            self._mount(survey, path, required)

        hinted = self._named_by_hydra() if uses_hydra else []
        for path, required in (
            *((path, True) for path in self.named.paths),
            *((path, False) for path in (*map(_link_target, code.outside_links), *hinted)),
        ):
            if paths.is_system(path) or any(is_within(path, folder) for folder in image_folders):
                continue
            if any(
                is_within(path, known.path) for known in survey.paths if known.kind != "missing" and not known.prefix
            ):
                continue
            if not any(is_within(path, point) for point in points):
                self._outside_code(survey, path, required)
            elif _is_in_left_out_folder(path, code):
                self._mount(survey, path, required)  # such as checkpoints/best.pt, which the run is to read
        return survey

    def _roots(self) -> list[Path]:
        draft = self.draft
        written = [draft.path(root, "code") for root in draft.written.code.roots]
        roots = written or [_root_as_named(draft.workdir), _root_as_named(draft.folder)]
        if not any(is_within(draft.workdir.resolve(), root.resolve()) for root in roots):
            raise RunpackError(f"the working folder {draft.workdir} is in no code root", "Add it to `code`.")
        importable = [path for path in self.named.import_folders if path.is_dir() and not self._in_image(path)]
        roots += [*self.installed_sources, *importable]
        for script in self.named.scripts:
            known = any(is_within(script.resolve(), root.resolve()) for root in roots)
            if script.is_file() and not known and not self._in_image(script) and not holds_home(script.parent):
                roots.append(_root_as_named(script.parent))
        return roots

    def _freeze(self, roots: Sequence[Path]) -> FrozenCode:
        never = [*self.never, *filter(None, [self.environment])]
        return freeze_code(
            roots,
            include=self.draft.written.code.include,
            exclude=self.draft.written.code.exclude,
            named={Path(os.path.realpath(path)) for path in self.named.paths},
            never={*(Path(os.path.realpath(p)) for p in never), *(Path(p.source) for p in self.declared)},
            store=self.store,
            scanner=self.scanner,
            reporter=self.reporter,
        )

    def _in_image(self, path: Path) -> bool:
        return paths.is_system(path) or bool(self.environment and is_within(path, self.environment))

    def _is_code_folder(self, path: Path) -> bool:
        declared = any(is_within(os.path.realpath(path), known.source) for known in self.declared)
        return kinds.is_python_project(str(path)) and not (declared or self._in_image(path) or holds_home(path))

    def _named_by_hydra(self) -> Iterator[Path]:
        workdir = self.draft.workdir
        configs = mentions.hydra_configs([workdir, *(script.parent for script in self.named.scripts)])
        return (path for path in mentions.through_configs(configs, workdir) if os.path.isdir(path.parent))

    def _outside_code(self, survey: Survey, path: Path, required: bool) -> None:
        is_code = kinds.is_small_config(path) or (os.path.isfile(path) and kinds.is_source(path.name))
        if is_code and not kinds.is_credential_file(path):
            self.scanner.scan_file(path)
            survey.files[path] = FrozenFile(
                blob=self.store.add(path.read_bytes()),
                mount_points=tuple(dict.fromkeys([os.path.realpath(path), str(path)])),
                executable=os.access(path, os.X_OK),
            )
        elif path not in (Path("/tmp"), Path("/var/tmp")):  # each job has its own
            self._mount(survey, path, required)

    def _mount(self, survey: Survey, path: Path, required: bool) -> None:
        if not any(known.path == str(path) for known in survey.paths):
            name = paths.free_name(path, [known.name for known in survey.paths])
            found = paths.describe(path, name, links=survey.code.outside_links)
            survey.paths.append(found.model_copy(update={"required": required and found.required}))

    def _redescribed(self, path: HostPath, code: FrozenCode) -> HostPath:
        frozen_links = [link for link in Path(path.path).parents if link.is_symlink() and _is_frozen(link, code)]
        return paths.describe(Path(path.path), path.name, path.kind, [*code.outside_links, *frozen_links])


def _root_as_named(folder: Path) -> Path:
    root = find_root(folder)
    return next((name for name in (folder, *folder.parents) if name.resolve() == root), root)


def _link_target(link: Path) -> Path:
    return hostpath.absolute(os.readlink(link), link.parent)


def _is_frozen(path: Path, code: FrozenCode) -> bool:
    inside = any(is_within(path.parent, point) for root in code.roots for point in root.mount_points)
    return inside and not any(is_within(path, other) for other in code.in_place)


def _is_in_left_out_folder(path: Path, code: FrozenCode) -> bool:
    real = Path(os.path.realpath(path))
    below = any(real != left.path and is_within(real, left.path) for left in code.left_out)
    return below and os.path.exists(path)
