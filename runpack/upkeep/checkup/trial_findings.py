"""Turns the outcome of the real run into lines of the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runpack.agent.machine import driver_warning
from runpack.base.report import counted, human_size
from runpack.bundle.image import Torch
from runpack.runs import causes, network
from runpack.runs.record import LIVE_STATES, Shape
from runpack.runtimes.checks import Check
from runpack.upkeep.checkup import findings
from runpack.upkeep.checkup.facts import Facts
from runpack.upkeep.checkup.trial import Rank, Trial

_QUOTED_LINES = 12


def has_run(trial: Trial) -> bool:
    """Whether the program started in a container. A rank that fails stops the others before they can say so."""
    return bool(trial.ranks)


def has_reduced(trial: Trial) -> bool:
    return bool(trial.run and trial.run.record.state == "completed" and trial.ranks and trial.ranks[0].sums)


def of_trial(trial: Trial, facts: Facts) -> Iterator[Check]:
    yield from (Check("warning", False, text) for text in dict.fromkeys(trial.warnings))
    if trial.error or not trial.prepared:
        message, hint = (trial.error.message, trial.error.hint) if trial.error else ("", "")
        yield Check("container", False, f"`run` would stop before the queue: {message}", hint, required=True)
        return
    if not trial.run:
        yield Check("container", False, "not tried", "Put right what failed above, and run this again.", required=True)
        return
    record, image = trial.run.record, trial.prepared.bundle.manifest.image
    has_ended_well = record.state == "completed" and len(trial.ranks) == record.shape.world_size
    failed_in_torch = any(rank.backend for rank in trial.ranks)
    what = f"{trial.environment or 'an empty environment'} (Python {image.python_version})"
    if not (has_ended_well or failed_in_torch):
        yield _failure("container", f"a frozen run with {what}", trial)
        return
    yield Check("container", True, f"{what} ran frozen, as {record.shape} processes")
    if not image.torch:
        fix = "Activate the environment that you train in, and run this again."
        yield Check("all-reduce", False, "not tried, as the environment has no torch", fix)
        return
    if record.shape.gpus_per_node and any(rank.backend == "gloo" for rank in trial.ranks):
        yield _unused_gpus(image.torch, facts)
    if has_ended_well:
        yield all_reduce(trial.ranks, record.shape, image.torch)
    else:
        yield _failure("all-reduce", f"torch {image.torch.version}", trial)
    for choice in network.choices(trial.run):
        yield Check("NCCL", not choice.warning, f"chose {choice.summary}", choice.warning or "")


def all_reduce(ranks: Sequence[Rank], shape: Shape, torch: Torch) -> Check:
    size = shape.world_size
    backend = {"nccl": "RCCL" if torch.rocm else "NCCL"}.get(ranks[0].backend or "", "Gloo")
    what, total = f"torch {torch.version}, {backend}", size * (size + 1) / 2
    fix = "Look in the site's `env` and `srun` for what changes the ranks or the network."
    for rank in ranks:
        if rank.world_size != size:
            return Check("all-reduce", False, f"{what}: the world size is {rank.world_size}, not {size}", fix, True)
        if set(rank.sums) != {total}:
            return Check("all-reduce", False, f"{what}: rank {rank.rank} got {rank.sums}, not {total}", fix, True)
    if size == 1:
        return Check("all-reduce", True, f"{what}, 1 rank, so there is no bandwidth to measure")
    # As nccl-tests reckons it (doc/PERFORMANCE.md), so that it can be held against the speed of a link.
    speed = ranks[0].bytes / max(rank.seconds for rank in ranks) * 2 * (size - 1) / size
    where = f"{size} ranks on {counted(shape.nodes, 'node')}"
    return Check("all-reduce", True, f"{what}, {where}: right sum, bus bandwidth {human_size(speed)}/s")


def _unused_gpus(torch: Torch, facts: Facts) -> Check:
    if not (torch.cuda or torch.rocm):
        return Check("torch", False, "a CPU build, so NCCL was not tried", "Install a build for your GPUs.")
    old = (driver_warning(findings.nvidia_driver(facts, node), torch.cuda) for node in facts.nodes)
    fix = "Check that this build fits the GPUs above, and the site's `gpu_flag`."
    if any(old):
        fix = f"The driver is too old for CUDA {torch.cuda}. Install a torch for an older CUDA."
    return Check("torch", False, "it finds no GPU in the container, so NCCL was not tried", fix, required=True)


def _failure(name: str, what: str, trial: Trial) -> Check:
    assert trial.run
    record = trial.run.record
    how = causes.headline(record.failure) if record.failure else f"its state is {record.cause or record.state}"
    if record.state in LIVE_STATES:
        how = "its script recorded no end, as when it is killed"
    said = (record.failure and record.failure.output) or trial.log
    quoted = [f"| {row}" for row in said.splitlines() if row.strip()][-_QUOTED_LINES:]
    advice = causes.advice(record)
    if not advice or record.id in advice or record.bundle[:12] in advice:  # both are gone by now
        advice = "For a log that stays, run a small program with: runpack run --wait"
    if record.cause in ("rendezvous", "nccl", "collective_timeout"):
        advice = "Check NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and the fabric's variables in the site's `env`."
    return Check(name, False, "\n".join([f"{what}: {how}", *quoted]), advice, required=True)
