from __future__ import annotations

from typing import Annotated, Any

from typer import Context, Option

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
    from_run: Annotated[str | None, Option("--from", metavar="RUN", help="Start with its outputs.")] = None,
    after: Annotated[list[str] | None, Option(metavar="RUN", help="Wait for it to succeed.")] = None,
    site: options.Site = None,
    sbatch: options.Sbatch = None,
    local: options.Local = False,
    submit: options.Submit = False,
    runtime: options.Runtime = None,
    run_dir: options.RunDir = None,
    wait: options.Wait = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the job script, and do nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Run a bundle on Slurm, or here: runpack run BUNDLE [-- MORE ARGUMENTS...]"""
    from runpack.cli import outcome
    from runpack.workflows.run import preview, run

    flags: dict[str, Any] = {
        "nodes": nodes,
        "gpus_per_node": gpus_per_node,
        "procs_per_node": procs_per_node,
        "time": time,
        "sbatch": sbatch or (),
        "launcher": launcher,
        "params": options.pairs("--set", params),
        "env": options.pairs("--env", env),
        "paths": options.pairs("--path", paths),
        "arguments": context.obj,
        "step": step,
        "from_run": from_run,
        "after": after or (),
        "site": site,
        "runtime": runtime,
        "local": local,
        "submit": submit,
    }
    reporter = terminal.Terminal()
    if dry_run:
        print(preview(bundle, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    started = run(bundle, run_dir=run_dir, echo=outcome.echo_for(as_json), reporter=reporter, **flags)
    outcome.conclude(started, wait=wait, as_json=as_json)
