from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from runpack.base.report import counted, human_size
from runpack.cli import options, terminal

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe


def command(bundle: options.Bundle, site: options.Site = None, as_json: options.Json = False) -> None:
    """Show what a bundle holds, and what it will ask of the host."""
    from runpack.bundle.manifest import REQUIREMENTS
    from runpack.cli import archive_view
    from runpack.freeze.build_report import fate, git_summary
    from runpack.job import subject
    from runpack.job.sites import find_home
    from runpack.recipe.values import as_text, plain
    from runpack.reproduction import experiment

    home = find_home(site)
    if experiment.point_of_file(bundle):
        archived = experiment.find(bundle, home)
    else:
        archived = experiment.of_bundle(subject.find(bundle, home, terminal.Terminal()).bundle)
    opened = archived.bundle
    manifest, recipe, image = opened.manifest, opened.recipe, opened.manifest.image
    is_thin = bool(opened.file) and any(blob.member not in opened.members for blob in image.blobs)
    if as_json:
        listed = opened.read(REQUIREMENTS) if REQUIREMENTS in manifest.members else b""
        terminal.show_json(
            {"id": opened.id, "thin": is_thin, **manifest.model_dump()}
            | {"recipe": recipe.model_dump() | {"params": plain(recipe.params)}}
            | {"requirements": listed.decode(errors="replace").splitlines()}
            | archive_view.summary(archived, home)
        )
        return
    size = human_size(sum(blob.size for blob in image.blobs))
    torch = f", torch {image.torch.version}" if image.torch else ""
    wishes = [f"{key}={value}" for key, value in recipe.resources if value is not None and key != "sbatch"]
    rows = [
        ("bundle", f"{opened.id}{' (thin)' if is_thin else ''}"),
        ("name", manifest.name),
        (
            "image",
            f"{image.source}, {image.architecture}, {size} in a base and {counted(len(image.layers), 'layer')}",
        ),
        ("python", f"{image.python_version}, {counted(len(image.packages), 'package')}{torch}"),
        *(
            ("code", f"{root.mount_points[0]} ({counted(root.file_count, 'file')}, {git_summary(root.git)})")
            for root in manifest.code
        ),
        *(("file", file.mount_points[0]) for file in manifest.files),
        ("workdir", recipe.workdir),
        *_commands(recipe),
        *(("container", name) for name in manifest.containers),
        *(("param", f"{name}={as_text(value)}") for name, value in recipe.params.items()),
        *(("sweep", f"{name}={as_text(values)}") for name, values in recipe.sweep.items()),
        *(("config", name) for name in recipe.configs),
        *(("env", f"{name}={value}") for name, value in recipe.env.items()),
        *(("secret", name) for name in recipe.secrets),
        *(("path", f"{path.name}: {path.path} ({fate(path)})") for path in manifest.paths),
        *(("data", f"{path.name}: {path.fingerprint}") for path in manifest.paths if path.fingerprint),
        ("resources", " ".join([*wishes, *recipe.resources.sbatch]) or "as the site and the flags say"),
        *archive_view.rows(archived, home),
    ]
    terminal.show_table(rows)


def _commands(recipe: Recipe) -> list[tuple[str, str]]:
    if not (script := recipe.script):
        return [("step", f"{step.name} ({step.launcher}): {shlex.join(step.command)}") for step in recipe.steps]
    header = (f"--{name}" + f"={value}" * (value is not None) for name, value in script.options.items())
    command = shlex.join([script.path or "slurm_script", *recipe.steps[0].command[1:]])
    return [("script", command), ("sbatch", shlex.join(header))]
