from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.base.errors import RunpackError
from runpack.base.report import counted, human_size
from runpack.cli import options, terminal


def command(
    run: Annotated[str, Argument(metavar="RUN", help="A run or a sweep that has ended, or a bundle.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to write.")],
    with_results: Annotated[
        bool, Option("--with-results", help="Add the files that it wrote: all, or those that PATTERN chooses.")
    ] = False,
    patterns: Annotated[
        list[str] | None,
        Argument(metavar="[PATTERN]...", help="After --with-results: a result's path, or a line of a .gitignore."),
    ] = None,
    no_logs: Annotated[bool, Option("--no-logs", help="Leave the logs out. The metrics stay.")] = False,
    allow_secrets: Annotated[
        bool, Option("--allow-secrets", help="Export the logs and results even if they may hold a credential.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace FILE even if it is not a bundle.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Write one file with the full bundle, a run's or a sweep's record, and what to compare against."""
    from runpack.job.sites import find_home
    from runpack.reproduction.export import export

    if patterns and not with_results:
        raise RunpackError(f"export takes one run, and got {patterns[0]} too", "Results follow --with-results.")
    exported = export(
        run,
        output.absolute(),
        find_home(site),
        logs=not no_logs,
        allow_secrets=allow_secrets,
        results=(patterns or []) if with_results else None,
        force=force,
        reporter=terminal.Terminal(),
    )
    subject, size = exported.subject, output.stat().st_size
    record = subject.run and subject.run.record
    if as_json:
        facts = {"id": subject.bundle.id, "run": record and record.id, "points": subject.size}
        terminal.show_json(facts | {"results": list(exported.results), "file": str(output.absolute()), "size": size})
        return
    what = f"run {record.id} of bundle" if record else "bundle"
    parts = [counted(subject.size, "point")] * bool(subject.size)
    parts += [counted(len(exported.results), "result")] * with_results
    terminal.show(", ".join([f"{output}: {what} {subject.bundle.id[:12]}", *parts, human_size(size)]))
