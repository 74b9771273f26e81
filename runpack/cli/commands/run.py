from __future__ import annotations

from typer import Context

from runpack.cli import options, terminal
from runpack.job.options import RunOptions


@options.with_run_options
def command(
    context: Context,
    bundle: options.Bundle,
    *,
    flags: RunOptions,
    run_dir: options.RunDir = None,
    wait: options.Wait = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Run a bundle on Slurm, or here: runpack run BUNDLE [-- MORE ARGUMENTS...]"""
    from runpack.cli import outcome
    from runpack.job.run import preview, run

    reporter = terminal.Terminal()
    if dry_run:
        print(preview(bundle, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    started = run(bundle, run_dir=run_dir, echo=outcome.echo_for(as_json), reporter=reporter, **flags)
    outcome.conclude(started, wait=wait, as_json=as_json)
