"""What a task pays for running from an image."""

import os
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import NO_CACHE, Bench, faster, row, within
from tests.stack import wait_for
from tests.stack.cluster import NODES
from tests.stack.system import call

_BUILD = ("build", "--thin", "--launcher", "srun", "--", "python", "imports.py")
_STEPS = 50  # as in files/steps.sh


def imports(bench: Bench) -> None:
    """The program times its own imports, so the start of the job and of the container is left out."""
    bench.user.runpack(*_BUILD, cwd=bench.project)
    _, second, third = bench.fill_node_cache()
    row("a node's second job unpacks the layers", f"+{second - third:.1f} s")
    for tasks, times in ((1, 3), (4, 1)):
        frozen, mounted, host = _importing(bench, nodes=1, tasks=tasks)
        frozen(), host()
        ours, through_fuse, theirs = bench.medians(frozen, mounted, host, times=times)
        within(f"`import torch` and Trainer, tasks on a node: {tasks}", ours, "the host", theirs)
        within("the same, with no unpacked layers", through_fuse, "the host", theirs)
    frozen, _, host = _importing(bench, nodes=1, tasks=1)

    def first_time() -> float:
        bench.empty_node_cache()
        return _uncached(frozen, bench.blobs)()

    ours, theirs = bench.medians(first_time, _uncached(host, bench.venv))
    within("the same, 1 task, the first time and with nothing in the page cache", ours, "the host", theirs)


def imports_from_a_slow_file_system(bench: Bench) -> None:
    bench.user.runpack(*_BUILD, cwd=bench.project)
    program = bench.user.dir / "slow_fs"
    call(
        "cc", "-std=c2x", "-Wall", "-Wextra", "-Werror", "-o", program, Path(__file__).with_name("slow_fs.c"), "-lfuse3"
    )
    bench.fill_node_cache()  # only the blobs are slowed, so it stands for a `node_cache`
    operations: dict[object, list[int]] = {}

    def slowly(work: Callable[[], float], folder: Path) -> Callable[[], float]:
        def measure() -> float:
            with _slowed(bench, program, folder, operations.setdefault(work, [])):
                return work()

        return measure

    frozen, mounted, host = _importing(bench, nodes=2, tasks=1)
    *ours, theirs = bench.medians(slowly(mounted, bench.blobs), slowly(frozen, bench.blobs), slowly(host, bench.venv))
    *counts, many = map(statistics.median, operations.values())
    works = ("the imports on 2 nodes, at 1 ms an operation", "the same, with a `node_cache`")
    for work, seconds, few in zip(works, ours, counts, strict=True):
        faster(work, seconds, "the venv with no container", theirs)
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
    bench.fill_node_cache()
    ours, mounted, plain, by_hand = bench.medians(
        seconds_a_step(("runpack", "sbatch"), "true"),
        seconds_a_step((*NO_CACHE, "runpack", "sbatch"), "true"),
        seconds_a_step(("sbatch",), "true"),
        seconds_a_step(("sbatch",), *bench.by_hand(), "true"),
    )
    within(f"one of {_STEPS} steps under `runpack sbatch`", ours, "`srun singularity exec`", by_hand)
    within("the same", ours, "`srun` with no container", plain)
    within("the same, with no unpacked layers", mounted, "`srun singularity exec`", by_hand)


def _importing(bench: Bench, nodes: int, tasks: int) -> tuple[Callable[[], float], ...]:
    """Frozen, frozen with no unpacked layers, and on the host. Each gives the time of its slowest task."""

    def slowest(*argv: object) -> float:
        times = re.findall(r"imports took (\S+)", bench.user.run(*argv, cwd=bench.project).stdout)
        assert len(times) == nodes * tasks
        return max(map(float, times))

    run = ("runpack", "run", "bundle.tar", "--wait", "--nodes", nodes, "--procs-per-node", tasks)
    return (
        lambda: slowest(*run),
        lambda: slowest(*NO_CACHE, *run),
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
