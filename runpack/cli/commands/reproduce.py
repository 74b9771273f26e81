from __future__ import annotations

import functools
import os
from typing import Annotated

from typer import Context, Exit, Option

from runpack.cli import options, questions, terminal
from runpack.job.options import RunOptions


@options.with_run_options
def command(
    context: Context,
    run: options.RunOrArchive = "last",
    first: Annotated[
        int | None, Option(min=1, metavar="N", help="Judge by the first N values of the metrics, then stop the job.")
    ] = None,
    rtol: Annotated[float | None, Option(min=0, metavar="R", help="A relative tolerance for every metric.")] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Files or printed metrics not to compare.")
    ] = None,
    yes: questions.Yes = False,
    *,
    flags: RunOptions,
    run_dir: options.RunDir = None,
    _wait: Annotated[bool, Option("--wait", hidden=True)] = True,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Repeat a run with its own flags, and say whether it came out the same. Exits with 1 unless it did."""
    from runpack.cli import verdict_view
    from runpack.reproduction.reproduce import points_of_archive, preview, reproduce

    @functools.cache  # the points of a sweep ask for the same
    def consent(*requests: str) -> bool:
        listed = "".join(f"\n  {request}" for request in requests)
        return yes or questions.agrees(f"The program in {run} would get:{listed}\nAllow it?")

    reporter = terminal.Terminal()
    if dry_run:
        print(preview(run, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    points, verdicts, summaries = points_of_archive(run, flags.get("site"), reporter), [], []
    for reference in points or [run]:
        result = reproduce(
            reference,
            first=first,
            rtol=rtol,
            ignore=ignore or (),
            run_dir=os.path.join(run_dir, reference.rpartition(":")[2]) if run_dir and points else run_dir,
            consent=lambda requests: consent(*requests),
            echo=terminal.echo_aside,
            reporter=reporter,
            **flags,
        )
        verdicts.append(result.verdict)
        if as_json:
            summaries.append(verdict_view.summary(result))
        else:
            terminal.show("\n".join(verdict_view.lines(result)))
        if result.run.record.state == "cancelled" and not first:
            break
    verdicts += ["inconclusive"] * (len(points) - len(verdicts))
    verdict = verdict_view.worst(verdicts)
    if as_json:
        terminal.show_json({"verdict": verdict, "points": summaries} if points else summaries[0])
    elif points:
        terminal.show(f"\n{verdict_view.of_sweep(verdicts)}")
    raise Exit(0 if verdict in ("identical", "within_tolerance") else 1)
