from __future__ import annotations

from typer import Context

from runpack.cli import options, terminal


def command(
    context: Context,
    bundle: options.Bundle,
    nodes: options.Nodes = None,
    gpus_per_node: options.Gpus = None,
    procs_per_node: options.Procs = None,
    time: options.Time = None,
    launcher: options.Launcher = None,
    params: options.Set = None,
    env: options.Env = None,
    paths: options.Paths = None,
    step: options.Step = None,
    from_run: options.From = None,
    after: options.After = None,
    site: options.Site = None,
    sbatch: options.Sbatch = None,
    local: options.Local = False,
    submit: options.Submit = False,
    runtime: options.Runtime = None,
    run_dir: options.RunDir = None,
    wait: options.Wait = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Run a bundle on Slurm, or here: runpack run BUNDLE [-- MORE ARGUMENTS...]"""
    from runpack.cli import outcome
    from runpack.job.run import preview, run

    flags = options.run_flags(context)
    reporter = terminal.Terminal()
    if dry_run:
        print(preview(bundle, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    started = run(bundle, run_dir=run_dir, echo=outcome.echo_for(as_json), reporter=reporter, **flags)
    outcome.conclude(started, wait=wait, as_json=as_json)
