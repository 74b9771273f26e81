"""Steps that leave files in temporary folders, and what a resume makes of them."""

import re

from tests.support.direct import run_project

STEP = """
import os, pathlib, sys
name, tmp = sys.argv[1], os.environ["TMPDIR"]
shared = f"/dev/shm/{os.environ['RUNPACK_RUN_ID']}"
staged = {"tmp": f"{tmp}/cache/shard", "var": "/var/tmp/shard", "shm": shared}
print("ran", name)
if name in staged:
    pathlib.Path(staged[name]).write_text("x")
if name == "second-node" and os.environ["RANK"] == "3":
    pathlib.Path(f"{tmp}/shard").write_text("x")
if name == "second-tmp" and os.environ["NODE_RANK"] == "1":
    pathlib.Path("/tmp/shard").write_text("x")
if name == "train":
    for folder in (os.environ["TRITON_CACHE_DIR"], f"{tmp}/torchelastic_abc", f"{tmp}/made"):
        os.makedirs(folder, exist_ok=True)
    for file in (os.environ["TRITON_CACHE_DIR"] + "/kernel", f"{tmp}/torchelastic_abc/error.json"):
        pathlib.Path(file).write_text("x")
    pathlib.Path(f"{tmp}/made/ready").touch()
if name == "clean":
    os.unlink(staged["tmp"])
if name == "use":
    wanted = staged | {"empty": f"{tmp}/made/ready"}
    print("sees", *sorted(key for key, path in wanted.items() if os.path.exists(path)))
    pathlib.Path(shared).unlink(missing_ok=True)
    sys.exit(not os.path.exists("mended"))
"""
# What srun says if Slurm has not yet freed the step before.
SRUN_WAITS = r"srun: (Job \d+ step creation|Step created)"


def resumed_output(lab, *steps, flags=()):
    """A step is its name, and perhaps more keys after a comma."""
    listed = ", ".join(f"{{name: {step.partition(',')[0]}, command: step.py {step}}}" for step in steps)
    lab.project(f"steps: [{listed}]", step=STEP)
    run = run_project(lab, *flags, check=False)
    assert run.result.returncode == 1
    lab.user.write(run.folder / "work/project/mended", "")
    lines = lab.user.runpack("resume", run.folder, "--wait").stdout.splitlines()
    return list(dict.fromkeys(line for line in lines if not re.match(f"runpack:|{SRUN_WAITS}", line)))
