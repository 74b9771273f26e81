"""Turns what the nodes told of their container runtime into lines of the report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from runpack.runs.home import Home
from runpack.runtimes import apptainer
from runpack.runtimes.checks import Check
from runpack.runtimes.singularity.abilities import Abilities
from runpack.runtimes.singularity.checks import of_settings
from runpack.runtimes.singularity.fitting import Fitting
from runpack.runtimes.singularity.settings import Settings
from runpack.upkeep.checkup.facts import Facts

_SETTINGS = "settings on nodes"


def of_runtime(facts: Facts, home: Home, has_run: bool) -> Iterator[Check]:
    """A real run that has worked outweighs the rougher trial of job.sh."""
    yield _runtime(facts, home, has_run)
    nodes = facts.where(lambda node: facts.one(node, "runtime.version"))
    found = apptainer.find(home.site.runtime)
    here = _limits(Settings.read(found.settings_file() if found and nodes else ""))
    checks: dict[Check, list[str]] = {}
    for node in nodes:
        settings = _settings(facts, node)
        check = replace(of_settings(Fitting(Abilities(), settings, home.site, home.store)), name=_SETTINGS)
        if check.ok and not _limits(settings) <= here:
            detail = f"{check.detail}. But `run` fits an image to this machine's settings, which differ"
            check = Check(_SETTINGS, False, detail, "Load the nodes' runtime in your shell too, or submit from a node.")
        checks.setdefault(replace(check, required=check.required and not has_run), []).append(node)
    for check, where in checks.items():
        yield check if where == facts.nodes else replace(check, detail=f"{', '.join(where)}: {check.detail}")


def _settings(facts: Facts, node: str) -> Settings:
    return Settings.parse(facts.one(node, "runtime.file"), "\n".join(facts.all(node, "runtime.setting")))


def _limits(settings: Settings) -> set[str]:
    binds = (target for target in settings.binds if not target.startswith("/etc/"))
    return {*map(settings.quote, settings.notable()), *binds}


def _runtime(facts: Facts, home: Home, has_run: bool) -> Check:
    def problem(node: str) -> str:
        is_ruled_out = home.site.install_image or _settings(facts, node).against_own("dir", facts.one(node, "tmp"))
        trial = [] if has_run or is_ruled_out else facts.all(node, "runtime.trial")
        return " ".join(facts.all(node, "runtime.error") or trial)

    def describe(node: str) -> str:
        if not (program := facts.one(node, "runtime.program")):
            return "not on PATH"
        found = f"{facts.one(node, 'runtime.version')} at {program}".removeprefix(" at ")
        limits = ["no user namespaces"] * (facts.one(node, "user_namespaces") == "0")
        limits += ["no /dev/fuse"] * (not facts.one(node, "fuse"))
        found += f" ({', '.join(limits)})" if limits else ""
        return f"{found} starts no container: {problem(node)}" if problem(node) else found

    fix = ""
    if facts.where(lambda node: not facts.one(node, "runtime.program")):
        fix = f"Add its `module load` to the site's `setup`, or keep it on a shared disk. {apptainer.NEWER_HINT}"
    elif facts.where(problem):
        fix = "Load the cluster's own module in the site's `setup`, or ask for user namespaces on the compute nodes."
    return Check("runtime on nodes", not fix, facts.told(describe), fix, required=True)
