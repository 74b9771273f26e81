"""What a script has in place of Slurm on one machine. Its steps' tasks run in the script's own container."""

from __future__ import annotations

import binascii
import os
import signal
import subprocess
import sys
import threading
from typing import IO, Mapping

from .. import layout, processes
from .desk import Sink
from .signals import PASSED_ON


def job_variables(shape: Mapping[str, int]) -> dict[str, str]:
    """This machine stands for each node."""
    hosts, cpus = ",".join([os.uname().nodename] * shape["nodes"]), len(os.sched_getaffinity(0))
    values = {
        "JOB_NODELIST NODELIST": hosts,
        "JOB_NUM_NODES NNODES": shape["nodes"],
        "NTASKS NPROCS": shape["nodes"] * shape["procs_per_node"],
        "NTASKS_PER_NODE": shape["procs_per_node"],
        "CPUS_ON_NODE": cpus,
        "CPUS_PER_TASK": shape["cpus_per_task"] or None,
        "GPUS_ON_NODE": shape["gpus_per_node"] or None,
        "NODEID PROCID LOCALID": 0,
    }
    return _named(values)


def run_step(
    name: str, options: Mapping[str, str | None], env: Mapping[str, str], out: Sink, err: Sink, source: int | None
) -> tuple[int, set[int]]:
    """The highest exit code of its tasks, and the signals that were passed on to them. Only the first has input."""
    nodes, tasks = _counts(options, env)
    per_node = -(-tasks // nodes)
    of_step = {"NNODES STEP_NUM_NODES": nodes, "NTASKS NPROCS STEP_NUM_TASKS": tasks}
    of_step["STEP_ID STEPID"] = int(name.rpartition("srun")[2])
    children = []
    for rank in range(tasks):
        own = _named({**of_step, "PROCID": rank, "NODEID": rank // per_node, "LOCALID": rank % per_node})
        own.update(_named({"STEP_NODELIST": ",".join([os.uname().nodename] * nodes)}))
        own.update(RUNPACK_NODE=own["SLURM_NODEID"], RUNPACK_LOCAL_TASK=own["SLURM_LOCALID"])
        packed = os.fsencode("".join(f"{key}={value}\0" for key, value in own.items()))
        children.append(
            subprocess.Popen(
                [sys.executable, "-I", "-S", layout.AGENT, "step", name],
                env={"RUNPACK_TASK": binascii.b2a_base64(packed, newline=False).decode()},
                stdin=subprocess.DEVNULL if rank or source is None else source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        )
    return _await(children, out, err)


def _counts(options: Mapping[str, str | None], env: Mapping[str, str]) -> tuple[int, int]:
    def number(option: str) -> int:
        return int((options.get(option) or "0").partition("-")[0])

    nodes = number("nodes") or int(env.get("SLURM_NNODES", 1))
    per_node = number("ntasks-per-node") or int(env.get("SLURM_NTASKS_PER_NODE", 1))
    tasks = number("ntasks") or nodes * per_node
    return min(nodes, tasks), tasks


def _await(children: list[subprocess.Popen[bytes]], out: Sink, err: Sink) -> tuple[int, set[int]]:
    signals: set[int] = set()
    turn = threading.Lock()

    def pass_on(number: int, _frame: object) -> None:
        signals.add(number)
        processes.send([child.pid for child in children if child.returncode is None], number)

    def pump(lines: IO[bytes], sink: Sink) -> None:
        for line in lines:
            with turn:
                sink(line)

    def wait(child: subprocess.Popen[bytes]) -> None:
        if child.wait():  # there is no time limit to end those that wait for it
            processes.send([other.pid for other in children if other.returncode is None], signal.SIGTERM)

    for number in PASSED_ON:
        signal.signal(number, pass_on)
    streams = [pair for child in children for pair in ((child.stdout, out), (child.stderr, err))]
    threads = [threading.Thread(target=pump, args=pair) for pair in streams]
    threads += [threading.Thread(target=wait, args=(child,)) for child in children]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    codes = [child.returncode for child in children]
    return max(codes, key=lambda code: (code not in (0, 128 + signal.SIGTERM), code)), signals


def _named(values: Mapping[str, object]) -> dict[str, str]:
    return {
        f"SLURM_{name}": str(value) for names, value in values.items() if value is not None for name in names.split()
    }
