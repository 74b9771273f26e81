from __future__ import annotations

import typer

from runpack.cli import options, terminal


def command(
    context: typer.Context,
    bundle: options.BundleOrRun = "last",
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    cpus_per_node: options.CpusPerNode = None,
    mem: options.Mem = None,
    time: options.Time = None,
    partition: options.Partition = None,
    account: options.Account = None,
    sbatch: options.Sbatch = None,
    local: options.Local = False,
    submit: options.Submit = False,
    params: options.Set = None,
    env: options.Env = None,
    paths: options.Paths = None,
    isolated: options.Isolated = False,
    site: options.Site = None,
    runtime: options.Runtime = None,
) -> None:
    """Open a frozen environment here, or with resources on a node: runpack shell BUNDLE|RUN [-- COMMAND...]"""
    from runpack.job import subject
    from runpack.job.flags import make_flags
    from runpack.job.shell import shell
    from runpack.job.sites import find_home

    flags = make_flags(
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        cpus_per_node=cpus_per_node,
        mem=mem,
        time=time,
        partition=partition,
        account=account,
        sbatch=sbatch or (),
        local=local,
        submit=submit,
        params=options.pairs("--set", params),
        env=options.pairs("--env", env),
        paths=options.pairs("--path", paths),
        isolated=isolated,
        site=site,
        runtime=runtime,
    )
    home = find_home(site)
    raise typer.Exit(shell(subject.find(bundle, home), home, flags, context.obj, terminal.Terminal()))
