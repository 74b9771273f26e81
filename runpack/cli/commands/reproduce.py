from __future__ import annotations

from collections.abc import Sequence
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
    from runpack.reproduction.reproduce import preview, reproduce

    def consent(requests: Sequence[str]) -> bool:
        listed = "".join(f"\n  {request}" for request in requests)
        return yes or questions.agrees(f"The program in {run} would get:{listed}\nAllow it?")

    reporter = terminal.Terminal()
    if dry_run:
        print(preview(run, run_dir=run_dir, reporter=reporter, **flags), end="")
        return
    result = reproduce(
        run,
        first=first,
        rtol=rtol,
        ignore=ignore or (),
        run_dir=run_dir,
        consent=consent,
        echo=terminal.echo_aside,
        reporter=reporter,
        **flags,
    )
    if as_json:
        terminal.show_json(verdict_view.summary(result))
    else:
        terminal.show("\n".join(verdict_view.lines(result)))
    raise Exit(0 if result.verdict in ("identical", "within_tolerance") else 1)
