"""Turns the nodes' facts into lines of the report."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from runpack.base.report import counted, human_size
from runpack.runtimes.checks import Check
from runpack.upkeep.checkup.facts import JOB, Facts
from runpack.upkeep.checkup.places import Place
from runpack.upkeep.checkup.queued import Answer
from runpack.upkeep.checkup.size import Size

_ACCESS = {"write": "can be read and written", "read": "is read-only", "none": "cannot be seen"}


def job(answer: Answer, facts: Facts) -> Check:
    where = [f"job {answer.job_id}"]
    where += [f"on {', '.join(facts.allocated)}"] if facts.allocated else []
    for label, name in (("partition", "SLURM_JOB_PARTITION"), ("account", "SLURM_JOB_ACCOUNT")):
        where += [f"{label} {value}"] if (value := facts.one(JOB, name)) else []
    detail = ", ".join(where).replace(", on ", " on ", 1)
    if answer.ending == "timeout":
        fix = "Give it longer with --time. If it gave no facts, a `setup` line or a file system may hang."
        return Check("job", False, f"{detail}: it ran out of time", fix, required=True)
    if answer.ending:
        fix = f"`scontrol show job {answer.job_id}` says more. Try again, or try another --partition."
        return Check("job", False, f"{detail}: it ended early ({answer.ending})", fix, required=True)
    if said := facts.all(JOB, "srun.error"):
        fix = "srun must work inside a job. Show this to an administrator; a firewall between the nodes can cause it."
        return Check("job", False, "\n".join([f"{detail}: srun failed with {said[0]}", *said[1:]]), fix, required=True)
    if silent := [node for node in facts.allocated if node not in facts.nodes]:
        fix = "Try again without the site's `setup`, and with --sbatch=--exclude=NODE."
        return Check("job", False, f"{detail}: no answer from {', '.join(silent)}", fix, required=True)
    return Check("job", True, detail)


def of_places(facts: Facts, places: Mapping[str, Place]) -> list[Check]:
    """The nodes themselves, and what they can see."""
    named = (_place(facts, places[name], places) for name in ("store", "runs"))
    return [_system(facts), *_setup(facts), *named, *_scratch(facts, places), _tmp(facts)]


def access(facts: Facts, place: Place) -> str | None:
    """The least that any node has, or None if that is not known."""
    answers = {facts.one(node, f"place.{place.name}") for node in facts.nodes}
    is_whole = facts.nodes == facts.allocated and answers <= _ACCESS.keys()
    return "none" if "none" in answers else min(answers, default=None) if is_whole else None


def is_usable(facts: Facts, place: Place) -> bool:
    """A job only reads the store."""
    return access(facts, place) in (("read", "write") if place.name == "store" else ("write",))


def is_only_this_host(facts: Facts, size: Size) -> bool:
    """Then the job says nothing about what the cluster's other nodes see."""
    here = os.uname().nodename
    return size.cluster_nodes != 1 and all(facts.one(node, "host") == here for node in facts.nodes)


def shared_scratch(facts: Facts, places: Mapping[str, Place]) -> Place | None:
    return next((p for p in places.values() if p.name.startswith("scratch") and is_usable(facts, p)), None)


def gpu_architecture(facts: Facts, node: str) -> str | None:
    kinds = {
        f"sm_{found[1]}{found[2]}"
        for row in facts.all(node, "gpu.nvidia")
        if (found := re.search(r" MiB, (\d+)\.(\d)$", row))
    }
    versions = (int(row) for row in facts.all(node, "gpu.amd") if row.isdecimal())  # 90010 is gfx90a
    kinds |= {f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}" for number in versions}
    return kinds.pop() if len(kinds) == 1 else None


def nvidia_driver(facts: Facts, node: str) -> str:
    found = re.search(r", (\d+\.[\d.]+),", facts.one(node, "gpu.nvidia"))
    return found[1] if found else ""


def _system(facts: Facts) -> Check:
    detail = facts.told(lambda node: facts.one(node, "system").removeprefix(", "))
    if lacking := sorted({name for node in facts.nodes for name in facts.all(node, "lacks")}):
        fix = "A job needs coreutils, findutils and tar. Put them on PATH with the site's `setup`."
        return Check("nodes", False, f"{detail}; no {', '.join(lacking)}", fix, required=True)
    return Check("nodes", True, detail)


