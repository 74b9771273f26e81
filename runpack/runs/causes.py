"""Known reasons for a run to end badly, each with its next step."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence

from runpack.base.files import is_within
from runpack.runs.record import Failure, Miss, Record

_PATTERNS = {
    "gpu_out_of_memory": r"(CUDA|HIP) out of memory|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED"
    r"|RESOURCE_EXHAUSTED: Out of memory",
    "out_of_memory": r"MemoryError\b|std::bad_alloc|DefaultCPUAllocator: can't allocate|Cannot allocate memory",
    "disk_full": r"No space left on device|Disk quota exceeded",
    "missing_module": r"No module named '?([\w.]+)",
    "read_only": r"Read-only file system(?:: ['\"](.+?)['\"])?",
    "missing_path": r"No such file or directory: ['\"](.+?)['\"]",
    "rendezvous": r"rendezvous (?:timed out|failed)|RendezvousTimeoutError|client socket has timed out"
    r"|Timed out after \d+ seconds waiting for clients|Gloo connectFullMesh failed",
    "collective_timeout": r"Watchdog caught collective operation timeout|Timed out waiting \d+ms for (?:send|recv)",
    "mpi_interface": r"unsupported PMI version|configure and build SLURM|PMI2_Init failed",
    "breakpoint": r"\bBdbQuit\b",
    "nccl": r"NCCL error|ncclSystemError|ncclInternalError",
}
# On a sound machine that is large enough, the same program might have completed.
OF_THE_MACHINE = frozenset(
    "collective_timeout disk_full gpu_out_of_memory mpi_interface nccl node_lost out_of_memory purged rendezvous "
    "unmounted".split()
)
HOW_TO_CHOOSE = (
    "To go on from that run's version of a file, copy it into your checkout and build again. "
    "To go on from the bundle's, move that run's out of its work/."
)
_ADVICE = {
    "gpu_out_of_memory": "The GPU ran out of memory. Lower the batch size of each process, or shard the model.",
    "out_of_memory": "The job ran out of memory. Ask for more with --sbatch=--mem=SIZE, or use fewer data workers.",
    "missing_module": "The module {0} is not in the bundle. Install it, or add its folder to `code`, and build "
    "again. `runpack shell {bundle}` opens the frozen environment.",
    "write_to_input": "The program opened {0} for writing, and data that a run only reads is read-only. Open it "
    "for reading, write below ${{{{ output }}}}, or declare the folder under `mounts`.",
    "read_only": "The program wrote to {0}, which is read-only, like the image and what links in data lead to. Write "
    "below ${{{{ output }}}}, or declare the folder under `outputs` or `mounts`.",
    "not_mounted": "{0} is on the host, but was not mounted, as nothing in the recipe names it. Declare it under "
    "`inputs`, or build with --input NAME={0}.",
    "rendezvous": "The ranks never met. Look in the log for a node that failed to start. If all did, check the "
    "firewall between the nodes, and set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME in the site's env.",
    "collective_timeout": "A collective timed out: some rank never joined it. Compare the ends of `runpack logs "
    "{run} --rank N`; `stall_limit` in the recipe saves every rank's stack.",
    "nccl": "NCCL failed. Run with --env NCCL_DEBUG=INFO, and check the fabric variables in the site's env.",
    "breakpoint": "The program stopped in a debugger, which was quit or had no keyboard. It has yours in a run with "
    "--local, and in one that you start inside an allocation (salloc).",
    "stalled": "Every rank went silent. Each one's stack is at the end of `runpack logs {run} --rank N`.",
    "timeout": "The time limit was reached. Continue with: runpack resume {run} --time MORE",
    "preempted": "The job was preempted. Continue with: runpack resume {run}",
    "node_lost": "A node was lost. Continue with: runpack resume {run}. `requeue` in the recipe does so by itself.",
    "disk_full": "A disk or a quota was full, so logs and results may be cut short. Make room, then run the step "
    "again with: runpack resume {run}",
    "not_saved": "The program has no handler for the save signal, and no checkpoint that it goes on from, so the job "
    "was not requeued. Let it save on the signal and load that when it starts, or give it the time that it needs: "
    "runpack resume {run} --time MORE",
    "purged": "Frozen files vanished, as in a purge. This puts them back: runpack resume {run}",
    "conflict": "The run that --from names changed a file that this bundle has changed too; the log names it. "
    + HOW_TO_CHOOSE,
    "unmounted": "A file or folder that the job had mounted over was deleted or moved while it ran, or an editor "
    "replaced it. Continue with: runpack resume {run}. A run with --isolated is spared this.",
    "missed": "The run needs something that the host has and the bundle lacks. Take it in as the warning or the log "
    "says, and run the new bundle.",
    "unfrozen_code": "To run the code as it is now, build again: this project's next build freezes it, or list its "
    "folder under `code`. If the program makes that code itself, declare its folder under `outputs`.",
    "shared_result": "To give each run a folder of its own, list it under `outputs`, or build with --output "
    "NAME=FOLDER. If the runs are meant to share it, list it under `mounts`, or build with --mount NAME=FOLDER. Or "
    "move the file away once the other run has ended, and go on with: runpack resume {run}",
    "kept_result": "`exec` leaves the original's results as they are. Let the command write elsewhere, such as below "
    "${{{{ output }}}}, and open that file only for reading.",
    "replaced_result": "That file no longer holds what the original saved: see `runpack status` of it. To keep each "
    "run's own, list the folder under `outputs`. To use the file as it is now, start the command with `runpack run`.",
    "no_results": "The run that --path names left nothing there. `runpack files` shows where it wrote; name that "
    "folder with --path NAME=RUN/FOLDER.",
    "ended_early": "A background step must keep running until the steps after it have ended. If its command starts a "
    "server and returns, let it stay in the foreground: no `&`, and no option such as --daemon.",
    "not_ready": "Compare the step's `ready` with its log. If it only needs longer to start, raise ready.timeout.",
    "mpi_interface": "The image's MPI could not reach Slurm. Use --launcher mpi, and in the site's `srun` an --mpi "
    "that this MPI was built for: usually pmix for Open MPI, and pmi2 for MPICH.",
    "mpi_world": "The processes did not form one MPI world, so each would have done all the work. If they are meant "
    "to be separate MPI programs, run with --env RUNPACK_MPI_CHECK=0.",
    "dependency": "The run that it waited for did not succeed.",
    "not_started": "The sweep's jobs ended before this point's turn. Continue with: runpack resume {whole}",
    "vanished": "The job is gone, and left no sign of how it ended. Continue with: runpack resume {run}",
}


def diagnose(failure: Failure, record: Record) -> tuple[str | None, str]:
    """The cause, and the module or path that it concerns."""
    if failure.cause:
        return failure.cause, ""
    if failure.out_of_memory:
        return "out_of_memory", ""
    for cause, pattern in _PATTERNS.items():
        if not (matches := list(re.finditer(pattern, failure.output))):
            continue
        subject = matches[-1][1] if cause in ("missing_module", "read_only", "missing_path") else ""
        if cause == "read_only":
            inputs = [point for b in record.bindings if b.read_only for point in b.mount_points]
            in_input = subject and (not os.path.isabs(subject) or any(is_within(subject, p) for p in inputs))
            return ("write_to_input" if in_input else cause), subject or "a path"
        if cause == "missing_path":
            if not _is_on_host_only(subject, record):
                continue
            cause = "not_mounted"
        return cause, subject
    return None, ""


def blames_a_miss(failure: Failure, missed: Sequence[Miss]) -> bool:
    names = (re.escape(os.path.basename(miss.path)) for miss in missed)
    return any(re.search(rf"(?<![\w.-]){name}(?![\w.-])", failure.output) for name in names)


def advice(record: Record) -> str:
    subject = diagnose(record.failure, record)[1] if record.failure else ""
    return _ADVICE.get(record.cause or "", "").format(
        subject, run=record.id, whole=record.whole_id, bundle=record.bundle[:12]
    )


def headline(failure: Failure, whole: str = "the task") -> str:
    """`whole` is what failed if no rank did."""
    who = f"rank {failure.rank}" if failure.rank is not None else "a task" if failure.part else whole
    step = f" of {failure.part}" if failure.part else "" if failure.step == "main" else f' of step "{failure.step}"'
    if failure.signal in signal.valid_signals() and failure.signal and failure.signal < signal.SIGRTMIN:
        how = f"killed by {signal.Signals(failure.signal).name}"
    else:
        how = f"exit code {failure.code}"
    return f"{who}{step} on {failure.node} failed first: {how}"


def _is_on_host_only(path: str, record: Record) -> bool:
    if not os.path.isabs(path) or any(is_within(path, p) for b in record.bindings for p in b.mount_points):
        return False
    return os.path.exists(path) or (os.path.dirname(path) != "/" and os.path.isdir(os.path.dirname(path)))
