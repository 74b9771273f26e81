"""`runpack shell`: opens a bundle's frozen environment on this machine."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence
from dataclasses import replace

from runpack import launchers
from runpack.base import process, signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.job import agent_copy, dated_code, secrets, start, work_git
from runpack.job.flags import without_secrets
from runpack.job.placement import place
from runpack.job.plan.plan import Point, make_plan
from runpack.job.plan.script import job_script
from runpack.job.request import Sweep, locate, make_request, with_pinned_paths
from runpack.paths import lending
from runpack.paths.view import HostView
from runpack.recipe.frozen import Step
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Flags, Shape


def shell(bundle: Bundle, home: Home, flags: Flags, command: Sequence[str], reporter: Reporter) -> int:
    """Returns the command's exit code. What it writes to the code or to an output of its own is dropped."""
    start.admit(bundle, reporter)
    program, *arguments = command or ["bash" if "bash" in bundle.manifest.image.programs else "sh"]
    step = Step(name="shell", launcher=launchers.DEFAULT, command=(program,))
    # The background steps do not run, but a config may name them.
    idle = (other.model_copy(update={"when": "false"}) for other in bundle.recipe.steps if other.background)
    recipe = bundle.recipe.model_copy(
        update={"steps": (*idle, step), "requeue": None, "stall_limit": None, "script": None}
    )
    resources = flags.resources.model_copy(update={"time": recipe.resources.time or "1-0"})
    flags = flags.model_copy(update={"arguments": tuple(arguments), "resources": resources, "local": True})
    flags = with_pinned_paths(flags, home)
    layout = locate(bundle, home, flags, reporter, lenient=True)
    flags, values = without_secrets(flags, recipe.secrets)
    for name in recipe.secrets:
        with contextlib.suppress(RunpackError):  # to look around needs none
            values |= secrets.find([name], home.site, values)
    placement = place(flags, home.site, dry_run=False, reporter=reporter)
    runtime, _ = placement.ready_runtime(bundle, sees_host=bool(layout.home), dry_run=False, reporter=reporter)
    shape = Shape(nodes=1, gpus_per_node=placement.capacity.gpus_per_node, procs_per_node=1)
    view = HostView(bundle, layout.shared)
    request = make_request(bundle, home, flags, shape, placement.scheduler, runtime, list(values), layout, view)
    request = replace(request, recipe=recipe)
    sweep = Sweep.of(recipe, flags)
    fixed = sweep.overrides | sweep.points[0]
    agent_copy.install(home.store)
    start.show_access(bundle, layout, tuple(values), reporter)
    if not command:
        reporter.note("Changes are dropped when you leave, except in the folders that it may write.")
    with home.store.scratch() as scratch:
        folder = RunFolder(scratch)
        plan = make_plan(
            request, Point("shell", folder, fixed, layout.bindings(folder), layout.inheritance(folder, None))
        )
        start.write_files(plan, job_script(plan, interactive=True))
        dated_code.write(bundle, folder.code)
        work_git.write(bundle, folder.code)
        lending.write(layout.lent, folder.lent)
        layout.make_folders()
        env = secrets.into(placement.scheduler.environment({}), values)
        with signals.handling(signals.do_nothing, signal.SIGINT):  # Ctrl-C is for the shell
            return process.start(["bash", folder.script], env=env, stdin=None).wait()