def _setup(facts: Facts) -> Iterator[Check]:
    if failed := facts.one(JOB, "setup.failed"):
        status, _, program = failed.partition(" ")
        if program == "doctor_tmp":
            detail, fix = "a variable in `tmp` is not set in the job", "Correct `tmp`, or write ${NAME:-/tmp}."
        else:
            how = "was not found" if status == "127" else f"ended with status {status}"
            detail = f"`setup` fails: {'a line' if program in ('', 'eval') else f'`{program}`'} {how}"
            fix = "Correct it. Its output is left out here, as it may hold a secret; any run's log has it."
        yield Check("site", False, f"{detail}; the checks below went without `setup`", fix, required=True)


def _place(facts: Facts, place: Place, places: Mapping[str, Place]) -> Check:
    name = f"{place.name} on nodes"
    shared = shared_scratch(facts, places) or (places["home"] if is_usable(facts, places["home"]) else None)
    example = f", such as {shared.path}, which they can write" if shared else ""
    fix = f"Set `{place.name}` in the site file to a folder that the nodes share{example}."
    if not place.folder:
        return Check(name, False, f"not tried: {place.path} cannot be written here: {place.problem}", fix, True)
    answers = {node: facts.one(node, f"place.{place.name}") for node in facts.nodes}
    ok = not {"none", "read" if place.name == "runs" else "none"} & set(answers.values())
    told = facts.told(lambda node: _ACCESS.get(answers[node], "no answer"))
    detail = f"{place.path} {told}" if len(set(answers.values())) == 1 else f"{place.path}: {told}"
    return Check(name, ok, detail, "" if ok else fix, required=True)


def _scratch(facts: Facts, places: Mapping[str, Place]) -> Iterator[Check]:
    if place := shared_scratch(facts, places):
        yield Check("scratch", True, f"{place.path} {_ACCESS['write']}")


def _tmp(facts: Facts) -> Check:
    def describe(node: str) -> str:
        numbers = re.fullmatch(r"(\d+) (\d+)", facts.one(node, "tmp.free"))
        room = f"{human_size(int(numbers[1]) * int(numbers[2]))} free" if numbers else "cannot be written"
        return f"{facts.one(node, 'tmp')}, {room}"

    ok = not facts.where(lambda node: "tmp" in facts.all(node, "blocked"))
    fix = "" if ok else "Set `tmp` in the site file to a folder on each node's own disk."
    return Check("tmp on nodes", ok, facts.told(describe), fix, required=True)


def gpus(facts: Facts, size: Size) -> Check:
    def found(node: str) -> str:
        kind = f" ({kind})" if (kind := gpu_architecture(facts, node)) else ""
        if driver := nvidia_driver(facts, node):
            models = Counter(row.partition(",")[0] for row in facts.all(node, "gpu.nvidia") if ", " in row)
            return f"{', '.join(f'{count} x {model}' for model, count in models.items())}{kind}, driver {driver}"
        if count := len(facts.all(node, "gpu.amd")):
            return f"{count} x AMD{kind}, driver {facts.one(node, 'gpu.amd_driver') or 'of the kernel'}"
        return ""

    if not size.resources.gpus_per_node:
        if not size.gpus_elsewhere:
            return Check("GPUs", True, "none asked for")
        fix = f"To check them: runpack doctor --job --partition {size.gpus_elsewhere[0]}"
        return Check("GPUs", False, f"none in this partition; Slurm has some in {', '.join(size.gpus_elsewhere)}", fix)
    detail = facts.told(
        lambda node: found(node) or " ".join(facts.all(node, "gpu.error")) or "no NVIDIA or AMD driver shows a GPU"
    )
    if not facts.where(lambda node: not found(node)):
        return Check("GPUs", True, detail)
    asked = counted(size.resources.gpus_per_node, "GPU")
    fix = "If nvidia-smi needs a module, load it in the site's `setup`. Otherwise tell an administrator."
    return Check("GPUs", False, f"Slurm gave {asked} a node; {detail}", fix, required=size.wants_gpus)


def reach(facts: Facts, has_reduced: bool) -> Check:
    """An all-reduce that has worked outweighs the rougher trial of job.sh."""
    fabric = facts.told(lambda node: ", ".join(facts.all(node, "fabric")) or "none")
    devices = f"InfiniBand or Slingshot devices: {fabric}"
    if len(facts.nodes) < 2:
        return Check("network", True, f"one node, so none other to reach; {devices}")
    gaps = [f"{node} cannot reach {other}" for node in facts.nodes for other in facts.all(node, "unreached")]
    if gaps and not has_reduced:
        fix = "Ask an administrator to open TCP between compute nodes. Ranks meet on ports from 20000 up."
        return Check("network", False, "\n".join([*gaps[:8], devices]), fix, required=True)
    return Check("network", True, f"the nodes reach each other; {devices}")
