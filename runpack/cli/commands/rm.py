from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpack.base.errors import RunpackError
from runpack.base.report import human_size
from runpack.cli import options, questions, terminal

if TYPE_CHECKING:
    from runpack.runs.catalog import Run


def command(
    references: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN|BUNDLE...]", help="Runs to delete, bundles to forget. Default: this project's last run."
        ),
    ] = None,
    yes: questions.Yes = False,
    force: Annotated[bool, Option("--force", help="Even if runs that have ended used its outputs.")] = False,
    site: options.Site = None,
) -> None:
    """Delete runs with their outputs, or have the store forget bundles. `gc` then frees the space."""
    from runpack.base import disk
    from runpack.job.sites import find_home
    from runpack.upkeep import removal

    def described(target: Run | str) -> str:
        if isinstance(target, str):
            return f"Forget bundle {target[:12]}? A thin file of it will no longer run."
        size = human_size(disk.size_of(target.folder.path))
        return f"Delete run {target.record.id} ({target.record.name}) and all of {target.folder.path} ({size})?"

    if yes and not references:  # as after `rm --yes $runs`, with none
        raise RunpackError("--yes needs a RUN", "For this project's last run: runpack rm --yes last")
    home = find_home(site)
    targets = removal.removable(references or ["last"], home, force)
    if not (yes or questions.agrees("\n".join(map(described, targets)))):
        raise RunpackError("nothing was removed", "To remove without a question, add --yes.")
    for target in targets:
        if not isinstance(target, str):
            removal.remove_run(target, home)
            terminal.show(f"Deleted run {target.record.id} ({target.record.name}).")
        elif users := removal.forget(target, home):
            terminal.show(f"Forgot bundle {target[:12]}. It stays until these runs are removed: {' '.join(users)}")
        else:
            terminal.show(f"Forgot bundle {target[:12]}. `runpack gc` frees what only it needed.")
