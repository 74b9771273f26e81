"""`runpack build`: freezes a recipe into a bundle."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base import hostpath
from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle import leases, readers
from runpack.bundle import manifest as members
from runpack.bundle import target as destination
from runpack.bundle.bundle import Bundle
from runpack.bundle.manifest import Manifest
from runpack.bundle.readers import Readers
from runpack.bundle.store import Store
from runpack.credentials import recipe_secrets
from runpack.credentials.scanner import Scanner
from runpack.freeze import build_report, runners, variables
from runpack.freeze.borrowed import Lender
from runpack.freeze.code.roots import FrozenCode
from runpack.freeze.image.environment import ActiveEnvironment, find_active
from runpack.freeze.image.freeze import freeze_image
from runpack.freeze.image.source import FrozenImage, Project
from runpack.freeze.learned import learned
from runpack.freeze.named_paths import declared_paths, find_mentions
from runpack.freeze.options import BuildOptions
from runpack.freeze.readme import readme
from runpack.freeze.resolve import resolve
from runpack.freeze.survey import Survey, Surveyor
from runpack.job import outdated
from runpack.job.sites import find_home
from runpack.paths import trust
from runpack.paths.inputs import with_fingerprints
from runpack.recipe.draft import Draft
from runpack.recipe.frozen import Recipe
from runpack.runs.home import Home
from runpack.runtimes.building import for_building

if TYPE_CHECKING:
    from runpack.freeze.script.needs import ScriptNeeds
    from runpack.freeze.script.submission import Submission


def build(
    recipe: PathLike | None = None,
    *,
    command: Sequence[str] = (),
    script: PathLike | None = None,
    output: PathLike = "bundle.tar",
    force: bool = False,
    image: str | None = None,
    launcher: str | None = None,
    inputs: Mapping[str, PathLike] | None = None,
    outputs: Mapping[str, PathLike] | None = None,
    mounts: Mapping[str, PathLike] | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Sequence[str] = (),
    isolated: bool = False,
    thin: bool = False,
    allow_secrets: bool = False,
    full_fingerprints: bool = False,
    site: str | None = None,
    reporter: Reporter | None = None,
) -> Bundle:
    """Freeze a run into the file `output`. The arguments are those of `runpack build`.

    With a `script`, `command` holds its arguments.
    """
    reporter = reporter or Reporter()
    options = BuildOptions(
        recipe=recipe,
        command=command,
        script=script,
        image=image,
        launcher=launcher,
        inputs=inputs or {},
        outputs=outputs or {},
        mounts=mounts or {},
        env=env or {},
        secrets=secrets,
        isolated=isolated,
        allow_secrets=allow_secrets,
        full_fingerprints=full_fingerprints,
        file=output,
        thin=thin,
        force=force,
    )
    home = find_home(site)
    with runners.entered(options.draft("build", reporter), reporter) as draft, leases.using(home.store, reporter):
        return freeze(draft, options, home, reporter)


def freeze(
    draft: Draft, options: BuildOptions, home: Home, reporter: Reporter, submission: Submission | None = None
) -> Bundle:
    """Put a bundle into the store, on which the caller holds a lease, and into the file that `options` may name.

    One that gets no file is there for a run, and `gc` may take it once no run needs it.
    """
    target = None if options.file is None else hostpath.absolute(Path(options.file), hostpath.current_folder())
    if target:
        destination.check(target, options.force)
    passes_shell = submission is not None  # as only `sbatch` does
    if draft.written.script and not submission:
        from runpack.freeze.script.submission import Submission  # the reader of scripts is slow to load

        submission = Submission.of_recipe(draft, reporter)
    began, store = time.time_ns(), home.store
    with submission.prepared(draft, home, reporter) if submission else nullcontext() as script:
        bundle, shown_to = _freeze(draft, script, options, home, [target] if target else [], passes_shell, reporter)
    was_kept = store.manifest_path(bundle.id).exists() and not store.forgotten_mark(bundle.id).exists()
    bundle.register(shown_to, bundle.manifest.members.values())
    trust.note_built(bundle)
    outdated.note_frozen(bundle, began)
    if target:
        bundle.save(target, reporter, options.thin, shown_to, options.force)
    elif not was_kept:
        store.forgotten_mark(bundle.id).touch()
    return Bundle(bundle.manifest_json, store, target)


def _freeze(
    draft: Draft,
    script: ScriptNeeds | None,
    options: BuildOptions,
    home: Home,
    targets: Sequence[Path],
    passes_shell: bool,
    reporter: Reporter,
) -> tuple[Bundle, Readers]:
    """Make the bundle, and say who may read it. `targets` are files that must stay out of it."""
    if lender := Lender.named_by(draft, home):
        draft, lines = runners.without_runners(draft)
        for line in lines:
            line.leave_out(reporter)
    written = script.into(resolve(draft), draft.written) if script else resolve(draft)
    recipe = _with_shell_pythonpath(written)
    declared = declared_paths(draft)
    named = script.mentions if script else find_mentions(recipe, declared)
    environment = find_active() if draft.written.image.source == "host" else None

    scanner = Scanner({name: os.environ[name] for name in recipe.secrets if name in os.environ})
    scanner.scan(draft.document.label, draft.text)
    if recipe.script:
        scanner.scan(recipe.script.path or "the script", os.fsencode(recipe.script.text))
    for name, config in recipe.configs.items():
        scanner.scan(f"the config {name}", os.fsencode(config.text or ""))
    surveyor = Surveyor(
        draft=draft,
        declared=declared,
        named=named,
        environment=environment.prefix if environment else None,
        installed_sources=environment.source_dirs if environment else lender.live_sources if lender else (),
        never=[home.store.root, home.runs, home.writers, *targets],
        store=home.store,
        scanner=scanner,
        reporter=reporter,
        learned=learned(draft.workdir, bool(environment), reporter),
    )
    recipe, surveyor, code = _freeze_code(recipe, surveyor, script)
    if not options.allow_secrets:  # before the slow part, and again after it
        recipe_secrets.refuse(recipe, draft.document.where)
        scanner.raise_if_found()
    frozen = lender.image(reporter) if lender else _freeze_image(recipe, surveyor, code, script, environment, home)
    containers = script.containers(home, reporter) if script else {}
    survey = surveyor.sort_paths(code, frozen)
    survey.files.update(script.stand_ins(home.store) if script else {})
    for file in frozen.settings_files:
        scanner.scan_file(file)
    if not options.allow_secrets:
        scanner.raise_if_found()

    manifest = Manifest.model_construct(
        name=recipe.name,
        image=frozen.image,
        containers={name: guest.image for name, guest in containers.items()},
        code=survey.code.roots,
        files=tuple(survey.files.values()),
        paths=tuple(survey.paths),
        full_fingerprints=options.full_fingerprints,
        shows_git=True,
        members={},
    )
    build_report.describe(manifest, recipe, survey, reporter)
    for verdict, names in variables.verdicts(os.environ, written, recipe, frozen.image.env).items():
        tell = reporter.detail if verdict in variables.ROUTINE_VERDICTS or passes_shell else reporter.note
        tell(f"variables {', '.join(names)}: {verdict}")
    manifest = with_fingerprints(manifest, surveyor.never, recipe.isolated, home.store, reporter)
    shown_to = [_readers(draft, manifest, survey, frozen, environment.prefix if environment else None)]
    if lender:
        manifest, recipe = lender.with_code(manifest, reporter), lender.with_variables(recipe, reporter)
        shown_to.append(lender.bundle.readers)
    bundle = Bundle(_with_members(manifest, draft, recipe, frozen, home.store).to_json(), home.store)
    others = [*containers, *([recipe.script.path or ""] if recipe.script else [])]
    return bundle, readers.common([*shown_to, *(readers.of(file) for file in others if os.path.exists(file))])


def _freeze_code(recipe: Recipe, surveyor: Surveyor, script: ScriptNeeds | None) -> tuple[Recipe, Surveyor, FrozenCode]:
    """Freeze the code, and add the variables that it reads. One of them may name a path that changes what is frozen."""
    code = surveyor.freeze()
    if script:
        texts = chain(script.texts, _texts(recipe, surveyor, code))
        return variables.with_shell(recipe, script.variables, texts), surveyor, code
    extended = variables.with_shell(recipe, os.environ, _texts(recipe, surveyor, code))
    if extended.env != recipe.env and (named := find_mentions(extended, surveyor.declared)) != surveyor.named:
        surveyor = replace(surveyor, named=named)
        code = surveyor.freeze()
    return extended, surveyor, code


def _texts(recipe: Recipe, surveyor: Surveyor, code: FrozenCode) -> Iterator[bytes]:
    """All that may name a variable or a program."""
    yield recipe.model_copy(update={"script": None}).to_json()
    if recipe.script:  # a job has a stand-in for conda, so its whole installation is not needed
        yield os.fsencode(re.sub(r"\S*\b(conda|mamba|micromamba)\b", "", recipe.script.text))
    yield from variables.texts_of(code.roots, [*surveyor.named.paths, *surveyor.named.scripts], surveyor.store)


def _freeze_image(
    recipe: Recipe,
    surveyor: Surveyor,
    code: FrozenCode,
    script: ScriptNeeds | None,
    environment: ActiveEnvironment | None,
    home: Home,
) -> FrozenImage:
    named = surveyor.named
    to_be_written = [path for path in named.paths if not (os.path.lexists(path) or path in named.import_folders)]
    data = (*surveyor.never, *(need.path for need in surveyor.declared), *to_be_written)
    return freeze_image(
        surveyor.draft.written.image,
        base_dir=surveyor.draft.folder,
        code_roots=[Path(root.mount_points[0]) for root in code.roots],
        store=home.store,
        runtime=for_building(home.site),
        reporter=surveyor.reporter,
        project=Project(
            lambda: _texts(recipe, surveyor, code), data, tuple(named.paths), surveyor.scanner, environment
        ),
        missed=(*surveyor.learned.software, *(script.software if script else ())),
    )


def _readers(
    draft: Draft, manifest: Manifest, survey: Survey, frozen: FrozenImage, environment: Path | None
) -> Readers:
    """Those who can read all that was frozen, where it lies."""
    sources = [readers.of(root.mount_points[0], survey.code.permissions) for root in survey.code.roots]
    sources += [readers.of(environment, frozen.permissions)] if environment else []
    sources += [readers.of(prefix, frozen.permissions) for prefix in frozen.prefixes]
    configs = (text for text in draft.written.configs.values() if isinstance(text, str) and "\n" not in text)
    files: list[str | Path] = [*survey.files, *map(draft.path, configs), draft.document.label]
    files += [path.source for path in manifest.paths if path.fingerprint and path.fingerprint.files]  # listed by name
    files.append(draft.folder / os.path.expanduser(draft.written.image.source))
    return readers.common([*sources, *(readers.of(file) for file in files if os.path.exists(file))])


def _with_shell_pythonpath(recipe: Recipe) -> Recipe:
    """What the shell can import is part of the environment being frozen, unless the recipe says otherwise."""
    if "PYTHONPATH" in recipe.env or not (value := os.environ.get("PYTHONPATH")):
        return recipe
    folders = [hostpath.absolute(entry, hostpath.current_folder()) for entry in value.split(":")]
    return recipe.model_copy(update={"env": recipe.env | {"PYTHONPATH": ":".join(map(str, folders))}})


def _with_members(manifest: Manifest, draft: Draft, recipe: Recipe, frozen: FrozenImage, store: Store) -> Manifest:
    texts = {
        members.RECIPE: recipe.to_json(),
        members.WRITTEN_RECIPE: draft.text,
        members.REQUIREMENTS: os.fsencode(frozen.requirements),
        **({members.CONDA_LIST: os.fsencode(frozen.conda_list)} if frozen.conda_list else {}),
        members.README: os.fsencode(readme(manifest, recipe)),
    }
    listed = {name: store.add(content) for name, content in texts.items()} | {b.member: b for b in manifest.blobs}
    return manifest.model_copy(update={"members": listed})
