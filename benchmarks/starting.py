"""What a task pays for running from an image."""

import os
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import Bench, faster, row, within
from tests.stack import wait_for
from tests.stack.cluster import NODES
from tests.stack.system import call

_BUILD = ("build", "--thin", "--launcher", "srun", "--", "python", "imports.py")
_STEPS = 50  # as in files/steps.sh


def imports(bench: Bench) -> None:
    """The program times its own imports, so the start of the job and of the container is left out."""
    bench.user.runpack(*_BUILD, cwd=bench.project)
    for tasks in (1, 4):
        frozen, host = _importing(bench, nodes=1, tasks=tasks)
        frozen(), host()
        ours, theirs = bench.medians(frozen, host)
        within(f"`import torch` and Trainer, tasks on a node: {tasks}", ours, "the host", theirs)
    frozen, host = _importing(bench, nodes=1, tasks=1)
    ours, theirs = bench.medians(_uncached(frozen, bench.blobs), _uncached(host, bench.venv))
    within("the same, 1 task, with nothing in the node's page cache", ours, "the host", theirs)


def imports_from_a_slow_file_system(bench: Bench) -> None:
    bench.user.runpack(*_BUILD, cwd=bench.project)
    program = bench.user.dir / "slow_fs"
    call(
        "cc", "-std=c2x", "-Wall", "-Wextra", "-Werror", "-o", program, Path(__file__).with_name("slow_fs.c"), "-lfuse3"
    )
    operations: dict[Path, list[int]] = {bench.blobs: [], bench.venv: []}

    def slowly(work: Callable[[], float], folder: Path) -> Callable[[], float]:
        def measure() -> float:
            with _slowed(bench, program, folder, operations[folder]):
                return work()

        return measure

    frozen, host = _importing(bench, nodes=2, tasks=1)
    ours, theirs = bench.medians(slowly(frozen, bench.blobs), slowly(host, bench.venv))
    faster("the imports on 2 nodes, at 1 ms an operation", ours, "the venv with no container", theirs)
    few, many = (statistics.median(counts) for counts in operations.values())
    row("operations for each node", f"{few:,.0f}", f"the venv: {many:,.0f}", f"{many / few:.1f}x fewer")


def steps(bench: Bench) -> None:
    log = bench.user.dir / "steps.log"

    def seconds_a_step(submit: tuple[str, ...], *command: object) -> Callable[[], float]:
        def measure() -> float:
            log.unlink(missing_ok=True)
            bench.user.run(*submit, "steps.sh", *command, cwd=bench.project)
            wait_for(lambda: log.exists() and "steps from" in log.read_text(), 600, "the steps to end")
            start, end = map(float, re.findall(r"steps from (\S+) to (\S+)", log.read_text())[0])
            return (end - start) / _STEPS

        return measure

    bench.user.runpack(*_BUILD, cwd=bench.project)
    ours, plain, by_hand = bench.medians(
        seconds_a_step(("runpack", "sbatch"), "true"),
        seconds_a_step(("sbatch",), "true"),
        seconds_a_step(("sbatch",), *bench.by_hand(), "true"),
    )
    within(f"one of {_STEPS} steps under `runpack sbatch`", ours, "`srun singularity exec`", by_hand)
    within("the same", ours, "`srun` with no container", plain)


def _importing(bench: Bench, nodes: int, tasks: int) -> tuple[Callable[[], float], Callable[[], float]]:
    """Frozen and on the host. Each gives the time of its slowest task."""

    def slowest(*argv: object) -> float:
        times = re.findall(r"imports took (\S+)", bench.user.run(*argv, cwd=bench.project).stdout)
        assert len(times) == nodes * tasks
        return max(map(float, times))

    return (
        lambda: slowest("runpack", "run", "bundle.tar", "--wait", "--nodes", nodes, "--procs-per-node", tasks),
        lambda: slowest("srun", f"--nodes={nodes}", f"--ntasks-per-node={tasks}", "python", "imports.py"),
    )


def _uncached(work: Callable[[], float], folder: Path) -> Callable[[], float]:
    def measure() -> float:
        os.sync()
        for path in folder.rglob("*"):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return work()

    return measure


@contextmanager
def _slowed(bench: Bench, program: Path, folder: Path, operations: list[int]) -> Iterator[None]:
    """Mounts it anew on each node, and adds each node's count to `operations`."""
    counters = {bench.cluster.host(name): bench.user.dir / f"operations-{name}" for name in NODES}
    for node, counter in counters.items():
        counter.write_bytes(b"")
        node.call(program, folder, counter)
    try:
        yield
    finally:
        for node, counter in counters.items():
            node.call("umount", "--lazy", folder)
            operations.append(counter.stat().st_size)
