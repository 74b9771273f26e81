"""What starting a run, and asking about one, costs."""

import json
import random
import shutil
import time

from benchmarks.bench import Bench, within
from benchmarks.building import BUILD


def measure(bench: Bench) -> None:
    user = bench.user
    user.run(*BUILD, cwd=bench.project)
    run = ("runpack", "run", "bundle.tar", "--nodes", "2")
    image = json.loads(user.runpack("inspect", "--json", bench.project / "bundle.tar").stdout)["image"]
    blobs = bench.home / "store/blobs/sha256"
    binds = [
        f"{blobs}/{layer['blob']['sha256']}:{layer['mount_points'][0]}:image-src=/,ro" for layer in image["layers"]
    ]
    container = [*(word for bind in binds for word in ("-B", bind)), blobs / image["base"]["sha256"]]
    ours, by_hand, submitit = bench.medians(
        bench.timed(*run, "--wait", before=_out_of_step),
        bench.timed("bash", "submit_and_wait.sh", *container, bench.venv / "bin/torchrun", before=_out_of_step),
        bench.timed("python", "with_submitit.py", before=_out_of_step),
        times=3,
    )
    within("`run --wait`, a two-node all-reduce", ours, "hand-written sbatch", by_hand)
    within("the same", ours, "submitit, no container or torchrun", submitit)

    finished = json.loads(user.runpack("ls", "--json").stdout)[-1]["id"]
    nothing, usage, status = bench.medians(
        bench.timed(bench.python, "-c", "pass"),
        bench.timed("runpack", "--help"),
        bench.timed("runpack", "status", finished),
        times=7,
    )
    within("`runpack --help`", usage, "`python -c pass`", nothing)
    within("`runpack status`", status, "`python -c pass`", nothing)

    def cancel_all() -> None:
        for listed in json.loads(user.runpack("ls", "--json").stdout):
            if listed["state"] == "pending":
                user.runpack("cancel", listed["id"])

    user.runpack("build", "sweep.yaml", "-o", "sweep.tar", "--thin", cwd=bench.project)
    one, sweep = bench.medians(
        bench.timed(*run, "--sbatch=--hold", before=cancel_all),
        bench.timed("runpack", "run", "sweep.tar", "--nodes", "2", "--sbatch=--hold", before=cancel_all),
        times=2,
    )
    cancel_all()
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
