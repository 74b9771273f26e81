"""What starting a run, and asking about one, costs."""

import json
import random
import shutil
import time

from benchmarks.bench import NO_CACHE, Bench, within
from benchmarks.building import BUILD


def measure(bench: Bench) -> None:
    user = bench.user
    user.run(*BUILD, cwd=bench.project)
    run = ("runpack", "run", "bundle.tar", "--nodes", "2")
    torchrun = bench.venv / "bin/torchrun"
    bench.fill_node_cache()
    ours, mounted, by_hand, plain, submitit = bench.medians(
        bench.timed(*run, "--wait", before=_out_of_step),
        bench.timed(*NO_CACHE, *run, "--wait", before=_out_of_step),
        bench.timed("bash", "submit_and_wait.sh", *bench.by_hand(), torchrun, before=_out_of_step),
        bench.timed("bash", "submit_and_wait.sh", torchrun, before=_out_of_step),
        bench.timed("python", "with_submitit.py", before=_out_of_step),
        times=2,
    )
    within("`run --wait`, a two-node all-reduce", ours, "sbatch with `singularity exec`", by_hand)
    within("the same", ours, "sbatch with no container", plain)
    within("the same", ours, "submitit, no container or torchrun", submitit)
    within("the same, with no unpacked layers", mounted, "sbatch with `singularity exec`", by_hand)

    torch, local, queued = bench.medians(
        bench.timed("python", "-c", "import torch"),
        bench.timed("runpack", "run", "empty.tar", "--local"),
        bench.timed("runpack", "run", "--sbatch=--hold", *BUILD[2:], before=bench.edit),
        times=2,
    )
    bench.cancel_all()
    within("`run --local` of an empty program", local, "the host's `import torch`", torch)
    within("`run -- COMMAND` after an edit, until it is queued", queued, "the host's `import torch`", torch)

    finished = json.loads(user.run(*run, "--wait", "--json", cwd=bench.project).stdout)["id"]
    nothing, usage, status = bench.medians(
        bench.timed(bench.python, "-c", "pass"),
        bench.timed("runpack", "--help"),
        bench.timed("runpack", "status", finished),
        times=7,
    )
    within("`runpack --help`", usage, "`python -c pass`", nothing)
    within("`runpack status`", status, "`python -c pass`", nothing)

    user.runpack("build", "sweep.yaml", "-o", "sweep.tar", "--thin", cwd=bench.project)
    one, sweep = bench.medians(
        bench.timed(*run, "--sbatch=--hold", before=bench.cancel_all),
        bench.timed("runpack", "run", "sweep.tar", "--nodes", "2", "--sbatch=--hold", before=bench.cancel_all),
        times=2,
    )
    bench.cancel_all()
    within("submit a 1,000-point sweep", sweep, "one `run`", one)

    user.runpack("build", "--thin", "-o", "pip.tar", *BUILD[2:], cwd=bench.project)
    for cache in list(bench.venv.rglob("__pycache__")):
        shutil.rmtree(cache)
    user.runpack("build", "--thin", "-o", "uv.tar", *BUILD[2:], cwd=bench.project, timeout=1800)
    starts = (
        bench.timed("runpack", "shell", tar, "--", "python", "-c", "import torch") for tar in ("pip.tar", "uv.tar")
    )
    compiled, bare = bench.medians(*starts)
    within("`import torch` from a venv with no .pyc, as uv makes", bare, "pip's", compiled)


def _out_of_step() -> None:
    """Slurm starts jobs once a second. Without a pause, a job's wait would depend on the one before it."""
    time.sleep(random.random())
