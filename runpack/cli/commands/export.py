from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.base.report import human_size
from runpack.cli import options, terminal


def command(
    run: Annotated[str, Argument(metavar="RUN", help="A run that has ended, or a bundle.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to write.")],
    no_logs: Annotated[bool, Option("--no-logs", help="Leave the logs out. The metrics stay.")] = False,
    allow_secrets: Annotated[
        bool, Option("--allow-secrets", help="Export the logs even if they may hold a credential.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace FILE even if it is not a bundle.")] = False,
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Write one file with the full bundle, the run's record and the results to compare against."""
    from runpack.job.sites import find_home
    from runpack.reproduction.export import export

    reporter = terminal.Terminal()
    subject = export(
        run,
        output.absolute(),
        find_home(site),
        logs=not no_logs,
        allow_secrets=allow_secrets,
        force=force,
        reporter=reporter,
    )
    record, size = subject.run and subject.run.record, output.stat().st_size
    for known in record.inputs.values() if record else ():
        if known.fingerprint and known.fingerprint.files:
            reporter.note(f"not in the archive: {known.path} ({known.fingerprint})")
    if subject.outcome and (used := subject.outcome.used) and any(entry.is_input for entry in used.entries):
        reporter.note(
            f"not in the archive: the files and models that the run read. `runpack files {output}` lists them."
        )
    if as_json:
        facts = {"id": subject.bundle.id, "run": record and record.id}
        terminal.show_json(facts | {"file": str(output.absolute()), "size": size})
    else:
        what = f"run {record.id} of bundle" if record else "bundle"
        terminal.show(f"{output}: {what} {subject.bundle.id[:12]}, {human_size(size)}")
