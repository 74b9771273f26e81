"""A cluster's network reaches the job from real modules, and the job tells what NCCL made of it."""

import json

from tests.stack import tools
from tests.support import fabrics, modules
from tests.support.direct import recorded
from tests.support.jobs import MODEST, Run

MAIN = f"""
import json, os
{fabrics.START_NCCL}
seen = {{name: value for name, value in os.environ.items() if name.startswith(("NCCL_", "FI_")) or "VISIBLE" in name}}
os.chdir(os.environ["RUNPACK_OUTPUT"])
json.dump(seen, open("seen-" + os.environ["SLURM_PROCID"], "w"))
open("result", "w").write("same")
"""
TWO_NODES = ("--nodes", "2", "--gpus-per-node", "2", *MODEST)


def seen(run):
    return [json.loads(file.read_text()) for file in run.folder.glob("output/seen-*")]


def install_fabric(user, name):
    lua = f"""
        prepend_path("LD_LIBRARY_PATH", root .. "/lib")
        setenv("NCCL_NET_PLUGIN", root .. "/lib/libnccl-net-ofi.so")
        for _, key in ipairs({{"FI_MODULE", "FI_RECIPE", "FI_SITE", "FI_{name.upper()}"}}) do setenv(key, "{name}") end
    """
    prefix = modules.install(user, f"ofi/{name}", {"README": ""}, lua)
    return fabrics.plugin(prefix / "lib", name, "libnccl-net-ofi.so")


def test_each_run_has_the_network_of_its_own_shell_and_site_and_tells_what_nccl_chose(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    lab.project("launcher: srun\ncommand: main.py 27\nenv: {FI_RECIPE: recipe, FI_SITE: recipe}", main=MAIN)
    fabrics.nccl(lab.root)
    lab.build()
    bare_shell, _, new = dict(user.env), install_fabric(user, "old"), install_fabric(user, "new")
    user.write("home/.nccl.conf", "NCCL_CROSS_NIC=1\n")
    modules.load(user, "ofi/old")
    site = lab.site("env: {FI_SITE: site}")

    first = lab.run(
        *TWO_NODES, "--isolated", "--site", site, "--env", "CUDA_VISIBLE_DEVICES=1", env={"FI_API_KEY": "k"}
    )

    expected = {"FI_MODULE": "old", "FI_OLD": "old", "FI_RECIPE": "recipe", "FI_SITE": "site", "NCCL_CROSS_NIC": "1"}
    expected |= {"CUDA_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "0,1"}
    expected["FI_PROVIDER_PATH"] = "/runpack/tmp/network"
    assert seen(first) == [expected | {"NCCL_NET_PLUGIN": "/runpack/tmp/network/libnccl-net-ofi.so"}] * 4
    assert first.log.count("runpack: NCCL's network: old\n") == 1 and "NCCL INFO" not in first.log
    assert "NCCL chose old" in first.result.stderr
    assert recorded(first)["network"]["variables"]["FI_MODULE"] == "old"
    assert "FI_API_KEY" not in (first.folder / "run.json").read_text()

    user.env = bare_shell
    elsewhere = lab.site(f"setup: [source {tools.lmod()}, module use {user.dir}/modules, module load ofi/new]", "other")
    again = Run(user, lab.next_folder())
    done = user.runpack(
        "reproduce", first.folder, "--ignore", "seen-*", "--site", elsewhere, "--run-dir", again.folder, "--json"
    )

    verdict, network = json.loads(done.stdout), recorded(again)["network"]
    assert verdict["verdict"] == "identical" and "network" in [change["topic"] for change in verdict["drift"]]
    assert [(env["FI_MODULE"], "FI_OLD" in env) for env in seen(again)] == [("new", False)] * 4
    assert [choice["network"] for choice in network["nccl"]] == ["new"]
    assert str(new.with_name("libcxi.so.1")) in network["libraries"]


def test_plain_tcp_on_nodes_that_have_better_is_said_in_the_log_at_the_end_and_in_status(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    lab.project("launcher: srun\ncommand: main.py 21", main=MAIN)
    fabrics.nccl(lab.root)
    lab.build()
    user.write("home/.nccl.conf", "NCCL_DEBUG=WARN\n")
    user.write("class/cxi/cxi0/dev", "")

    run = lab.run("--nodes", "2", "--gpus-per-node", "1", *MODEST, "--site", lab.site("binds: [class:/sys/class:ro]"))

    warning = "warning: NCCL chose plain TCP between the nodes, though they have Slingshot"
    status = user.runpack("status", run.folder).stdout
    assert (run.log.count(warning), run.result.stderr.count(warning), status.count(warning)) == (1, 1, 1)
    assert "NCCL chose Socket (eth0, hsn0), which is plain TCP" in status
    assert run.log.count("NCCL WARN a link is slow") == 2 and "NCCL INFO" not in run.log
    assert ".nccl.conf" not in user.runpack("files", run.folder).stdout  # or an archive would take it elsewhere


def test_a_launch_script_gets_the_plugin_and_keeps_its_own_nccl_log(slurm_lab):
    lab, user = slurm_lab, slurm_lab.user
    script = "#!/bin/bash\n#SBATCH -N 2 --gres=gpu:1\nsrun bash -c 'NCCL_DEBUG=INFO python main.py 27'\n"
    lab.project(main=MAIN, **{"job.sh": script})
    fabrics.nccl(lab.root)
    install_fabric(user, "old")
    bare_shell, run = dict(user.env), Run(user, lab.next_folder())
    modules.load(user, "ofi/old")

    user.runpack("sbatch", "--wait", "--run-dir", run.folder, "job.sh", cwd=lab.root)

    assert run.log.count("NCCL INFO Using network old") == 2 and run.log.count("runpack: NCCL's network: old") == 1
    assert not recorded(run)["unfrozen"]

    user.env, again = bare_shell, Run(user, lab.next_folder())
    user.runpack("reproduce", run.folder, "--run-dir", again.folder, check=False)

    assert [name for env in seen(again) for name in env if name.startswith(("FI_", "NCCL_"))] == ["NCCL_DEBUG"] * 2


def test_a_scripts_export_option_decides_which_of_the_shells_settings_it_gets(slurm_lab):
    lab = slurm_lab.project(**{"job.sh": '#!/bin/bash\necho "has:" ${!UCX_*}\n'})
    run, shell = Run(lab.user, lab.next_folder()), {"UCX_LET_IN": "1", "UCX_KEPT_OUT": "1"}

    lab.user.runpack("sbatch", "-W", "--export=UCX_LET_IN", "--run-dir", run.folder, "job.sh", cwd=lab.root, env=shell)

    assert "has: UCX_LET_IN\n" in run.log
