"""`runpack shell`: opens a bundle's frozen environment on this machine."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence

from runpack.base import process, signals
from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.job import agent_copy, dated_code, secrets, start
from runpack.job.flags import without_secrets
from runpack.job.plan import params
from runpack.job.plan.plan import Point, Request, make_plan
from runpack.job.plan.script import job_script
from runpack.paths import resolve, trust
from runpack.paths.view import HostView
from runpack.recipe.frozen import Step
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Flags, Shape
from runpack.runtimes import choice
from runpack.schedulers import local, slurm


def shell(bundle: Bundle, home: Home, flags: Flags, command: Sequence[str], reporter: Reporter) -> int:
    """Returns the command's exit code. What it writes to the code or to an output of its own is dropped."""
    start.admit(bundle, reporter)
    program, *arguments = command or ["bash" if "bash" in bundle.manifest.image.programs else "sh"]
    step = Step(name="shell", launcher="single", command=(program,))
    recipe = bundle.recipe.model_copy(update={"steps": (step,), "requeue": None, "stall_limit": None})
    resources = flags.resources.model_copy(update={"time": recipe.resources.time or "1-0"})
    paths = resolve.pin_paths(flags.paths, home.runs)
    flags = flags.model_copy(update={"arguments": tuple(arguments), "paths": paths, "resources": resources})
    layout = resolve.locate(bundle, home.site, flags, reporter, lenient=True)
    trust.check_run(bundle, home, flags, layout.shared)
    flags, values = without_secrets(flags, recipe.secrets)
    for name in recipe.secrets:
        with contextlib.suppress(RunpackError):  # to look around needs none
            values |= secrets.find([name], home.site, values)
    request = Request(
        bundle_id=bundle.id,
        manifest=bundle.manifest,
        recipe=recipe,
        site=home.site,
        flags=flags,
        shape=Shape(nodes=1, gpus_per_node=local.gpu_count(), procs_per_node=1),
        scheduler=local.Local(),
        runtime=choice.choose(bundle, home.site, flags, "local", dry_run=False, reporter=reporter).plan,
        store=home.store.root,
        agent=agent_copy.folder_in(home.store),
        secrets=tuple(values),
        after_jobs=(),
        view=HostView(bundle, layout.shared),
    )
    overrides = params.read_overrides(recipe, flags.params)
    fixed = overrides | params.sweep_points(recipe, overrides)[0]
    agent_copy.install(home.store)
    start.show_access(layout, tuple(values), reporter)
    if not command:
        reporter.note("Changes are dropped when you leave, except in the folders that it may write.")
    with home.store.scratch() as scratch:
        folder = RunFolder(scratch)
        plan = make_plan(
            request, Point("shell", folder, fixed, layout.bindings(folder), layout.inheritance(folder, None))
        )
        start.write_files(plan, job_script(plan, interactive=True))
        dated_code.write(bundle, folder.code)
        layout.make_folders()
        env = secrets.into(slurm.environment_for("local"), values)
        with signals.handling(signals.do_nothing, signal.SIGINT):  # Ctrl-C is for the shell
            return process.start(["bash", folder.script], env=env, stdin=None).wait()
