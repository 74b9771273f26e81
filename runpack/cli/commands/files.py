from __future__ import annotations

from runpack.cli import options, terminal


def command(
    run: options.RunOrArchive = "last",
    site: options.Site = None,
    as_json: options.Json = False,
) -> None:
    """Show what a run read and wrote, with the host's paths."""
    from runpack.cli import files_view
    from runpack.job.sites import find_home
    from runpack.reproduction import file_list

    listed = file_list.find(run, find_home(site), terminal.Terminal())
    if as_json:
        terminal.show_json(listed)
    else:
        files_view.show(listed)
