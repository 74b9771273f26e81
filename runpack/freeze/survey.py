"""Freezes a recipe's code, and sorts every other path that it names into frozen, mounted or left out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.hostpath import holds_home
from runpack.base.report import Reporter
from runpack.bundle.paths import FrozenFile, HostPath
from runpack.bundle.store import Store
from runpack.credentials.scanner import Scanner
from runpack.freeze.code.roots import FrozenCode, find_root, freeze_code
from runpack.freeze.image.source import FrozenImage
from runpack.freeze.named_paths import Mentions
from runpack.paths import classify, discover, kinds
from runpack.recipe.draft import Draft


@dataclass
class Survey:
    code: FrozenCode
    paths: list[HostPath]
    named: Sequence[Path]
    files: dict[Path, FrozenFile] = field(default_factory=dict)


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

    def sort_paths(self, code: FrozenCode, image: FrozenImage) -> Survey:
        image_folders = [point for layer in image.image.layers for point in layer.mount_points]
        uses_hydra = "hydra-core" in image.image.packages
        points = [point for root in code.roots for point in root.mount_points]
        survey = Survey(code, [self._redescribed(path, code) for path in self.declared], self.named.paths)
        for declared in survey.paths:
            if declared.source in points:
                raise RunpackError(
                    f'"{declared.name}" is the code folder {declared.path} itself', "Name a folder inside it."
                )
        needed = [Path(os.path.realpath(path)) for path in self.named.paths]
        for path in code.in_place:
            required = any(is_within(named, os.path.realpath(path)) for named in needed)
            self._mount(survey, path, required, is_private=path in code.private)
        for path in image.private:
            self._mount(survey, path, required=False, is_private=True)

        hinted = [*map(_link_target, code.outside_links), *(self._named_by_hydra() if uses_hydra else [])]
        wanted = dict.fromkeys(hinted, False) | dict.fromkeys(self.named.paths, True)
        on_host = [p for p in wanted if not classify.is_system(p) and not any(is_within(p, f) for f in image_folders)]
        outside = [path for path in on_host if not any(is_within(path, point) for point in points)]
        for path in on_host:
            if _is_in_left_out_folder(path, code) and not _holder(survey, path, inside=points):
                for file in classify.existing_files(path):  # such as checkpoints/best.pt, which the run is to read
                    self._mount(survey, file, wanted[path])
        loose = [path for path in outside if self._is_loose_code(path) and not _holder(survey, path)]
        survey.files.update({path: self._frozen_file(path) for path in (*loose, *code.pinned)})
        rest = [path for path in outside if path not in survey.files and str(path) not in classify.PRIVATE_FOLDERS]
        for path in classify.outermost_first(rest):  # so that moving a folder moves all that is named in it
            if not _holder(survey, path):
                self._mount(survey, path, any(wanted[named] and is_within(named, path) for named in rest))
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
            folder = script.resolve().parent if script.is_symlink() else script.parent  # where Python imports from
            if script.is_file() and not known and not self._in_image(script) and not holds_home(folder):
                roots.append(_root_as_named(folder))
        return roots

    def _freeze(self, roots: Sequence[Path]) -> FrozenCode:
        never = [*self.never, *filter(None, [self.environment])]
        linked_files = map(hostpath.unfollowed, filter(os.path.isfile, self.named.paths))
        return freeze_code(
            roots,
            include=self.draft.written.code.include,
            exclude=self.draft.written.code.exclude,
            named={*(Path(os.path.realpath(path)) for path in self.named.paths), *linked_files},
            never={*(Path(os.path.realpath(p)) for p in never), *(Path(p.source) for p in self.declared)},
            store=self.store,
            scanner=self.scanner,
            reporter=self.reporter,
        )

    def _in_image(self, path: Path) -> bool:
        return classify.is_system(path) or bool(self.environment and is_within(path, self.environment))

    def _is_code_folder(self, path: Path) -> bool:
        declared = any(is_within(os.path.realpath(path), known.source) for known in self.declared)
        is_code = kinds.is_python_project(str(path)) or kinds.is_flat_code_folder(path)
        return is_code and not (declared or self._in_image(path) or holds_home(path))

    def _named_by_hydra(self) -> Iterator[Path]:
        workdir = self.draft.workdir
        configs = discover.hydra_configs([workdir, *(script.parent for script in self.named.scripts)])
        return (path for path in discover.through_configs(configs, workdir) if os.path.isdir(path.parent))

    def _is_loose_code(self, path: Path) -> bool:
        is_code = kinds.is_small_config(path) or (os.path.isfile(path) and kinds.is_source(path.name))
        return is_code and not kinds.is_private(path)

    def _frozen_file(self, path: Path) -> FrozenFile:
        self.scanner.scan_file(path)
        return FrozenFile(
            blob=self.store.add(path.read_bytes()),
            mount_points=tuple(dict.fromkeys([os.path.realpath(path), str(path)])),
            executable=os.access(path, os.X_OK),
            modified=path.stat().st_mtime_ns,
        )

    def _mount(self, survey: Survey, path: Path, required: bool, is_private: bool = False) -> None:
        if not any(known.path == str(path) for known in survey.paths):
            name = classify.free_name(path, [known.name for known in survey.paths])
            found = classify.describe(path, name, links=survey.code.outside_links)
            is_private = is_private or (os.path.isfile(path) and kinds.is_private(path))
            survey.paths.append(
                found.model_copy(update={"required": required and found.required, "private": is_private})
            )

    def _redescribed(self, path: HostPath, code: FrozenCode) -> HostPath:
        frozen_links = [link for link in Path(path.path).parents if link.is_symlink() and _is_frozen(link, code)]
        return classify.describe(Path(path.path), path.name, path.kind, [*code.outside_links, *frozen_links])


def _root_as_named(folder: Path) -> Path:
    root = find_root(folder)
    return next((name for name in (folder, *folder.parents) if name.resolve() == root), root)


def _holder(survey: Survey, path: Path, inside: Sequence[str] = ("/",)) -> HostPath | None:
    """The mount through which a run already sees `path`."""
    whole = (known for known in survey.paths if known.kind not in ("missing", "prefix", "absent"))
    near = (known for known in whole if any(is_within(known.path, folder) for folder in inside))
    return next((known for known in near if is_within(path, known.path)), None)


def _link_target(link: Path) -> Path:
    return hostpath.absolute(os.readlink(link), link.parent)


def _is_frozen(path: Path, code: FrozenCode) -> bool:
    inside = any(is_within(path.parent, point) for root in code.roots for point in root.mount_points)
    return inside and not any(is_within(path, other) for other in code.in_place)


def _is_in_left_out_folder(path: Path, code: FrozenCode) -> bool:
    above = {*Path(os.path.realpath(path)).parents, *map(hostpath.unfollowed, path.parents)}
    return any(left.path in above for left in code.left_out)
