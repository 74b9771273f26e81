from __future__ import annotations

from typing import Annotated

from typer import Argument, Context, Option

from runpack.base.report import human_size
from runpack.cli import build_options, options, terminal


def command(
    context: Context,
    recipe: Annotated[str | None, Argument(help="Default: runpack.yaml, unless a command follows --.")] = None,
    script: build_options.Script = None,
    output: Annotated[str, Option("-o", "--bundle", metavar="FILE", help="Where to write.")] = "bundle.tar",
    force: build_options.Force = False,
    image: build_options.Image = None,
    launcher: Annotated[str | None, options.run_option("launcher")] = None,
    inputs: build_options.Inputs = None,
    outputs: build_options.Outputs = None,
    mounts: build_options.Mounts = None,
    env: options.Env = None,
    secrets: build_options.Secrets = None,
    isolated: options.Isolated = False,
    thin: build_options.Thin = False,
    allow_secrets: build_options.AllowSecrets = False,
    full_fingerprints: build_options.FullFingerprints = False,
    verbose: build_options.Verbose = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Freeze a run into one file: runpack build [RECIPE] [-- COMMAND...]"""
    from runpack.freeze.build import build

    reporter = terminal.Terminal(is_brief=not verbose)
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
    reporter.detail(
        f"store: {bundle.store.root} ({human_size(bundle.manifest.size)} for this bundle, shared with others)"
    )
    if as_json:
        terminal.show_json({"id": bundle.id, "file": str(bundle.file), "size": size, "thin": thin})
    else:
        terminal.show(f"{bundle.file}: bundle {bundle.id[:12]}, {human_size(size)}{', thin' if thin else ''}")
