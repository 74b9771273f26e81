"""A project with launch scripts, submitted by sbatch and by `runpack sbatch`."""

import json
import re
import textwrap
from pathlib import Path

from tests.support.jobs import Run

SCRIPTS = Path(__file__).parent / "sbatch"
FILES = {
    "dump.py": (SCRIPTS / "dump.py").read_text(),
    "version.py": "VERSION = 'frozen'\n",
    "conf/train.yaml": "nodes: 0\n",
    "seeds.txt": "11\n22\n33\n",
    "settings.sh": "export EPOCHS=3\n",
    "task.sh": '#!/bin/sh\nexec python dump.py "$@"\n',
}
# Any two jobs differ in these, and runpack's own additions are in docs/reference/scripts.md.
_OF_ONE_JOB = re.compile(
    r"SLURM_(CONF|TASK_PID|SRUN_COMM_PORT|STEP_LAUNCHER_PORT|(ARRAY_)?JOB_?ID|JOB_(START|END)_TIME|TMPDIR)|TMPDIR"
    r"|RUNPACK_\w+|_|PATH|BASH_FUNC_command_not_found_handle%%|LD_PRELOAD"
    r"|PYTHON(FAULTHANDLER|HASHSEED)|(TORCH\w+|TRITON|CUDA_CACHE|MIOPEN)_\w*(DIR|PATH)"
)
_RELEASE_AND_WAIT = "scontrol release $0; while sleep 0.5; do left=$(squeue -h -j $0); [[ $left ]] || break; done"


class Bench:
    def __init__(self, user):
        self.user, self.root, self._runs = user, user.dir / "project", 0
        user.env |= {"DUMPS": str(user.dir / "dumps")}
        user.run("mkdir", "dumps")

    def project(self, script, **files):
        """`script` becomes job.slurm. It gets a first line unless it has one."""
        text = textwrap.dedent(script).lstrip()
        self.user.project(FILES | {"job.slurm": text if text.startswith("#!") else f"#!/bin/bash\n{text}"} | files)
        self.user.run("bash", "-c", "chmod +x task.sh && git commit -qam executable", cwd=self.root)
        return self

    def submit(self, *words, **options):
        self._runs += 1
        folder = self.user.dir / f"run-{self._runs}"
        result = self.user.runpack("sbatch", f"--run-dir={folder}", *words, **{"cwd": self.root} | options)
        return Run(self.user, folder, result)

    def run(self, *words, **options):
        return self.submit("--wait", *(words or ["job.slurm"]), check=False, **options)

    def held(self, *words, **options):
        return self.submit("--hold", "--parsable", *(words or ["job.slurm"]), **options)

    def release(self, run):
        """Lets a held job run to its end, and returns how each attempt says that it ended."""
        self.user.run("bash", "-ec", _RELEASE_AND_WAIT, run.result.stdout.strip())
        events = "".join(file.read_text() for file in run.folder.glob("**/.runpack/events"))
        return re.findall(r"^\S+ ended (\w+)", events, re.MULTILINE)

    def dumps(self):
        """Takes what the processes have left since the last call."""
        found = []
        for file in (self.user.dir / "dumps").iterdir():
            dump = json.loads(file.read_text())
            dump["variables"] = {n: v for n, v in dump["variables"].items() if not _OF_ONE_JOB.fullmatch(n)}
            found.append(dump)
            file.unlink()
        order = ("SLURM_PROCID", "SLURMD_NODENAME", "SLURM_STEP_ID")
        return sorted(found, key=lambda dump: (dump["arguments"], [dump["variables"].get(name, "") for name in order]))

    def both_ways(self, *words, meanwhile=lambda: None):
        """What the processes get from sbatch, and from runpack while the checkout is edited in the queue."""
        self.user.run("sbatch", "--wait", f"--output={self.user.dir}/direct-%j.log", *words, cwd=self.root)
        direct = self.dumps()
        self.user.run("bash", "-c", "git checkout -q . && git clean -fdxq", cwd=self.root)
        self.frozen = self.held(*words)
        self.user.run("sed", "-i", "s/frozen/edited/; s/python/false/; s/=3/=4/", *FILES, "job.slurm", cwd=self.root)
        meanwhile()
        assert set(self.release(self.frozen)) == {"completed"}, self.frozen.log
        return direct, self.dumps()
