from __future__ import annotations

from typing import Annotated

from typer import Argument, Context, Option

from runpack.base.report import human_size
from runpack.cli import options, terminal


def command(
    context: Context,
    recipe: Annotated[str | None, Argument(help="Default: runpack.yaml, unless a command follows --.")] = None,
    script: Annotated[
        str | None, Option(metavar="FILE", help="A launch script, as it is. Its arguments follow --.")
    ] = None,
    output: Annotated[str, Option("-o", "--bundle", metavar="FILE", help="Where to write.")] = "bundle.tar",
    force: Annotated[bool, Option("--force", help="Replace FILE even if it is not a bundle.")] = False,
    image: Annotated[str | None, Option(metavar="SOURCE", help="Default: host, the active environment.")] = None,
    launcher: options.Launcher = None,
    inputs: Annotated[list[str] | None, Option("--input", metavar="NAME=PATH", help="Read-only data.")] = None,
    outputs: Annotated[
        list[str] | None,
        Option("--output", metavar="NAME=PATH", help="A folder of which each run gets its own."),
    ] = None,
    mounts: Annotated[list[str] | None, Option("--mount", metavar="NAME=PATH", help="A shared folder.")] = None,
    env: options.Env = None,
    secrets: Annotated[
        list[str] | None,
        Option("--secret", metavar="NAME", help="A variable that is passed, but never frozen."),
    ] = None,
    isolated: options.Isolated = False,
    thin: Annotated[bool, Option("--thin", help="Leave the image in the store, and out of the file.")] = False,
    allow_secrets: Annotated[bool, Option("--allow-secrets", help="Freeze what looks like a credential.")] = False,
    full_fingerprints: Annotated[
        bool, Option("--full-fingerprints", help="Hash every file of the data, whatever its size.")
    ] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Freeze a run into one file: runpack build [RECIPE] [-- COMMAND...]"""
    from runpack.freeze.build import build

    reporter = terminal.Terminal()
    bundle = build(
        recipe,
        command=context.obj,
        script=script,
        output=output,
        force=force,
        image=image,
        launcher=launcher,
        inputs=options.pairs("--input", inputs),
        outputs=options.pairs("--output", outputs),
        mounts=options.pairs("--mount", mounts),
        env=options.pairs("--env", env),
        secrets=secrets or (),
        isolated=isolated,
        thin=thin,
        allow_secrets=allow_secrets,
        full_fingerprints=full_fingerprints,
        site=site,
        reporter=reporter,
    )
    assert bundle.file
    size = bundle.file.stat().st_size
    reporter.note(
        f"store: {bundle.store.root} ({human_size(bundle.manifest.size)} for this bundle, shared with others)"
    )
    if as_json:
        terminal.show_json({"id": bundle.id, "file": str(bundle.file), "size": size, "thin": thin})
    else:
        terminal.show(f"{bundle.file}: bundle {bundle.id[:12]}, {human_size(size)}{', thin' if thin else ''}")
