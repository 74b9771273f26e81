from __future__ import annotations

from typer import Context

from runpack.cli import options, terminal
from runpack.job.options import RunOptions


@options.with_run_options
def command(
    context: Context,
    original: options.BundleOrRun = "last",
    *,
    flags: RunOptions,
    run_dir: options.RunDir = None,
    wait: options.Wait = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Run another command with a run's code, image and results: runpack exec RUN -- COMMAND..."""
    from runpack.cli import outcome
    from runpack.freeze.execute import execute, preview

    reporter, words = terminal.Terminal(), flags.pop("arguments")
    if dry_run:
        print(preview(original, words, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    started = execute(original, words, run_dir=run_dir, echo=outcome.echo_for(as_json), reporter=reporter, **flags)
    outcome.conclude(started, wait=wait, as_json=as_json)
