"""`runpack run` of a command or a recipe: freezes it into the store, and starts it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle import leases
from runpack.bundle.bundle import Bundle
from runpack.credentials.names import looks_secret
from runpack.freeze import runners
from runpack.freeze.build import freeze
from runpack.freeze.options import BuildOptions
from runpack.job.flags import make_flags
from runpack.job.follow import Echo
from runpack.job.options import RunOptions
from runpack.job.run import preview_opened, run_opened
from runpack.job.sites import find_home
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import Flags


def freeze_and_run(
    options: BuildOptions, flags: RunOptions, run_dir: PathLike | None, echo: Echo | None, reporter: Reporter
) -> Run:
    """Submit it, or without a queue run it to its end."""
    with ExitStack() as lease:
        bundle, home, chosen = _frozen(options, flags, lease, reporter)
        return run_opened(bundle, home, chosen, lease, run_dir=run_dir, echo=echo, reporter=reporter)


def freeze_and_preview(options: BuildOptions, flags: RunOptions, run_dir: PathLike | None, reporter: Reporter) -> str:
    """The script that would be submitted. It names the bundle, so that is frozen too."""
    with ExitStack() as lease:
        return preview_opened(*_frozen(options, flags, lease, reporter), run_dir=run_dir, reporter=reporter)


def _frozen(
    options: BuildOptions, given: RunOptions, lease: ExitStack, reporter: Reporter
) -> tuple[Bundle, Home, Flags]:
    flags = make_flags(**given)  # a mistake in them should not wait for the image
    home = find_home(flags.site)
    options, flags = _divided(options, flags, home)
    # Until the submission, which needs the secrets that a runner has read.
    draft = lease.enter_context(runners.entered(options.draft("run", reporter), reporter))
    lease.enter_context(leases.using(home.store, reporter))
    bundle = freeze(draft, options, home, reporter)
    return replace(bundle, file=None), home, flags


def _divided(options: BuildOptions, flags: Flags, home: Home) -> tuple[BuildOptions, Flags]:
    """Give the bundle the words after `--` and the flags that `build` has too, unless only a run can honour them."""
    words = tuple(flags.arguments)
    are_more_arguments = bool(words) and not options.script and words[0].startswith("-") and words[0] != "-m"
    options = replace(options, command=() if are_more_arguments else words, isolated=flags.isolated)
    is_typed = bool(options.command) and not options.script
    declared = options.draft("run", Reporter()).written.secrets if flags.env else ()
    env = {name: value for name, value in flags.env.items() if not (name in declared or looks_secret(name, value))}
    left = {
        "arguments": words if are_more_arguments else (),
        "launcher": None if is_typed else flags.launcher,
        # A site's variable wins over a recipe's, and must lose to a flag.
        "env": {name: value for name, value in flags.env.items() if name not in env or name in home.site.env},
    }
    return replace(options, env=env, launcher=flags.launcher if is_typed else None), flags.model_copy(update=left)
