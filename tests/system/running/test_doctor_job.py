"""`doctor --job` on the test cluster, where /dev/shm belongs to one host."""

import json
import signal

import pytest

from tests.stack import tools, wait_for
from tests.support.training import copy_torch

# As `nvidia-smi --query-gpu=name,driver_version,memory.total,compute_cap --format=csv,noheader` prints two GPUs.
NVIDIA_SMI = "#!/bin/sh\nfor gpu in 0 1; do echo 'NVIDIA A100-SXM4-80GB, 535.104.05, 81920 MiB, 8.0'; done\n"
# With its share of the nodes, a job with GPUs would wait for the jobs of all other tests.
MODEST = ("--sbatch=--cpus-per-task=1", "--sbatch=--mem=2G")


def doctor(user, *arguments, **options):
    done = user.runpack("doctor", "--job", "--json", *arguments, check=False, **options)
    report = json.loads(done.stdout)
    return done, {check["name"]: check for check in report["checks"]}, report["site"]


def failed(checks):
    return {name for name, check in checks.items() if check["required"] and not check["ok"]}


def left_in(user, *folders):
    return user.run("find", *folders, "-mindepth", "1", check=False).stdout.split()


def test_a_sound_cluster_passes_and_run_then_trusts_the_site_file(slurm_user, train_venv):
    user, account = slurm_user, "lab: #1 $x"
    user.run(tools.PYTHON, "-m", "venv", "--without-pip", "venv")
    user.activate(copy_torch(user, train_venv, user.dir / "venv"))  # doctor packs it anew
    user.use_own_store()
    user.env.pop("RUNPACK_HOME", None)
    user.write("bin/nvidia-smi", NVIDIA_SMI, 0o755)
    user.run("mkdir", "scratch", "tmp")
    user.env |= {"SCRATCH": f"{user.dir}/scratch", "TMPDIR": f"{user.dir}/tmp"}
    own = (
        f"# mine\nsetup: PATH={user.dir}/bin:$PATH\nenv: {{DB_PASSWORD: hunter2hunter2}}\nstage_image: {user.dir}/tmp\n"
    )
    file = user.write(user.home / ".config/runpack/sites/default.yaml", own)

    done, checks, site = doctor(user, "--account", account, *MODEST, "--yes", timeout=600)

    assert (done.returncode, failed(checks)) == (0, set()), done.stdout
    assert "node1, node2, partition main" in checks["job"]["detail"]
    assert "ProctrackType=proctrack/cgroup" in checks["Slurm settings"]["detail"]
    assert checks["GPUs"]["detail"] == "2 x NVIDIA A100-SXM4-80GB (sm_80), driver 535.104.05"
    assert "Gloo, 2 ranks on 2 nodes: right sum, bus bandwidth" in checks["all-reduce"]["detail"]
    assert "CPU build" in checks["torch"]["detail"] and "hunter2" not in done.stdout + done.stderr
    assert site["written"] and file.read_text() == own + site["text"] and "sm_80" in site["text"]
    projects = user.home / ".local/state/runpack/projects"
    assert left_in(user, "scratch", "tmp", user.home / ".local/share/runpack", projects) == []

    now = {check["name"]: check["detail"] for check in json.loads(user.runpack("doctor", "--json").stdout)}
    assert now["store"].startswith(f"{user.dir}/scratch/runpack/store") and "cannot see" not in str(now)


def test_nodes_that_see_neither_the_store_nor_the_runtime_say_so(slurm_user, tiny_venv):
    user, local = slurm_user, f"/dev/shm/{slurm_user.dir.name}"
    user.activate(tiny_venv)
    user.run("mkdir", "-p", f"{local}/bin")
    user.run("sh", "-c", f'printf "#!/bin/sh\\nexec %s \\"\\$@\\"\\n" "$(command -v singularity)" >{local}/bin/mine')
    user.run("chmod", "+x", f"{local}/bin/mine")
    site = user.write("site.yaml", f"store: {local}/store\nruns: runs\nruntime: {local}/bin/mine\n")

    done, checks, offered = doctor(user, "--site", site, "--gpus-per-node", "0", "--yes")
    warned = user.runpack("run", "--site", site, "--dry-run", "--", "true", cwd=user.project({"a": ""})).stderr

    assert (done.returncode, failed(checks)) == (1, {"store on nodes", "runtime on nodes", "container"}), done.stdout
    assert checks["store on nodes"]["detail"] == f"{local}/store cannot be seen"
    assert checks["runtime on nodes"]["detail"] == "not on PATH" and checks["network"]["ok"]
    assert f"{local}/store: false" in offered["text"]
    assert f"could not see the store {local}/store" in warned and "the run folder" not in warned
    user.run("rm", "-r", local)


