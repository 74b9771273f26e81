"""Freezes a recipe's code, and sorts every other path that it names into frozen, mounted or left out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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
from runpack.freeze.learned import Learned, sources_in
from runpack.freeze.named_paths import Mentions
from runpack.paths import classify, filetypes
from runpack.paths.classify import Classifier
from runpack.paths.need import BUILD, RECIPE, Need
from runpack.recipe.draft import Draft

_MOST_LEARNED = 200  # loose files; each is a mount


class Survey(NamedTuple):
    """What a build made of each path: frozen as code or as a loose file, or left on the host."""

    code: FrozenCode
    paths: list[HostPath]
    named: Sequence[Path]
    files: dict[Path, FrozenFile]


@dataclass(frozen=True)
class Surveyor:
    """Freezes a recipe's code, and hands the paths that stay on the host to the classifier."""

    draft: Draft
    declared: Sequence[Need]
    named: Mentions
    environment: Path | None  # the active one, if the image is made of it
    installed_sources: Sequence[Path]
    never: Sequence[Path]
    store: Store
    scanner: Scanner
    reporter: Reporter
    learned: Learned = field(default_factory=Learned)

    def freeze(self) -> FrozenCode:
        """Put the code roots in the store."""
        roots = self._roots()
        while True:  # code that a symlink leads to is code too
            code = self._freeze(roots)
            linked = [_link_target(link) for link in code.outside_links]
            more = [path for path in linked if path not in roots and self._is_code_folder(path)]
            if not more:
                return code
            roots += more

    def sort_paths(self, code: FrozenCode, image: FrozenImage) -> Survey:
        """Freeze or classify each path that `code` and `image` do not hold. Earlier ones get the plainer names."""
        points = [point for root in code.roots for point in root.mount_points]
        classifier = Classifier(is_portable=True, frozen=points, links=code.outside_links)
        self._add_declared(classifier, code)
        for need in self._kept_in_place(code, image):
            classifier.add(need)

        mentioned = self._mentioned(code, image)
        _add_left_out(classifier, mentioned, code)
        outside = [need for need in mentioned if not classifier.is_frozen(need.path)]
        loose = [need.path for need in outside if self._is_loose_code(need.path) and not classifier.covers(need.path)]
        loose += [path for path in self.named.sourced if not (classifier.is_frozen(path) or image.has_in_a_layer(path))]
        loose += [*code.pinned, *image.loose_files, *self._learned_files(code, image)]
        files = {path: self._frozen_file(path) for path in loose}
        classifier.add_uncovered([n for n in outside if n.path not in files and classify.is_mountable(n.path)])
        return Survey(code, classifier.paths, self.named.paths, files)

    def _learned_files(self, code: FrozenCode, image: FrozenImage) -> list[Path]:
        """The unfrozen code of earlier runs that no root has taken, such as what lies in a declared mount."""
        unfrozen = [*map(str, code.in_place), *(str(left.path) for left in code.left_out)]
        unfrozen += [need.real_path for need in self.declared]
        frozen = [part.mount_points[0] for part in code.roots] + [part.mount_points[0] for part in image.image.layers]

        def is_live(path: Path) -> bool:
            around = [place for place in (*frozen, *unfrozen) if is_within(path, place)]
            return not around or max(around, key=len) not in frozen

        files = [file for package in filter(is_live, self.learned.packages) for file in sources_in(package)]
        files += [file for file in self.learned.files if is_live(file) and not self._in_image(file)]
        if len(files) > _MOST_LEARNED:
            self.reporter.warn(f"{files[_MOST_LEARNED]} and other code stays unfrozen. Add its folder to `code`.")
        return files[:_MOST_LEARNED]

    def _add_declared(self, classifier: Classifier, code: FrozenCode) -> None:
        for need in self.declared:
            if need.real_path in classifier.frozen:
                raise RunpackError(f'"{need.name}" is the code folder {need.path} itself', "Name a folder inside it.")
            classifier.add(need, [link for link in need.path.parents if link.is_symlink() and _is_frozen(link, code)])

    def _kept_in_place(self, code: FrozenCode, image: FrozenImage) -> Iterator[Need]:
        """What lies in the code or the environment but was not frozen with it, such as data and credentials."""
        named = [os.path.realpath(path) for path in self.named.paths]
        for path in code.in_place:
            real = os.path.realpath(path)
            is_named = any(is_within(other, real) for other in named)
            yield Need(path, RECIPE if is_named else BUILD, is_private=path in code.private)
        yield from (Need(path, BUILD, is_private=True) for path in image.private)

    def _mentioned(self, code: FrozenCode, image: FrozenImage) -> list[Need]:
        """The paths outside the image that the recipe and the code's symlinks lead to."""
        hinted = map(_link_target, code.outside_links)
        named_by = dict.fromkeys(hinted, BUILD) | dict.fromkeys(self.named.paths, RECIPE)
        return [
            Need(path, requester)
            for path, requester in named_by.items()
            if not classify.is_system(path) and not image.has_in_a_layer(path)
        ]

    def _roots(self) -> list[Path]:
        draft = self.draft
        written = [draft.path(root, "code") for root in draft.written.code.roots]
        roots = written or list(map(_root_as_named, dict.fromkeys([draft.workdir, draft.folder])))
        if draft.written.script:  # it may be submitted from anywhere, and change to its project itself
            roots = [
                root for root in (*roots, *map(_root_as_named, self.named.entered)) if not holds_home(root.resolve())
            ]
        elif not any(is_within(draft.workdir.resolve(), root.resolve()) for root in roots):
            raise RunpackError(f"the working folder {draft.workdir} is in no code root", "Add it to `code`.")
        importable = [path for path in self.named.import_folders if path.is_dir() and not self._in_image(path)]
        roots += [*self.installed_sources, *importable]
        taken = [*map(os.path.realpath, roots), *(need.real_path for need in self.declared)]
        packages = (path for path in self.learned.packages if not self._in_image(path))
        roots += [path for path in packages if not any(is_within(path, other) for other in taken)]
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
            never={*(Path(os.path.realpath(p)) for p in never), *(Path(need.real_path) for need in self.declared)},
            store=self.store,
            scanner=self.scanner,
            reporter=self.reporter,
        )

    def _in_image(self, path: Path) -> bool:
        is_installed = path.name.endswith("-packages") and path in map(
            Path, os.environ.get("PYTHONPATH", "").split(":")
        )
        return classify.is_system(path) or bool(
            self.environment and (is_installed or is_within(path, self.environment))
        )

    def _is_code_folder(self, path: Path) -> bool:
        declared = any(is_within(os.path.realpath(path), need.real_path) for need in self.declared)
        is_code = filetypes.is_python_project(str(path)) or filetypes.is_flat_code_folder(path)
        return is_code and not (declared or self._in_image(path) or holds_home(path))

    def _is_loose_code(self, path: Path) -> bool:
        is_code = filetypes.is_small_config(path) or (os.path.isfile(path) and filetypes.is_source(path.name))
        return is_code and not filetypes.is_private(path)

    def _frozen_file(self, path: Path) -> FrozenFile:
        self.scanner.scan_file(path)
        return FrozenFile(
            blob=self.store.add(path.read_bytes()),
            mount_points=tuple(dict.fromkeys([os.path.realpath(path), str(path)])),
            executable=os.access(path, os.X_OK),
            modified=path.stat().st_mtime_ns,
        )


def _add_left_out(classifier: Classifier, needs: Sequence[Need], code: FrozenCode) -> None:
    """Mount what is named in a folder that the code leaves out, such as checkpoints/best.pt, for the run to read."""
    for need in needs:
        if _is_in_left_out_folder(need.path, code) and not classifier.covers(need.path, inside=classifier.frozen):
            for file in classify.existing_files(need.path):
                classifier.add(Need(file, need.named_by))


def _root_as_named(folder: Path) -> Path:
    root = find_root(folder)
    return next((name for name in (folder, *folder.parents) if name.resolve() == root), root)


def _link_target(link: Path) -> Path:
    return hostpath.absolute(os.readlink(link), link.parent)


def _is_frozen(path: Path, code: FrozenCode) -> bool:
    inside = any(is_within(path.parent, point) for root in code.roots for point in root.mount_points)
    return inside and not any(is_within(path, other) for other in code.in_place)


def _is_in_left_out_folder(path: Path, code: FrozenCode) -> bool:
    above = {*Path(os.path.realpath(path)).parents, *map(hostpath.unfollowed, path.parents)}
    return any(left.path in above for left in code.left_out)
