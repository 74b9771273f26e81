from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from runpack.base.errors import RunpackError
from runpack.cli import build_options, options, terminal
from runpack.job.options import RunOptions
from runpack.recipe.default import find_default

_RECIPE_SUFFIXES = (".yaml", ".yml")


@options.with_run_options
def command(
    context: Context,
    what: Annotated[
        str | None,
        Argument(
            metavar="[RECIPE|BUNDLE]",
            help="Default: runpack.yaml, unless a command follows --. After a bundle, more arguments follow --.",
        ),
    ] = None,
    *,
    flags: RunOptions,
    run_dir: options.RunDir = None,
    wait: options.Wait = False,
    dry_run: options.DryRun = False,
    script: build_options.Script = None,
    image: build_options.Image = None,
    inputs: build_options.Inputs = None,
    outputs: build_options.Outputs = None,
    mounts: build_options.Mounts = None,
    secrets: build_options.Secrets = None,
    allow_secrets: build_options.AllowSecrets = False,
    full_fingerprints: build_options.FullFingerprints = False,
    file: Annotated[str | None, Option("-o", "--bundle", metavar="FILE", help="Also write the bundle there.")] = None,
    force: build_options.Force = False,
    thin: build_options.Thin = False,
    verbose: build_options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Freeze and submit, or run a bundle: runpack run [RECIPE|BUNDLE] [-- COMMAND...]"""
    from runpack.cli import outcome
    from runpack.job.run import preview, run

    to_freeze: dict[str, Any] = {
        "script": script,
        "image": image,
        "inputs": options.pairs("--input", inputs),
        "outputs": options.pairs("--output", outputs),
        "mounts": options.pairs("--mount", mounts),
        "secrets": secrets or (),
        "allow_secrets": allow_secrets,
        "full_fingerprints": full_fingerprints,
        "file": file,
        "force": force,
        "thin": thin,
    }
    echo = outcome.echo_for(as_json)
    if what is None or (what and _is_recipe(Path(what))):
        from runpack.freeze.options import BuildOptions
        from runpack.freeze.run import freeze_and_preview, freeze_and_run

        wanted, reporter = BuildOptions(what, **to_freeze), terminal.Terminal(is_brief=not verbose)
        if dry_run:
            return print(freeze_and_preview(wanted, flags, run_dir, reporter), end="")
        started = freeze_and_run(wanted, flags, run_dir, echo, reporter)
    else:
        _refuse_for_a_bundle(context, what, [name for name, value in to_freeze.items() if value])
        if dry_run:
            return print(preview(what, run_dir=run_dir, reporter=terminal.Terminal(), **flags), end="")
        started = run(what, run_dir=run_dir, echo=echo, reporter=terminal.Terminal(), **flags)
    return outcome.conclude(started, wait=wait, as_json=as_json)


def _is_recipe(path: Path) -> bool:
    """Whether it is to be frozen first. A launch script counts, since the reader of recipes says what to do with it."""
    if path.is_dir():
        return bool(find_default(path))
    if not path.is_file():
        return path.suffix in _RECIPE_SUFFIXES
    with path.open("rb") as file:
        start = file.read(512)
    return b"\0" not in start and (path.suffix in _RECIPE_SUFFIXES or start.startswith(b"#!"))


def _refuse_for_a_bundle(context: Context, bundle: str, given: list[str]) -> None:
    for parameter in context.command.params:
        if parameter.name in given:
            raise RunpackError(
                f"{parameter.opts[0]} says what to freeze, and {bundle} is frozen already",
                f"To move one of its paths, use --path. For its image with the code that is here: "
                f"runpack run --image {bundle} -- COMMAND",
            )
