"""pdb, `shell` on a node, `attach`, and what a job uses of its nodes."""

import json
import re
import textwrap

from tests.stack import tools, wait_for
from tests.stack.system import CHECKOUT
from tests.support.direct import await_record, submit_project
from tests.support.jobs import MODEST
from tests.support.keyboard import on_terminal

STOPS = """
    import os
    secret = 6 * 7
    if os.environ["RANK"] == "1":
        breakpoint()
        print("went on with", secret)
"""
WAITS = """
    import os, socket, time
    held = b"x" * 200_000_000
    def stuck():
        open("/tmp/private", "w").write(socket.gethostname())
        print("ready")
        while not os.path.exists("go"):
            time.sleep(0.1)
    if not os.fork():  # as a data loader does
        time.sleep(600)
    stuck()
"""
CLIENT = """
from jupyter_client.manager import run_kernel
with run_kernel(kernel_name="frozen", startup_timeout=120) as kernel:
    kernel.execute_interactive("import model; print(model.DEPTH, open('weights').read())", timeout=120)
"""
NVIDIA_SMI = "#!/bin/sh\necho '0, GPU-a, 87, 1000, 4000'; echo '1, GPU-b, 87, 1000, 4000'\n"


def in_the_manual(language):
    page = (CHECKOUT / "docs/how-to/debugging.md").read_text()
    return re.search(f"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def debug(terminal):
    terminal.expect("(Pdb) ")
    terminal.type("p secret\n")
    terminal.expect("42")
    terminal.expect("(Pdb) ")
    terminal.type("!secret = 5\nc\n")
    terminal.expect("went on with 5")
    assert terminal.wait() == 0


def test_breakpoint_stops_a_rank_of_a_local_run(lab):
    lab.project("command: main.py\nlauncher: srun\nresources: {procs_per_node: 2}", main=STOPS).build()

    with on_terminal(lab.user, "runpack", "run", lab.bundle) as terminal:
        debug(terminal)


def test_breakpoint_stops_a_rank_on_another_node_of_an_allocation(slurm_lab):
    slurm_lab.project("command: main.py\nlauncher: srun", main=STOPS).build()

    with on_terminal(slurm_lab.user, "salloc", "--nodes=2", "runpack", "run", slurm_lab.bundle) as terminal:
        debug(terminal)


def test_shell_with_resources_opens_on_a_compute_node(slurm_lab):
    slurm_lab.project(**{"note.txt": "frozen"}).build("--", "probe.py")
    flags = ("--gpus-per-node", "2", "--cpus-per-node", "3", "--mem", "300M", "--time", "5m")

    with on_terminal(slurm_lab.user, "runpack", "shell", slurm_lab.bundle, *flags) as terminal:
        terminal.type(
            'echo "$(cat note.txt) $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE $(uname -n)"; [ -t 0 ] && exit 7\n'
        )
        terminal.expect("frozen 0,1 3 node")
        assert terminal.wait() == 7
    assert slurm_lab.user.runpack("shell", slurm_lab.bundle, "--", "uname", "-n").stdout == "head\n"


def show_stacks_as_the_manual_says(run):
    attach = ("attach", run.folder, "--node", "1", "--")
    mark = run.user.dir.name  # these nodes share their processes, with each other and with other tests
    listed = run.user.runpack(*attach, "pgrep", "-af", "main.py").stdout
    run.user.runpack(*attach, "kill", "-USR2", *re.findall(rf"^(\d+) \S*python\S* main.py {mark}$", listed, re.M))
    run.await_log("in stuck")


def test_attach_and_status_look_into_each_node_of_a_running_job(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    recipe = f"command: main.py {user.dir.name}\nlauncher: srun\nenv: {{PATH: {lab.root}/bin}}"
    lab.project(recipe, main=in_the_manual("python") + textwrap.dedent(WAITS))
    user.write(lab.root / "bin/nvidia-smi", NVIDIA_SMI, 0o755)
    run = submit_project(lab, "--nodes", "2", "--gpus-per-node", "1", *MODEST)
    run.await_log("ready", 2)

    assert user.runpack("attach", run.folder, "--node", "node2", "--", "cat", "/tmp/private").stdout == "node2"
    assert user.runpack("attach", run.folder, "--", "no-such-program", check=False).returncode == 127
    show_stacks_as_the_manual_says(run)

    memory = []

    def both_hold_it():
        memory[:] = [node["memory"]["now"] for node in run.status()["usage"]]
        return sum(size > 200e6 for size in memory) == 2

    wait_for(both_hold_it, 180, "the memory of both nodes")
    assert max(memory) < 300e6
    wait_for(lambda: user.runpack("status", run.folder).stdout.count("87% (peak 87%)") == 2, 180, "both nodes' GPUs")
    with on_terminal(user, "runpack", "attach", run.folder) as terminal:
        terminal.type('echo "$(cat /tmp/private):${WORLD_SIZE:-alone}"\n')
        terminal.expect("node1:alone")
        terminal.type("touch go\n")
        assert await_record(run)["state"] == "completed"
    assert "PEAK GPU MEMORY" in user.runpack("status", run.folder).stdout
    assert "is not running" in user.runpack("attach", run.folder, check=False).stderr


def test_a_jupyter_kernel_has_a_runs_code_and_results_as_the_manual_says(user):
    venv = tools.cached_venv("jupyter", ["ipykernel"], with_pip=False)
    user.activate(venv)
    root = user.project({"model.py": "DEPTH = 3\n", "train.py": "open('weights', 'w').write('trained')\n"})
    run = json.loads(user.runpack("run", "--json", "--", "train.py", cwd=root).stdout)["id"]
    user.write(root / "model.py", "DEPTH = 4\n")
    spec = in_the_manual("json").replace("RUN", run)
    user.write(user.home / ".local/share/jupyter/kernels/frozen/kernel.json", spec)

    assert "3 trained" in user.run("python", "-c", CLIENT).stdout
