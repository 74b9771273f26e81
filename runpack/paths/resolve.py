"""Finds each of a bundle's paths on this host: where it was, or where the site or a flag has moved it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from runpack.agent import layout
from runpack.base import hostpath
from runpack.base.errors import RunpackError, suggest
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.bundle.paths import HostPath
from runpack.paths import classify, host_data, lending, undeclared
from runpack.paths.host_data import HostData
from runpack.paths.lending import Lent
from runpack.paths.placeholders import is_placeholder
from runpack.recipe.site import Site
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding, Flags

OUTPUT = "."  # the name of output/ itself; `--path output=` means it unless the recipe has taken that name
_OWN_OUTPUT = HostPath.model_construct(
    name=OUTPUT, kind="output", path=layout.OUTPUT, source=layout.OUTPUT, mount_points=(layout.OUTPUT,)
)


class Inheritance(NamedTuple):
    """What a run starts with, from the run that `--from` named."""

    outputs: tuple[tuple[str, str], ...] = ()  # folder to copy, and where to
    work: str | None = None


@dataclass(frozen=True)
class Layout:
    """A run's paths, before it has a folder."""

    shared: tuple[Binding, ...]
    own_outputs: tuple[HostPath, ...]
    starting_from: Mapping[str, Path]  # what to copy into an own output first
    _: KW_ONLY
    host: HostData | None = None  # None for a run that is isolated
    home: str | None = None  # $HOME, unless the run has its own
    shell_variables: Mapping[str, str] = field(default_factory=dict)
    lent: Sequence[Lent] = ()

    @property
    def written_in_place(self) -> list[Binding]:
        return [binding for binding in self.shared if kind_of(binding).is_per_run and not binding.read_only]

    def make_folders(self) -> None:
        """Create the declared folders that the run writes to. A path that nobody declared is never created."""
        for binding in self.shared:
            if kind_of(binding).is_created and not binding.read_only and not os.path.exists(binding.source):
                os.makedirs(binding.source)

    def bindings(self, folder: RunFolder) -> tuple[Binding, ...]:
        own = (Binding.of(path, folder.output / path.name) for path in self.own_outputs)
        return (*own, *self.shared)

    def inheritance(self, folder: RunFolder, parent: Run | None) -> Inheritance:
        sources = dict(self.starting_from)
        if parent:
            # Its own outputs all lie below output/. Those that it wrote in place are elsewhere.
            theirs = {b.name: b.source for b in parent.record.bindings if kind_of(b).is_per_run}
            own = {path.name for path in self.own_outputs}
            apart = {n: s for n, s in theirs.items() if n in own and not is_within(s, parent.folder.output)}
            sources = {OUTPUT: parent.folder.output, **{n: Path(s) for n, s in apart.items()}, **sources}
        copies = tuple((str(source), str(folder.output / name)) for name, source in sources.items())
        return Inheritance(copies, str(parent.folder.work) if parent else None)


def locate(
    bundle: Bundle,
    site: Site,
    flags: Flags,
    reporter: Reporter,
    lenient: bool = False,
    pinned: bool = False,
    isolated: bool = True,
) -> Layout:
    """Find all that a run needs of this host.

    If `lenient`, a path that is gone costs only a warning. If `pinned`, a symlink leads where it once did.
    """
    listed = [_OWN_OUTPUT, *(p.model_copy(update={"required": False}) if lenient else p for p in bundle.manifest.paths)]
    known = {"output": _OWN_OUTPUT} | {key: path for path in listed for key in (path.path, path.name)}
    for name in flags.paths.keys() - known.keys():
        raise RunpackError(
            f"--path {name}: the bundle has no such path",
            suggest(name, [key for key in known if key.isidentifier()]),
        )
    # A site speaks for every bundle, so it cannot know which of a bundle's outputs may be shared.
    moved = {known[n].name: to for n, to in site.paths.items() if n in known and not kind_of(known[n]).is_per_run}
    moved |= {known[name].name: to for name, to in flags.paths.items()}
    results = {known[name].name for name in flags.path_runs if name in flags.paths}

    shared: list[Binding] = []
    own, earlier, starting_from = [], [], {}
    for path in listed:
        target = Path(moved[path.name]) if path.name in moved else None
        if target and path.name in results:
            if path is _OWN_OUTPUT:  # a step must be able to write there
                starting_from[OUTPUT] = target
                own.append(path)
            else:
                shared.append(Binding.of(_as_named(path), target, read_only=True))
        elif kind_of(path).is_per_run and not target:
            own.append(path)
        elif binding := _found(
            now := path if target or pinned else _as_linked_now(path), target, bundle.label, reporter
        ):
            shared.append(binding)
            if now.source != path.source:  # the program may name that one too
                earlier.append(
                    Binding(
                        name=path.name, kind="link", source=path.source, mount_points=(path.source,), read_only=True
                    )
                )

    taken = [*shared, *(Binding.of(path, Path("/")) for path in own)]
    shared += undeclared.needed(bundle, site, flags, taken, reporter)
    if not isolated:
        return _seeing_host(Layout(tuple(shared), tuple(own), starting_from), bundle, site, lends=not flags.from_run)
    shared += [old for old in earlier if not any(is_within(old.source, p) for b in shared for p in b.mount_points)]
    shared += [*undeclared.linked(shared), *undeclared.hugging_face_cache(bundle, site, flags)]
    return Layout(tuple(shared), tuple(own), starting_from)