def test_with_no_folder_in_common_and_a_failing_setup_the_report_comes_and_has_no_secret(slurm_user):
    user, local = slurm_user, f"/dev/shm/{slurm_user.dir.name}"
    user.run("mkdir", local)
    site = user.write("site.yaml", "setup: ['echo sesame-4711 | tee /dev/stderr', 'modulo load -p sesame-4711']")
    env = {"HOME": local, "RUNPACK_HOME": f"{local}/runpack", "VIRTUAL_ENV": f"{local}/gone"}
    env["PATH"] = f"{user.write('bin/nvidia-smi', NVIDIA_SMI, 0o755).parent}:{user.env['PATH']}"

    done = user.runpack(
        "doctor", "--job", "--site", site, "--gpus-per-node", "1", *MODEST, env=env, input="", check=False
    )

    rows = {row[6:].split("  ")[0]: row for row in done.stdout.splitlines() if row.startswith("FAIL")}
    assert rows.keys() == {"site", "store on nodes", "runs on nodes", "container"}, done.stdout
    assert "`modulo` was not found" in rows["site"] and "no working bin/python" in rows["container"]
    assert " 2 x NVIDIA" in done.stdout and "sesame" not in done.stdout + done.stderr
    assert "Nothing was written" in done.stdout and "nodes_see" not in site.read_text()
    user.run("rm", "-r", local)


def test_ctrl_c_cancels_the_waiting_job_and_leaves_nothing(slurm_user, cluster):
    env = {"RUNPACK_HOME": slurm_user.dir / "new", "VIRTUAL_ENV": slurm_user.dir / "gone"}
    waiting = slurm_user.start("runpack", "doctor", "--job", "--sbatch=--hold", env=env)
    said = next(row for row in waiting.stderr if "waiting in the queue" in row)

    waiting.send_signal(signal.SIGINT)
    wait_for(lambda: waiting.poll() is not None, 120, "doctor to end")

    assert "JobHeldUser" in said and cluster.job_state(said.split()[1]) == "CANCELLED"
    assert waiting.returncode and "Traceback" not in waiting.stderr.read() and not (slurm_user.dir / "new").exists()


def test_a_request_that_slurm_refuses_is_reported_before_anything_is_frozen(slurm_user):
    done, checks, site = doctor(slurm_user, "--partition", "nowhere")

    assert (done.returncode, failed(checks), site) == (1, {"job"}, None)
    assert "sinfo -s" in checks["job"]["fix"] and "Freezing" not in done.stderr


def test_without_slurm_there_is_no_job(user):
    done, checks, _ = doctor(user)

    assert done.returncode == 1 and "there is no Slurm here" in checks["job"]["detail"] and checks["runtime"]["ok"]
    assert "Add --job" in user.runpack("doctor", "--nodes", "2", check=False).stderr


@pytest.mark.cluster(slurm="22.05", settings={"ProctrackType": "proctrack/linuxproc"})
def test_nodes_behind_a_firewall_are_named_although_srun_and_the_container_work(slurm_user, cluster):
    cluster.host("node2").call("ip", "rule", "add", "ipproto", "tcp", "dport", "20000-32767", "prohibit")

    done, checks, _ = doctor(slurm_user)  # with no environment active

    assert failed(checks) == {"network"} and "an empty environment" in checks["container"]["detail"], done.stdout
    assert checks["network"]["detail"].startswith("node2 cannot reach node1 (Permission denied)\nInfiniBand")
    assert "proctrack/linuxproc" in checks["Slurm settings"]["detail"]
