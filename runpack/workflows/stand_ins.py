"""Lays out a reproduction's paths so that it can write only to its own folder and to declared mounts.

What the original only read is mounted read-only. Where it wrote, the reproduction gets a stand-in: a private
folder with what was there before, large files as links into a read-only mount, and none of the original's results.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.agent.layout import ROOT
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import FOLDER, Item
from runpack.bundle.paths import UNDECLARED_KINDS, HostPath
from runpack.capture.fingerprint import fingerprint
from runpack.capture.walk import Found, Tree
from runpack.errors import RunpackError
from runpack.execute import bindings
from runpack.execute.bindings import Layout
from runpack.files import is_within
from runpack.home import Home
from runpack.recipe.site import Site
from runpack.report import Reporter
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding, Flags, Input, Record, Written
from runpack.workflows import inputs
from runpack.workflows.experiment import Experiment
from runpack.workflows.inputs import tree_of

FOLDER_NAME = "stand-ins"

_COPIED_BYTES = 64 << 10


@dataclass(frozen=True)
class StandIn:
    binding: Binding  # its source is the private folder
    origin: Tree  # where what it starts with lies on this host
    content: Sequence[Found] = ()
    replaced: Sequence[str] = ()  # files that the program will write again

    @property
    def mounts(self) -> Iterator[Binding]:
        """What its links lead to."""
        name, top = self.binding.name, os.path.realpath(self.origin.top)
        if any(not found.is_folder for found in self.content):
            yield Binding(name=name, kind="origin", source=top, mount_points=(self._origin_point,), read_only=True)
            for target in sorted({os.path.realpath(found.location) for found in self.content if not found.is_folder}):
                if not is_within(target, top):
                    yield Binding(name=name, kind="link", source=target, mount_points=(target,), read_only=True)

    @property
    def _origin_point(self) -> str:
        return f"{ROOT}/before/_{self.binding.name}"

    def place_of(self, found: Found) -> Path:
        return Path(tree_of(self.binding).top, found.path)

    def link_for(self, found: Found) -> str | None:
        """None for a file that is copied."""
        if not found.path or found.path in self.replaced or found.status.st_size <= _COPIED_BYTES:
            return None
        real, top = os.path.realpath(found.location), os.path.realpath(self.origin.top)
        return self._origin_point + real[len(top) :] if is_within(real, top) else real


@dataclass(frozen=True)
class PrivateLayout(Layout):
    stand_ins: Sequence[StandIn]
    inputs: Mapping[str, Input]  # what the stand-ins start with

    def make_folders(self) -> None:
        """Folders, then files, then links, so that nothing is ever written through a link."""
        super().make_folders()
        content = [(stand_in, found) for stand_in in self.stand_ins for found in stand_in.content]
        for stand_in in self.stand_ins:
            top = Path(tree_of(stand_in.binding).top)
            (top.parent if os.path.isfile(stand_in.origin.top) else top).mkdir(parents=True, exist_ok=True)
        for stand_in, found in content:
            place = stand_in.place_of(found)
            (place if found.is_folder else place.parent).mkdir(parents=True, exist_ok=True)
        for stand_in, found in sorted(content, key=lambda pair: bool(pair[0].link_for(pair[1]))):
            place = stand_in.place_of(found)
            if os.path.lexists(place) or not os.path.isfile(found.location):
                continue
            if link := stand_in.link_for(found):
                place.symlink_to(link)
            else:
                shutil.copy(found.location, place)
                place.chmod(found.status.st_mode & 0o755 | 0o600)
            os.utime(place, ns=(found.status.st_atime_ns, found.status.st_mtime_ns), follow_symlinks=False)


@dataclass(frozen=True)
class Arranger:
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
        """Without the paths for which the original's `--path` beat the site, and still can."""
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
        recorded = self._record.watched
        private = [binding for binding in recorded if self._needs_stand_in(binding)]
        # A stand-in inside a folder would hide that folder's other files, unless both are stand-ins.
        private += [b for b in recorded if b not in private and self._may_stand_in(b) and _holds_any(b, private)]
        stand_ins = [self._stand_in(binding) for binding in private]
        known = {stand_in.binding.name: self._input(stand_in) for stand_in in stand_ins}

        located = self._locate([binding for binding in recorded if binding not in private], private)
        shared: list[Binding] = []
        for binding in located.shared:
            is_new = binding.name not in self._record.inputs  # a new flag or the site names it
            if binding.kind not in UNDECLARED_KINDS or (is_new and not inputs.is_watched(binding, self.home.site)):
                shared.append(binding)
            elif binding.kind == "missing" and is_new:
                stand_ins.append(self._empty(binding))
            elif not any(
                is_within(binding.path or "", other.path or "\0") for other in private if other.kind == "missing"
            ):
                shared.append(binding.model_copy(update={"read_only": True}))
        stand_ins += [self._empty(binding) for binding in self._absent_mounts()]
        own = [binding for stand_in in stand_ins for binding in (stand_in.binding, *stand_in.mounts)]
        return PrivateLayout((*shared, *own), located.own_outputs, located.starting_from, stand_ins, known)

    def _moved(self, binding: Binding) -> Path | None:
        site_paths = {} if binding.kind == "output" else self._site.paths
        named = (given.get(key) for given in (self.asked.paths, site_paths) for key in _keys(binding))
        return next(map(Path, filter(None, named)), None)

    def _may_stand_in(self, binding: Binding) -> bool:
        return binding.kind in UNDECLARED_KINDS and bool(self._record.inputs[binding.name].fingerprint)

    def _needs_stand_in(self, binding: Binding) -> bool:
        before, written = self._record.inputs[binding.name], binding.name in self._record.written
        if binding.read_only:
            return False
        if binding.kind == "output" and before.fingerprint and not before.fingerprint.listing.size:
            return bool(self._moved(binding))  # or it is like any output, of which each run has its own
        if before.fingerprint:
            return written or binding.kind in ("missing", "output") or not before.fingerprint.files
        if moved := self._moved(binding):
            return binding.kind == "output" or (moved.is_dir() and not os.listdir(moved))
        if written or binding.kind == "output":
            raise self._unknowable(binding, "it was too large to fingerprint")
        self.reporter.warn(
            f"{before.path} was too large to fingerprint, so a change in it will go unseen. It is mounted read-only."
        )
        return False

    def _stand_in(self, binding: Binding) -> StandIn:
        known, moved = self._record.inputs[binding.name], self._moved(binding)
        before = {item.path: item for item in self.original.listed(known.fingerprint)} if known.fingerprint else None
        prefix = tree_of(binding).prefix
        top = known.path if not moved else str(moved.parent if moved.name == prefix else moved)
        origin = Tree(top, prefix, known.left_out, only=before or ())
        content = list(origin.walk(follow_links=True)) if before is not None else []
        replaced = self._record.written.get(binding.name, Written()).replaced
        stand_in = StandIn(self._private(binding), origin, content, replaced)
        if before and not moved:
            self._check_known(stand_in, before)
        return stand_in

    def _check_known(self, stand_in: StandIn, before: Mapping[str, Item]) -> None:
        binding, now = stand_in.binding, self._input(stand_in).fingerprint
        held = {item.path: item for item in inputs.listed(now, self.home.store)} if now else {}
        if lost := [path for path in stand_in.replaced if held.get(path) != before.get(path)]:
            raise self._unknowable(binding, f"{lost[0] or 'the file'} was overwritten or removed")
        if any(item.digest != FOLDER for item in before.values()) and not os.path.exists(stand_in.origin.top):
            raise RunpackError(
                f'path "{binding.name}" is missing: {stand_in.origin.top}',
                f"If it is elsewhere: runpack reproduce {self.original.label} --path {binding.name}=NEW_PATH",
            )

    def _input(self, stand_in: StandIn) -> Input:
        effort = inputs.effort_for(stand_in.binding, self.bundle.manifest)
        found = fingerprint(stand_in.origin, effort, self.home.store, self.reporter)
        return Input(path=stand_in.origin.top, fingerprint=found, left_out=tuple(stand_in.origin.left_out))

    def _private(self, binding: Binding) -> Binding:
        """Named by the path in the container, so that stand-ins nest as their mounts do."""
        source = f"{self.folder.path}/{FOLDER_NAME}{binding.mount_points[0]}"
        return binding.model_copy(update={"source": source, "read_only": False})

    def _empty(self, binding: Binding) -> StandIn:
        return StandIn(self._private(binding), Tree(os.devnull))

    def _host_path(self, path: HostPath) -> HostPath:
        """Where the original found it, if that is still there."""
        used = next((b.source for b in self._record.bindings if (b.name, b.kind) == (path.name, path.kind)), "")
        is_there = path.kind != "output" and os.path.exists(used) and f"/{FOLDER_NAME}/" not in used
        return path.model_copy(update={"source": used}) if is_there else path

    def _absent_mounts(self) -> list[Binding]:
        mounts = (self._host_path(path) for path in self.bundle.manifest.paths if path.kind == "mount")
        found = (
            Binding(name=p.name, kind="mount", source=p.source, mount_points=p.mount_points, path=p.path)
            for p in mounts
        )
        return [binding for binding in found if not self._moved(binding) and not os.path.exists(binding.source)]

    def _locate(self, shared: Sequence[Binding], private: Sequence[Binding]) -> Layout:
        """As for a run of a bundle whose paths are the original run's, less those that are taken care of."""
        absent = self._absent_mounts()
        for binding in absent:
            self.reporter.warn(f'mount "{binding.name}" ({binding.source}) is not here, so the run gets an empty one.')
        taken = {binding.name for binding in (*private, *absent)}
        built = {path.name: path for path in self.bundle.manifest.paths if path.name not in taken}
        listed = {name: self._host_path(path) for name, path in built.items() if path.kind not in UNDECLARED_KINDS}
        for binding in shared:
            if binding.kind in UNDECLARED_KINDS or (binding.kind == "output" and binding.read_only):
                listed[binding.name] = _as_host_path(binding, built.get(binding.name))
        keys = {key for binding in private for key in _keys(binding)}
        moved = {key: path for key, path in self.asked.paths.items() if key not in keys}
        if (
            (start := self._record.flags.paths.get("output"))
            and "." not in self._record.inputs
            and "output" not in built
        ):
            moved.setdefault("output", self._checked_start(start))
        manifest = self.bundle.manifest.model_copy(update={"paths": tuple(listed.values())})
        try:
            located = bindings.locate(
                replace(self.bundle, manifest_json=manifest.to_json(), file=Path(self.original.label)),
                self._site,
                self.asked.model_copy(update={"paths": moved}),
                self.reporter,
            )
        except RunpackError as error:
            raise RunpackError(error.message, error.hint.replace("runpack run ", "runpack reproduce ")) from None
        for binding in located.written_in_place:
            raise RunpackError(
                f"a reproduction does not write to {binding.source}", "Leave out that --path, and choose a --run-dir."
            )
        return replace(located, own_outputs=tuple(path for path in located.own_outputs if path.name not in taken))

    def _checked_start(self, run_folder: str) -> str:
        if "output" not in self.asked.paths and not (
            self.original.is_own and RunFolder(Path(run_folder)).record.exists()
        ):
            raise RunpackError(
                f"run {self._record.id} started with the output of another run, {run_folder}",
                "Reproduce that one first, and name the result with --path output=RUN.",
            )
        return run_folder

    def _unknowable(self, binding: Binding, why: str) -> RunpackError:
        where = self._record.inputs[binding.name].path
        return RunpackError(
            f"run {self._record.id} wrote to {where}, and what that held before is not known: {why}",
            f"Name a folder with what it held, which may be empty and is only read: --path {binding.name}=FOLDER\n"
            f"From now on, declare what the program writes: runpack build --output {binding.name}={binding.path} ...",
        )


def _keys(binding: Binding) -> list[str]:
    """How `--path` can name it."""
    return ["output" if binding.name == bindings.OUTPUT else binding.name, *filter(None, [binding.path])]


def _holds_any(outer: Binding, others: Sequence[Binding]) -> bool:
    inner = (point for other in others for point in other.mount_points)
    return any(is_within(point, around) for point in inner for around in outer.mount_points)


def _as_host_path(binding: Binding, built: HostPath | None) -> HostPath:
    kind = "input" if binding.kind == "output" else binding.kind
    named = {"path": binding.path or binding.mount_points[-1], "required": built.required if built else True}
    return HostPath.model_validate(binding.model_dump() | named | {"kind": kind})