def _seeing_host(named: Layout, bundle: Bundle, site: Site, lends: bool) -> Layout:
    """The named paths, with the rest of the host. A run that continues another gets what that one was lent."""
    own, code = named.own_outputs, bundle.manifest.code
    shared = [b for b in named.shared if not (lends and any(lending.is_lent(b, root) for root in code))]
    new, lent = undeclared.new_in_checkout(bundle, [*shared, *(Binding.of(path, Path("/")) for path in own)])
    shared += new
    home = str(hostpath.absolute(Path.home(), Path("/")))
    host = _host_data(bundle, site, home, shared, own)
    # A relative link in a folder that has moved starts from where the folder is mounted.
    links = undeclared.linked([b for b in shared if b.source not in map(os.path.realpath, b.mount_points)])
    if hidden := [link for link in links if link.mount_points != (link.source,) or not host.shows(link.source)]:
        shared += hidden
        host = _host_data(bundle, site, home, shared, own)
    variables = host_data.shell_variables(os.environ, host)
    return replace(named, shared=tuple(shared), host=host, home=home, shell_variables=variables, lent=lent * lends)


def _host_data(bundle: Bundle, site: Site, home: str, shared: Sequence[Binding], own: Sequence[HostPath]) -> HostData:
    bound = [(b.mount_points, b.read_only or b.source != os.path.realpath(b.mount_points[0])) for b in shared]
    bound += [((bind.target,), bind.read_only or bind.source != bind.target) for bind in site.mounts]
    hiding = {*bundle.manifest.frozen_points, *(point for path in own for point in path.mount_points)}
    hiding.update(point for points, hides in bound if hides for point in points)
    points = {*hiding, *(point for points, _ in bound for point in points)}
    outermost = [p for p in points if not any(is_within(p, other) for other in hiding if other != p)]
    return host_data.survey(bundle.manifest.image, home, sorted(outermost), [binding.source for binding in shared])


def _as_named(path: HostPath) -> HostPath:
    """A flag names a missing path itself, not the folder above it."""
    is_to_come = kind_of(path).is_to_come
    return path.model_copy(update={"mount_points": (path.path,), "kind": "existing"}) if is_to_come else path


def _as_linked_now(path: HostPath) -> HostPath:
    """`path` with its present target, if it was named through a symlink such as `latest` that has been repointed."""
    named = path.mount_points[-1]
    if (real := os.path.realpath(named)) == path.source or not (os.path.exists(real) and os.path.exists(path.source)):
        return path
    return path.model_copy(update={"source": real, "mount_points": tuple(dict.fromkeys([real, named]))})


def _found(path: HostPath, moved: Path | None, label: str, reporter: Reporter) -> Binding | None:
    """Bind `path` where it is on this host. None, with a warning, if it is gone and the run can do without."""
    source = moved or Path(path.source if os.path.exists(path.source) else path.mount_points[-1])
    if moved and path.prefix and not moved.is_dir():
        source = moved.parent if moved.name == path.prefix else moved
    path = _as_named(path) if moved else path
    kind = kind_of(path)
    present = bool(classify.files_of_prefix(source / path.prefix)) if path.prefix else source.exists()
    present = present and (kind.is_created or not is_placeholder(source))
    if present or (kind.is_created and source.parent.is_dir()):
        if kind.is_created and not os.access(source if present else source.parent, os.W_OK):
            raise RunpackError(f'{path.kind} "{path.name}" is not writable: {source}', _move_hint(path, label))
        if present and not os.access(source, os.R_OK) and not kind.is_to_come:
            raise RunpackError(f'"{path.name}" cannot be read: {source}', _move_hint(path, label))
        return Binding.of(path, Path(os.path.realpath(source)))
    if path.required or moved:
        noun = path.kind if kind.is_declared else "path"
        what = f"the folder for {path.path}" if kind.is_to_come else f'{noun} "{path.name}"'
        held = f"At build time it held {path.fingerprint}. " if path.fingerprint and not kind.is_to_come else ""
        raise RunpackError(f"{what} is missing: {source / (path.prefix or '')}", held + _move_hint(path, label))
    reporter.warn(f"{path.path} is not on this machine, so the run will not see it. {_move_hint(path, label)}")
    return None


def _move_hint(path: HostPath, label: str) -> str:
    return f"If it is elsewhere: runpack run {label} --path {path.name}=NEW_PATH"
