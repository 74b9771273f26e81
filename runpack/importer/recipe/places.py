"""The image, the working folder and the binds. These are paths of the host, where `build` expands `$NAME`."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.base.files import is_within
from runpack.importer.launch.found import Container, Launch
from runpack.importer.recipe.resources import Keys
from runpack.importer.recipe.templates import free_name
from runpack.importer.recipe.yamltext import Missing
from runpack.importer.remarks import Notes
from runpack.importer.shell.symbols import MARK, Symbols
from runpack.paths.classify import PRIVATE_FOLDERS, is_system


@dataclass(frozen=True)
class Places:
    symbols: Symbols
    submit_folder: str
    recipe_folder: Path
    notes: Notes

    def with_own_names(self, launch: Launch) -> Launch:
        """`-B $PWD:/workspace` renames the code, and `-B $TMPDIR:/local` the tmp. A run has each under its own name."""
        if not (container := launch.placement.container):
            return launch
        binds, renamed = [], {}
        for bind in container.binds:
            source, target, _ = self._parts(bind)
            holds_code = is_within(self.submit_folder, source) or is_within(self.symbols.filled(launch.folder), target)
            if self.symbols.shown(source).split("/")[0] == "$tmp" and target not in PRIVATE_FOLDERS:
                if source != target:
                    old, new = self.symbols.shown(target), self.symbols.shown(source).replace("$tmp", "$TMPDIR", 1)
                    self.notes.say(container.line, "todo", f"{old} became {new}. Check that no code or file names it.")
                launch = self._moved(launch, target, source)
                continue
            if source != target and holds_code:
                shown = map(self.symbols.shown, (source, target))
                self.notes.say(container.line, "todo", "The code is at {}, no longer at {}.".format(*shown))
                launch, bind, renamed[target] = self._moved(launch, target, source), source, source
            binds.append(bind)
        for at, (source, target, options) in enumerate(map(self._parts, binds)):
            for old, new in renamed.items():
                if source != target and is_within(target, old):  # it moves with the code around it
                    binds[at] = f"{source}:{new}{target.removeprefix(old)}:{options}"
        return replace(launch, placement=replace(launch.placement, container=replace(container, binds=tuple(binds))))

    def _moved(self, launch: Launch, old: str, new: str) -> Launch:
        mention = re.compile(rf"(?<![\w./-]){re.escape(old)}(?![\w.-])")

        def moved(text: str) -> str:
            known = self.symbols.filled(text)
            return mention.sub(lambda _: new, known) if mention.search(known) else text

        return replace(
            launch,
            parsed=replace(
                launch.parsed,
                command=tuple(map(moved, launch.parsed.command)),
                options=tuple(map(moved, launch.parsed.options)),
            ),
            env={name: moved(value) for name, value in launch.env.items()},
            files={moved(path): replace(file, text=moved(file.text)) for path, file in launch.files.items()},
            folder=moved(launch.folder),
        )

    def image(self, launches: Sequence[Launch]) -> Keys:
        main = next((launch for launch in launches if launch.placement.container), launches[-1])
        for launch in launches:
            if self._image(launch) != self._image(main):
                self.notes.say(launch.line, "required", "This runs outside the recipe's image, but steps share one.")
        return {"image": self._image_section(main.placement.container)} if main.placement.container else {}

    def data_overlays(self, launches: Sequence[Launch]) -> list[str]:
        """The site's lines that mount them. They are too large to freeze, and belong to the cluster."""
        containers = filter(None, (launch.placement.container for launch in launches))
        found = []
        for overlay, line in {overlay: each.line for each in containers for overlay in each.data_overlays}.items():
            path, shown = self._host_path(self._absolute(overlay), line, "an overlay"), self.symbols.shown(overlay)
            in_tmp = any(is_within(shown, folder) for folder in PRIVATE_FOLDERS)
            if isinstance(path, Missing) or in_tmp or re.search(r'["`\\]|\$\$', path):
                self.notes.say(line, "required", f"The overlay {shown} is left out; mount what it holds.")
            else:
                self.notes.say(line, "todo", f"{shown} is taken for data, and not frozen. Run with the site file.")
                found.append(f"{path}:ro")
        return [f'export {name}_OVERLAY="{",".join(found)}"' for name in ("APPTAINER", "SINGULARITY") if found]

    def in_one_folder(self, launches: Sequence[Launch]) -> tuple[list[Launch], Keys]:
        """Steps share a workdir, which has to exist before the run. A step with no launcher can enter another."""
        filled = self.symbols.filled
        main = max(launches, key=lambda each: (bool(each.parsed.launcher), not each.is_staging, len(each.words)))
        is_late = any(self.symbols[mark].kind == "builtin" for mark in self.symbols.leaves(main.folder))
        shared = self.submit_folder if is_late and not main.parsed.launcher else filled(main.folder)
        moved = []
        for launch in launches:
            needs_no_folder = launch.is_staging and all(
                re.match("[-/$]", self.symbols.shown(w)) for w in launch.words[1:]
            )
            if filled(launch.folder) == shared or needs_no_folder:
                moved.append(launch)
            elif launch.parsed.launcher:
                self.notes.say(launch.line, "required", "This runs in another folder, but steps share one workdir.")
                moved.append(launch)
            else:
                moved.append(replace(launch, enters=self._near(launch.folder, shared)))
        folder = self._host_path(shared, main.line, "the working folder")
        if isinstance(folder, str) and (is_within(folder, self.submit_folder) or is_within(self.submit_folder, folder)):
            folder = os.path.relpath(folder, self.recipe_folder)
        return moved, {} if folder == "." else {"workdir": folder}

    def _near(self, folder: str, start: str) -> str:
        paths = [self.symbols.known(folder) or "", self.symbols.known(start) or ""]
        return (
            os.path.relpath(*paths) if all(path and is_within(path, self.submit_folder) for path in paths) else folder
        )

    def binds(self, launches: Sequence[Launch], declared: Keys, taken: Collection[str]) -> tuple[Keys, Keys]:
        """The recipe's keys, and the site's. `declared` are the mounts that the recipe has already."""
        recipe: Keys = {"inputs": {}, "mounts": dict(declared)}
        site: Keys = {"binds": [], "paths": {}}
        folders = {self.submit_folder, *(self.symbols.filled(launch.folder) for launch in launches)}
        containers = filter(None, (launch.placement.container for launch in launches))
        by_target = {self._parts(bind)[1]: (bind, each.line) for each in containers for bind in each.binds}
        for bind, line in by_target.values():
            source, target, options = self._parts(bind)
            outside, inside = (self._host_path(path, line, "a bind") for path in (source, target))
            if target in PRIVATE_FOLDERS and source != target and not self.symbols.shown(source).startswith("$tmp"):
                shown = self.symbols.shown(source)
                self.notes.say(line, "todo", f"{target} is no longer {shown}: it starts empty, and ends with the job.")
            elif source in folders or target in PRIVATE_FOLDERS:
                self.notes.say(line, "dropped", f"the bind of {self.symbols.shown(source)}: a run has its own")
            elif "image-src" in options or not isinstance(outside, str) or not isinstance(inside, str):
                self.notes.say(line, "required", f"The bind {self.symbols.shown(bind)} is left out; add it to mounts.")
            elif is_system(target):
                site["binds"].append(":".join(filter(None, [outside, inside, options])))
            elif source != target or inside not in declared.values():
                name = free_name(posixpath.basename(inside), [*taken, *recipe["inputs"], *recipe["mounts"]])
                recipe["inputs" if options == "ro" and source == target else "mounts"][name] = inside
                if source != target:
                    site["paths"][name] = outside
                    self.notes.say(line, "todo", f"Run with the site file, or with --path {name}={outside}")
        return recipe, site

    def _parts(self, bind: str) -> tuple[str, str, str]:
        source, target, options = [*bind.split(":", 2), "", ""][:3]
        source = self._absolute(source)
        return source, posixpath.normpath(target) if target else source, options

    def _absolute(self, path: str) -> str:
        path = re.sub(r"^~(?=/|$)", lambda _: os.path.expanduser("~"), path)
        return posixpath.normpath(path if MARK.match(path) else posixpath.join(self.submit_folder, path))

    def _image(self, launch: Launch) -> tuple[str | None, ...] | None:
        container = launch.placement.container
        return (self.symbols.filled(container.image), container.overlay, container.activate) if container else None

    def _image_section(self, container: Container) -> Keys | str | Missing:
        source, more = self._image_source(container), Keys()
        if container.overlay:
            more["overlay"] = self._host_path(self._absolute(container.overlay), container.line, "the overlay")
        if container.activate:
            more["activate"] = container.activate
        return {"from": source, **more} if more else source

    def _image_source(self, container: Container) -> str | Missing:
        image = self.symbols.filled(container.image)
        if (symbol := self.symbols.lone(image)) and symbol.kind == "unknown":
            return Missing(container.line, symbol.why, "$TODO")
        if "://" in image and not MARK.search(image):
            return image
        return self._host_path(self._absolute(image), container.line, "the image")

    def _host_path(self, path: str, line: int, what: str) -> str | Missing:
        path = self.symbols.filled(path).replace("$", "$$")
        missing = [self.symbols[mark] for mark in MARK.findall(path)]
        if any(symbol.kind != "inherited" or not symbol.name.isidentifier() for symbol in missing):
            return Missing(line, f"{what}, {self.symbols.shown(path)}", placeholder="$TODO")
        for symbol in missing:
            self.notes.say(symbol.line, "todo", f"Export {symbol.name} before `runpack build`: it is in {what}.")
        return MARK.sub(lambda mark: f"${{{self.symbols[mark[0]].name}}}", path)
