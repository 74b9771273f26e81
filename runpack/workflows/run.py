"""`runpack run`: executes a bundle."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runpack.bundle import leases, pins
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.capture.code_tar import check_code_tar
from runpack.files import PathLike
from runpack.home import Home
from runpack.plan.script import job_script
from runpack.recipe import hostpath
from runpack.recipe.values import as_text
from runpack.recipe.yamlfile import Document
from runpack.report import Reporter
from runpack.runs.catalog import Run
from runpack.runs.record import Flags
from runpack.workflows import follow, inputs, launch
from runpack.workflows.follow import Echo
from runpack.workflows.prepare import Prepared, prepare


def run(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    wait: bool = False,
    echo: Echo | None = None,
    reporter: Reporter | None = None,
    **flags: Any,
) -> Run:
    """Submit a bundle, or without a queue run it to its end. `flags` are the arguments of `make_flags`.

    `echo` gets the job's output while this call waits.
    """
    reporter = reporter or Reporter()
    chosen = make_flags(**flags)
    home = Home.find(chosen.site)
    with ExitStack() as lease:
        lease.enter_context(leases.using(home.store, reporter))
        opened = _open(bundle, home)
        admit(opened, reporter)
        prepared = prepare(opened, home, chosen, run_dir=absolute(run_dir), reporter=reporter)
        started = start(inputs.checked(prepared, reporter), lease, echo, reporter)
    return follow.wait(started, echo, reporter) if wait and started.record.executor == "slurm" else started


def start(prepared: Prepared, lease: ExitStack, echo: Echo | None, reporter: Reporter) -> Run:
    """`lease` holds the store until the run's record does, and not for the days that the run may take."""

    def on_recorded() -> None:
        pins.add(prepared.home.store, prepared.run.folder.path)
        lease.close()

    return launch.start(prepared, echo=echo, reporter=reporter, on_recorded=on_recorded)


def preview(
    bundle: Bundle | PathLike,
    *,
    run_dir: PathLike | None = None,
    reporter: Reporter | None = None,
    **flags: Any,
) -> str:
    """The script that `run` would start. Writes nothing."""
    reporter = reporter or Reporter()
    chosen = make_flags(**flags)
    home = Home.find(chosen.site)
    prepared = prepare(_open(bundle, home), home, chosen, run_dir=absolute(run_dir), dry_run=True, reporter=reporter)
    if not (count := prepared.run.record.points):
        return launch.script_of(prepared)
    first = job_script(prepared.plans[0][1])
    if prepared.run.record.executor != "slurm":
        reporter.note(f"This is the first of {count:,} points, which run one after another.")
        return first
    commented = "".join(f"# | {row}".rstrip() + "\n" for row in first.partition("\n}\n\n# ")[0].split("\n"))
    return f"{launch.script_of(prepared)}\n# Each of the {count:,} points has a script like this one:\n{commented}"


def make_flags(
    *,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    procs_per_node: int | None = None,
    time: str | None = None,
    sbatch: Sequence[str] = (),
    launcher: str | None = None,
    params: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    paths: Mapping[str, PathLike] | None = None,
    arguments: Sequence[str] = (),
    step: str | None = None,
    from_run: PathLike | None = None,
    after: Sequence[PathLike] = (),
    site: PathLike | None = None,
    runtime: str | None = None,
    local: bool = False,
    submit: bool = False,
) -> Flags:
    """The flags of `runpack run`, checked. `params` is `--set`."""
    shape = {"nodes": nodes, "gpus_per_node": gpus_per_node, "procs_per_node": procs_per_node}
    data = {
        "resources": {**shape, "time": time, "sbatch": list(sbatch)},
        "launcher": launcher,
        "params": {name: as_text(value) for name, value in (params or {}).items()},
        "env": dict(env or {}),
        "paths": {name: os.fspath(path) for name, path in (paths or {}).items()},
        "arguments": list(arguments),
        "step": step,
        "from_run": from_run and os.fspath(from_run),
        "after": [os.fspath(reference) for reference in after],
        "site": site and os.fspath(site),
        "runtime": runtime,
        "local": local,
        "submit": submit,
    }
    return Document("the command line", data).validate(Flags)


def admit(bundle: Bundle, reporter: Reporter) -> None:
    """Bring a bundle into the store. A job unpacks its code on the host, so that is checked first."""
    with leases.using(bundle.store, reporter):
        bundle.unpack(reporter)
    for root in bundle.manifest.code:
        if not bundle.store.recall("safe-code", root.tar.sha256):
            check_code_tar(bundle.store.path(root.tar))
            bundle.store.remember("safe-code", root.tar.sha256, True)


def _open(bundle: Bundle | PathLike, home: Home) -> Bundle:
    return open_bundle((bundle.file or bundle.id) if isinstance(bundle, Bundle) else Path(bundle), home.store)


def absolute(run_dir: PathLike | None) -> Path | None:
    return hostpath.absolute(Path(run_dir), hostpath.current_folder()) if run_dir else None
