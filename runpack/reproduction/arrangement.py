"""Lays out a reproduction's paths so that it writes only to its own folder.

These are the paths that it declared, and if it was isolated those that it named. noted_paths.py adds the others.
What the original only read is mounted read-only. Where it wrote, or could have, the reproduction gets a stand-in.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.base.walk import Tree
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import FOLDER, Changes
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.paths import inputs, resolve
from runpack.paths.fingerprint import fingerprint
from runpack.paths.input_changes import touched_since
from runpack.paths.inputs import is_named_by_site, tree_of
from runpack.paths.resolve import Layout
from runpack.recipe.site import Site
from runpack.reproduction.experiment import Experiment
from runpack.reproduction.stand_ins import FOLDER_NAME, PrivateLayout, StandIn, by_listing, by_times
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Binding, Flags, Input, Record, Written
from runpack.runs.results.span import Span


@dataclass(frozen=True)
class Arranger:
    """Decides, for each path of the original run, between a read-only mount and a stand-in."""

    original: Experiment
    bundle: Bundle
    home: Home
    asked: Flags  # only what this command line adds to the original's flags
    folder: RunFolder
    reporter: Reporter

    @property
    def _record(self) -> Record:
        return self.original.ended().record

    @property
    def _site(self) -> Site:
        """The site, less the paths for which the original's `--path` beat the site, and still can."""
        flags = self._record.flags.paths if self.original.is_own else {}
        given = {key for key, path in flags.items() if os.path.exists(path)}
        beaten = {
            key
            for path in self.bundle.manifest.paths
            for key in (path.name, path.path)
            if given & {path.name, path.path}
        }
        site = self.home.site
        return site.model_copy(update={"paths": {key: path for key, path in site.paths.items() if key not in beaten}})

    def arrange(self) -> PrivateLayout:
        # Mounts, and paths that the site names, are looked up as for any run. They get their stand-ins below.
        unshared = [binding for binding in self._record.walked if not kind_of(binding).is_shared]
        recorded = [b for b in unshared if not is_named_by_site(b, self._record.site)]
        private = [binding for binding in recorded if self._needs_stand_in(binding)]
        # A stand-in inside a folder would hide that folder's other files, unless both are stand-ins.
        private += [b for b in recorded if b not in private and self._may_stand_in(b) and _holds_any(b, private)]
        stand_ins = [self._stand_in(binding, self._place_of(binding)) for binding in private]

        located = self._locate([binding for binding in recorded if binding not in private], private)
        to_come = [binding.path for binding in private if kind_of(binding).is_to_come and binding.path]
        shared: list[Binding] = []
        for binding in located.shared:
            is_new = binding.name not in self._record.inputs  # a new flag names it
            kind = kind_of(binding)
            is_for_all_runs = kind.is_shared or kind.is_cache or is_named_by_site(binding, self.home.site)
            if kind.is_cache and self.original.ended().used:  # the notes say what it needs of that
                continue
            if binding.read_only or (self._record.home and kind.is_discovered):
                shared.append(binding)
            elif is_for_all_runs:
                stand_ins.append(self._stand_in(binding, tree_of(binding).top))
            elif kind.is_to_come and is_new:
                stand_ins.append(self._empty(binding))
            elif not any(is_within(binding.path or "", path) for path in to_come):
                shared.append(binding.model_copy(update={"read_only": True}))
        stand_ins += [self._empty(binding) for binding in self._absent_mounts()]

        own = [binding for stand_in in stand_ins for binding in (stand_in.binding, *stand_in.mounts)]
        known = {s.binding.name: self._input(s) for s in stand_ins if not self._is_cache(s.binding)}
        known |= {b.name: found for b in shared if kind_of(b).is_discovered and (found := self._unlisted(b))}
        return PrivateLayout((*shared, *own), located.own_outputs, located.starting_from, stand_ins, known)

    def _is_cache(self, binding: Binding) -> bool:
        return inputs.is_cache(binding, self.bundle.recipe, self.home.site)

    def _unlisted(self, binding: Binding) -> Input | None:
        """For a path that was too large to fingerprint: what its files' times say has changed since."""
        known = self._record.inputs.get(binding.name)
        if self._record.home or not known or known.fingerprint or binding.private:
            return None
        tree = tree_of(binding, known.left_out)
        return Input(path=tree.top, left_out=known.left_out, since_original=self._touched(tree))

    def _touched(self, tree: Tree) -> Changes:
        with self.reporter.task(f"Looking for changes in {tree.top}"):
            return Changes.of(touched_since(tree, self._record.inputs_checked, Span.recorded(self._record)))

    def _moved(self, binding: Binding) -> Path | None:
        site_paths = {} if kind_of(binding).is_per_run else self._site.paths
        named = (given.get(key) for given in (self.asked.paths, site_paths) for key in _keys(binding))
        return next(map(Path, filter(None, named)), None)

    def _may_stand_in(self, binding: Binding) -> bool:
        return kind_of(binding).is_discovered and bool(self._record.inputs[binding.name].fingerprint)

    def _needs_stand_in(self, binding: Binding) -> bool:
        before, written = self._record.inputs[binding.name], binding.name in self._record.written
        kind = kind_of(binding)
        if binding.read_only:
            return False
        if kind.is_per_run and before.fingerprint and not before.fingerprint.listing.size:
            return bool(self._moved(binding))  # or it is like any output, of which each run has its own
        if before.fingerprint:
            return written or kind.is_to_come or kind.is_per_run or not before.fingerprint.files
        if moved := self._moved(binding):
            return kind.is_per_run or (moved.is_dir() and not os.listdir(moved))
        return written or kind.is_per_run

    def _place_of(self, binding: Binding) -> str:
        """Where a path of the original's is on this host."""
        moved, prefix = self._moved(binding), tree_of(binding).prefix
        return str(moved.parent if moved.name == prefix else moved) if moved else self._record.inputs[binding.name].path

    def _stand_in(self, binding: Binding, top: str) -> StandIn:
        """A stand-in with what `top` held before the original ran, as far as that is still there."""
        known, span = self._record.inputs.get(binding.name, Input(path=top)), Span.recorded(self._record)
        origin, private = Tree(top, tree_of(binding).prefix, known.left_out), self._private(binding)
        is_same_place = not self._moved(binding)
        if not known.fingerprint:
            own = {*map(os.path.realpath, (self.home.store.root, self.home.runs, self.folder.path))}
            left_out = {*origin.left_out, *(path[len(top) + 1 :] for path in own if is_within(path, top))}
            hides = is_same_place and not self._is_cache(binding)
            return by_times(private, replace(origin, left_out=left_out), span, hides_results=hides)

        before = {item.path: item for item in self.original.listed(known.fingerprint)}
        held_files = any(item.digest != FOLDER for item in before.values())
        if held_files and not os.path.exists(top) and not kind_of(binding).is_shared:
            raise RunpackError(
                f'path "{binding.name}" is missing: {top}',
                f"If it is elsewhere: runpack reproduce {self.original.label} --path {binding.name}=NEW_PATH",
            )
        replaced = self._record.written.get(binding.name, Written()).replaced
        return by_listing(private, origin, before, replaced, is_same_place)

    def _input(self, stand_in: StandIn) -> Input:
        origin, name = stand_in.origin, stand_in.binding.name
        found = fingerprint(
            origin, inputs.effort_for(stand_in.binding, self.bundle.manifest), self.home.store, self.reporter
        )
        known = self._record.inputs.get(name)
        is_unlisted, is_shared = known and not known.fingerprint, kind_of(stand_in.binding).is_shared
        return Input(
            path=origin.top,
            fingerprint=None if is_unlisted else found,
            left_out=tuple(path for path in origin.left_out if path not in stand_in.hidden),
            since_original=self._touched(origin) if is_unlisted and not is_shared else Changes(),
            forgotten=tuple(stand_in.forgotten),
        )

    def _private(self, binding: Binding) -> Binding:
        """`binding` with a source in the run folder. That repeats its mount point, so stand-ins nest as mounts do."""
        source = f"{self.folder.path}/{FOLDER_NAME}{binding.mount_points[0]}"
        return binding.model_copy(update={"source": source, "read_only": False})

    def _empty(self, binding: Binding) -> StandIn:
        private = self._private(binding)
        return StandIn(private, Tree(tree_of(private).top))

    def _host_path(self, path: HostPath) -> HostPath:
        """Where the original found it, if that is still there."""
        used = next((b for b in self._record.bindings if (b.name, b.kind) == (path.name, path.kind)), None)
        if not used or kind_of(path).is_per_run or not os.path.exists(used.source) or f"/{FOLDER_NAME}/" in used.source:
            return path
        points = used.mount_points if self.original.is_own else path.mount_points
        return path.model_copy(update={"source": used.source, "mount_points": points})

    def _absent_mounts(self) -> list[Binding]:
        mounts = (self._host_path(path) for path in self.bundle.manifest.paths if kind_of(path).is_shared)
        found = (
            Binding(name=p.name, kind=p.kind, source=p.source, mount_points=p.mount_points, path=p.path) for p in mounts
        )
        return [binding for binding in found if not self._moved(binding) and not os.path.exists(binding.source)]

    def _locate(self, shared: Sequence[Binding], private: Sequence[Binding]) -> Layout:
        """Locate the original run's paths as if they were the bundle's, less those that have a stand-in."""
        absent = self._absent_mounts()
        for binding in absent:
            self.reporter.warn(f'mount "{binding.name}" ({binding.source}) is not here, so the run gets an empty one.')
        taken = {binding.name for binding in (*private, *absent)}
        built = {path.name: path for path in self.bundle.manifest.paths if path.name not in taken}
        listed = {name: self._host_path(path) for name, path in built.items() if kind_of(path).is_declared}
        for binding in shared:
            if kind_of(binding).is_discovered or (kind_of(binding).is_per_run and binding.read_only):
                listed[binding.name] = _as_host_path(binding, built.get(binding.name))
        keys = {key for binding in private for key in _keys(binding)}
        moved = {key: path for key, path in self.asked.paths.items() if key not in keys}
        results = self.asked.path_runs
        if (
            (start := self._record.flags.paths.get("output"))
            and "." not in self._record.inputs
            and "output" not in built
        ):
            moved.setdefault("output", self._checked_start(start))
            results = {"output": ""} | results if "output" not in self.asked.paths else results
        manifest = self.bundle.manifest.model_copy(update={"paths": tuple(listed.values())})
        try:
            located = resolve.locate(
                replace(self.bundle, manifest_json=manifest.to_json(), file=Path(self.original.label)),
                self._site,
                self.asked.model_copy(update={"paths": moved, "path_runs": results}),
                self.reporter,
                pinned=True,
            )
        except RunpackError as error:
            raise RunpackError(error.message, error.hint.replace("runpack run ", "runpack reproduce ")) from None
        for binding in located.written_in_place:
            raise RunpackError(
                f"a reproduction does not write to {binding.source}", "Leave out that --path, and choose a --run-dir."
            )
        return replace(located, own_outputs=tuple(path for path in located.own_outputs if path.name not in taken))

    def _checked_start(self, start: str) -> str:
        """0.1.0 recorded the other run's folder, and not that of its results."""
        if "output" not in self.asked.paths and not (self.original.is_own and os.path.exists(start)):
            raise RunpackError(
                f"run {self._record.id} started with the output of another run, {start}",
                "Reproduce that one first, and name the result with --path output=RUN.",
            )
        folder = RunFolder(Path(start))
        return str(folder.output) if folder.record.exists() else start


def _keys(binding: Binding) -> list[str]:
    """How `--path` can name it."""
    return ["output" if binding.name == resolve.OUTPUT else binding.name, *filter(None, [binding.path])]


def _holds_any(outer: Binding, others: Sequence[Binding]) -> bool:
    inner = (point for other in others for point in other.mount_points)
    return any(is_within(point, around) for point in inner for around in outer.mount_points)


def _as_host_path(binding: Binding, built: HostPath | None) -> HostPath:
    kind = "input" if kind_of(binding).is_per_run else binding.kind
    named = {"path": binding.path or binding.mount_points[-1], "required": built.required if built else True}
    return HostPath.model_validate(binding.model_dump() | named | {"kind": kind})
