"""Gives a reproduction what the watcher saw the original use, wherever it lay, and none of the host to write to."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.agent import layout as in_container
from runpack.base.files import is_within, write_atomically
from runpack.base.report import Reporter, counted
from runpack.base.walk import MAX_DEPTH
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import Changes
from runpack.bundle.path_kinds import kind_of
from runpack.paths import lending
from runpack.paths.classify import is_mountable, is_of_kernel
from runpack.paths.inputs import Mounted, tree_of
from runpack.paths.lending import Lent
from runpack.paths.view import HostView
from runpack.reproduction import replica as replicas
from runpack.reproduction.earlier_state import UNREADABLE, Content, EarlierState, Folder, HostFile, Link, Node, Rewinder
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.relocation import Relocation, followed
from runpack.reproduction.replica import Replica
from runpack.reproduction.stand_ins import PrivateLayout
from runpack.runs.files import UNDECLARED, Files, holder_of, upwards
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Binding, Input

_NAMED = 20
_FEW = 10


class NotedPaths:
    """The paths that the original's bindings do not account for. Of a run that saw the host, all but the declared."""

    def __init__(
        self, original: Experiment, bundle: Bundle, home: Home, is_trusted: bool, folder: RunFolder, reporter: Reporter
    ) -> None:
        self._original, self._bundle, self._home, self._folder = original, bundle, home, folder
        self._record, self._reporter = original.ended().record, reporter
        self._files = original.ended().used or Files()
        paths: list[Mounted] = [*bundle.manifest.paths, *self._record.bindings]
        undeclared = [path for path in paths if self._record.home and kind_of(path).is_discovered]
        self._others_keys = {key for path in paths if path not in undeclared for key in (path.name, path.path)}
        self._relocation = Relocation(self._files, undeclared, home, is_trusted, f"runpack reproduce {original.label}")
        self._code_points = {point: root for root in bundle.manifest.code for point in root.mount_points}
        self._points = set(filter(_can_be_rebuilt, self._files.places))
        self._bound: set[str] = set()  # the mount points of the other bindings

    def take_moves(self, asked: Mapping[str, str]) -> dict[str, str]:
        """Apply the site's `paths` and those of `asked` that name one of these. Returns the rest of `asked`."""
        moves = sorted((self._home.site.paths | dict(asked)).items(), key=lambda move: move[0].count("/"))
        own = [key for key, _ in moves if key not in self._others_keys and self._relocation.knows(key)]
        for key, target in moves:
            is_beaten = key not in asked and self._original.is_own and key in self._record.flags.paths
            if key in own and not is_beaten:
                self._relocation.move(key, target)
        return {key: target for key, target in asked.items() if key not in own}

    def added_to(self, layout: PrivateLayout) -> PrivateLayout:
        loose = [binding for binding in layout.shared if self._is_left_to_notes(binding)]
        shared = [binding for binding in layout.shared if binding not in loose]
        others: list[Mounted] = [*shared, *layout.own_outputs]
        self._bound = {point for path in others for point in path.mount_points}
        open_folders = {*self._site_binds(), *self._unnoted(loose)}
        taken = {*self._bound, *self._bundle.manifest.frozen_points}
        code = self._code()
        own_folders = [*map(str, (self._home.store.root, self._home.runs, self._folder.path)), *taken]
        rewinder = Rewinder(self._files, self._relocation, self._is_shown, self._home.store, self._reporter)
        state = rewinder.rewind(code, [os.path.realpath(folder) for folder in own_folders])
        self._make_room(state, loose)

        roots = [
            point for point in self._points if self._is_noted(point) and not self._is_noted(os.path.dirname(point))
        ]
        if self._record.home and self._relocation.is_trusted and not self._has_full_notes:
            open_folders.update(roots)
        replica = Replica(state, self._files, self._relocation, taken, self._folder.path)
        replica.lay_out(roots, open_folders)
        lent = list(self._lent(state, replica))
        if not self._relocation.is_trusted and (copied := replica.copied):
            more = f" and {len(copied) - _FEW:,} more" if len(copied) > _FEW else ""
            self._reporter.note(f"gets a copy of: {', '.join(copied[:_FEW])}{more}")
        if state.withheld:
            self._reporter.note(
                f"The run is not given {counted(len(state.withheld), 'path')} that may hold your keys or settings, "
                f"such as {state.withheld[0]}. To give it one, name it with --path."
            )
        return NotedLayout(
            tuple(replicas.with_submounts([*shared, *replica.bindings()], taken)),
            layout.own_outputs,
            layout.starting_from,
            layout.stand_ins,
            {**layout.inputs, **self._inputs(state, replica)},
            replica,
            self._origins(layout),
            code,
            self._folder,
            home=self._record.home,
            shell_variables=self._record.shell_variables,
            lent=() if self._record.parent else lent,
        )

    @property
    def _has_full_notes(self) -> bool:
        return self._record.state == "completed" and not self._files.unwatched

    def _code(self) -> dict[str, Content]:
        """With its old time, which is what bytecode goes by."""
        times = {entry.path: entry.before.modified for entry in self._files.entries if entry.before}
        copies = self._original.unfrozen_code().items()
        return {p: Content(copy.size, times.get(p), copy, mode=0o755) for p, copy in copies if self._is_shown(p)}

    def _is_left_to_notes(self, binding: Binding) -> bool:
        kind, is_in_place = kind_of(binding), binding.mount_points == (binding.source,)
        return bool(self._record.home) and (kind.is_discovered or (kind.is_link_target and is_in_place))

    def _is_noted(self, path: str) -> bool:
        """Whether the run gets that path from a replica of the host's folders."""
        frozen = self._bundle.manifest.frozen_points
        innermost = next((folder for folder in upwards(path) if folder in self._points or folder in frozen), None)
        return innermost in self._points and innermost not in frozen and not holder_of(path, self._bound)

    def _is_shown(self, path: str) -> bool:
        """The same, or through a link in its copy of the code."""
        is_lent = holder_of(path, self._code_points) and not holder_of(path, self._bound)
        return path.count("/") <= MAX_DEPTH and (self._is_noted(path) or bool(is_lent and self._record.home))

    def _add_place(self, point: str, source: str) -> None:
        if not holder_of(point, self._relocation.moved):
            self._relocation.places[point] = source
        self._points.add(point)

    def _site_binds(self) -> Iterator[str]:
        """They may hold what no note names, such as libraries."""
        for bind in self._home.site.mounts:
            target = posixpath.normpath(bind.target)
            if os.path.exists(bind.source) and not is_of_kernel(target):
                self._add_place(target, bind.source)
                self._relocation.grant(bind.source, even_home=True)
                yield target

    def _unnoted(self, loose: Sequence[Binding]) -> Iterator[str]:
        """What this command line has added, and where the links in the declared paths lead."""
        known = {binding.path for binding in self._record.bindings}
        for binding in loose:
            kind = kind_of(binding)
            if kind.is_link_target or binding.path not in known:
                for point in binding.mount_points:
                    point = followed(point, self._files.links)
                    self._add_place(point, binding.source)
                    yield from [point] * (not kind.is_to_come)
                if not kind.is_link_target:
                    self._relocation.grant(binding.source)

    def _make_room(self, state: EarlierState, loose: Sequence[Binding]) -> None:
        """A home to write to, and the folders in which this command line's new paths are to come."""
        folders = [point for binding in loose if kind_of(binding).is_to_come for point in binding.mount_points]
        for folder in (followed(path, self._files.links) for path in (*folders, *filter(None, [self._files.home]))):
            state.nodes.setdefault(folder, Folder())
            state.unlike_host.add(folder)

    def _lent(self, state: EarlierState, replica: Replica) -> Iterator[Lent]:
        """The ignored files of the checkout: those that the original used, and for the user's own run the others."""
        view, lent = HostView(self._bundle, ()), dict[str, Lent]()
        links: set[str] = set()
        for path, node in sorted(state.nodes.items(), key=lambda item: item[0].split("/")):
            if self._is_noted(path) or not (point := holder_of(path, self._code_points)) or path == point:
                continue
            members, place = view.members(self._code_points[point]), self._relocation.where(path)
            above = [folder[len(point) + 1 :] for folder in upwards(path) if len(folder) > len(point)]
            # Unpacking must not pass through a link, and the paths may be a stranger's.
            if holder_of(path, links) or any(name in members and not members[name].isdir() for name in above):
                continue
            name = self._code_points[point].name + path[len(point) :]
            if isinstance(node, Link) or (isinstance(node, Folder) and not node.is_whole):
                lent[name] = Lent(name, None, 0) if isinstance(node, Folder) else Lent(name, node.text, 0)
            elif isinstance(node, Content) or self._is_withheld(node, place):
                lent[name] = Lent(
                    name, replica.lend(path, node if isinstance(node, Content) else Content(mode=UNREADABLE)), 0
                )
            else:
                lent[name] = Lent(name, replica.borrow(place), 0)
            links.update([path] if lent[name].link else [])
        earlier = lending.saved(self._original.run.whole_folder) if self._original.run else []
        kept = {item.path: item for item in earlier if self._original.is_own}
        for item in kept.values():
            place = (item.link or "").removeprefix(in_container.BORROWED)
            if place != (item.link or "") and item.path not in lent and os.path.exists(place):
                lent[item.path] = item._replace(link=replica.borrow(place))
        merged = kept | {name: item._replace(modified=kept.get(name, item).modified) for name, item in lent.items()}
        shown = {f"/{name}" for name, item in merged.items() if item.link}
        for name in sorted(merged):
            if not holder_of(posixpath.dirname(f"/{name}"), shown):
                yield merged[name]

    def _is_withheld(self, node: Node, place: str) -> bool:
        is_unnamed = isinstance(node, HostFile) and not node.is_named and not self._relocation.is_trusted
        return is_unnamed or bool(self._relocation.danger(place))

    def _inputs(self, state: EarlierState, replica: Replica) -> dict[str, Input]:
        where = self._relocation.where
        added = {path: "added" for path in sorted(state.additions) if holder_of(path, replica.mounted)}
        changes = {
            where(path.rstrip("/")) + "/" * path.endswith("/"): how for path, how in (state.changes | added).items()
        }
        found = {path: Input(path=where(path), forgotten=("",)) for path in state.forgotten[:_NAMED]}
        if changes:
            found[UNDECLARED] = Input(
                path=posixpath.commonpath(list(changes)), since_original=Changes.of(changes.items())
            )
        return found

    def _origins(self, layout: PrivateLayout) -> Files:
        places = {point: place for point, place in self._relocation.places.items() if not holder_of(point, self._bound)}
        for stand_in in layout.stand_ins:
            below = tree_of(stand_in.binding).top[len(stand_in.binding.source) :]
            places |= {point + below: stand_in.origin.top for point in stand_in.binding.mount_points}
        return Files(places=places, names=self._files.names, caches=self._files.caches, spans=self._files.spans)


@dataclass(frozen=True)
class NotedLayout(PrivateLayout):
    replica: Replica
    origins: Files
    code: Mapping[str, Content]  # that the original loaded from outside its bundle
    folder: RunFolder

    def make_folders(self) -> None:
        super().make_folders()
        self.replica.fill()
        write_atomically(self.folder.origins, self.origins.to_json())
        for path, content in self.code.items():  # so the job knows it for the original's, though the file is new
            self.folder.unfrozen.mkdir(0o700, exist_ok=True)
            copy = Path(f"{self.folder.unfrozen}{path}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            replicas.write(content, copy)


def _can_be_rebuilt(point: str) -> bool:
    is_in_home = is_within(point, in_container.HOME) and point != in_container.HOME
    return is_in_home or point == "/opt" or is_mountable(Path(point))
