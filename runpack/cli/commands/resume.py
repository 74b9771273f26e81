from __future__ import annotations

from typing import Annotated

from typer import Option

from runpack.cli import options, terminal


def command(
    run: options.Run = None,
    time: options.Time = None,
    cpus_per_node: options.CpusPerNode = None,
    mem: options.Mem = None,
    partition: options.Partition = None,
    account: options.Account = None,
    sbatch: options.Sbatch = None,
    force: Annotated[bool, Option("--force", help="Also if it completed, as on a time budget.")] = False,
    step: Annotated[str | None, Option("--step", metavar="NAME", help="Repeat the steps from this one on.")] = None,
    site: Annotated[str | None, Option(metavar="NAME", help="Read this site in place of the recorded one.")] = None,
    wait: options.Wait = False,
    as_json: options.Json = False,
) -> None:
    """Start a run again in its own folder. Finished steps and sweep points are skipped."""
    from runpack.cli import outcome
    from runpack.job import follow
    from runpack.job.flags import make_flags
    from runpack.job.resume import resume
    from runpack.job.sites import find_home
    from runpack.runs import lookup

    changes = make_flags(
        time=time, cpus_per_node=cpus_per_node, mem=mem, partition=partition, account=account, sbatch=sbatch or ()
    )
    found = lookup.find(run, find_home(site).runs)
    tail = follow.new_output(found)
    resumed = resume(
        found,
        changes=changes.resources,
        site=site,
        force=force,
        step=step,
        echo=outcome.echo_for(as_json),
        reporter=terminal.Terminal(),
    )
    outcome.conclude(resumed, wait=wait, as_json=as_json, tail=tail)
