"""What starting a run, and asking about one, costs."""

import json
import shutil

from benchmarks.bench import Bench, within
from benchmarks.building import BUILD


def measure(bench: Bench) -> None:
    user = bench.user
    user.run(*BUILD, cwd=bench.project)
    run = ("runpack", "run", "bundle.tar", "--nodes", "2")
    ours = bench.median(*run, "--wait")
    image = json.loads(user.runpack("inspect", "--json", bench.project / "bundle.tar").stdout)["image"]
    blobs = bench.home / "store/blobs/sha256"
    binds = [
        f"{blobs}/{layer['blob']['sha256']}:{layer['mount_points'][0]}:image-src=/,ro" for layer in image["layers"]
    ]
    container = [*(word for bind in binds for word in ("-B", bind)), blobs / image["base"]["sha256"]]
    by_hand = bench.median("bash", "submit_and_wait.sh", *container, bench.venv / "bin/torchrun")
    within("`run --wait`, a two-node all-reduce", ours, "hand-written sbatch", by_hand, 1.2)
    within("the same", ours, "submitit, no container or torchrun", bench.median("python", "with_submitit.py"))

    finished = json.loads(user.runpack("ls", "--json").stdout)[-1]["id"]
    nothing = bench.median(bench.python, "-c", "pass", times=7)
    within("`runpack --help`", bench.median("runpack", "--help", times=7), "`python -c pass`", nothing, 20)
    within("`runpack status`", bench.median("runpack", "status", finished, times=7), "`python -c pass`", nothing, 20)

    def cancel_all() -> None:
        for listed in json.loads(user.runpack("ls", "--json").stdout):
            if listed["state"] == "pending":
                user.runpack("cancel", listed["id"])

    user.runpack("build", "sweep.yaml", "-o", "sweep.tar", "--thin", cwd=bench.project)
    one = bench.median(*run, "--sbatch=--hold", before=cancel_all)
    sweep = bench.median("runpack", "run", "sweep.tar", "--nodes", "2", "--sbatch=--hold", before=cancel_all)
    cancel_all()
    within("submit a 1,000-point sweep", sweep, "one `run`", one, 3)

    start = ("runpack", "shell", "thin.tar", "--", "python", "-c", "import torch")
    user.runpack("build", "--thin", "-o", "thin.tar", *BUILD[2:], cwd=bench.project)
    compiled = bench.median(*start)
    for cache in list(bench.venv.rglob("__pycache__")):
        shutil.rmtree(cache)
    user.runpack("build", "--thin", "-o", "thin.tar", *BUILD[2:], cwd=bench.project, timeout=1800)
    within("`import torch` from a venv with no .pyc, as uv makes", bench.median(*start), "pip's", compiled)
