from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runpack.cli import options, terminal
from runpack.report import human_size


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
    from runpack.home import Home
    from runpack.workflows.export import export

    reporter = terminal.Terminal()
    subject = export(
        run,
        output.absolute(),
        Home.find(site),
        logs=not no_logs,
        allow_secrets=allow_secrets,
        force=force,
        reporter=reporter,
    )
    record, size = subject.run and subject.run.record, output.stat().st_size
    for known in record.inputs.values() if record else ():
        if known.fingerprint and known.fingerprint.files:
            reporter.note(f"not in the archive: {known.path} ({known.fingerprint})")
    if as_json:
        facts = {"id": subject.bundle.id, "run": record and record.id}
        terminal.show_json(facts | {"file": str(output.absolute()), "size": size})
    else:
        what = f"run {record.id} of bundle" if record else "bundle"
        terminal.show(f"{output}: {what} {subject.bundle.id[:12]}, {human_size(size)}")
