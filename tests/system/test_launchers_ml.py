"""accelerate, deepspeed and torch.distributed.launch, typed as people type them, on the real libraries."""

import json
import os

import pytest

from runpack.agent.watcher.notes import Use
from tests.support.direct import await_record
from tests.support.jobs import MODEST, Run
from tests.support.signalling import warn_of_the_time_limit
from tests.support.training import build, printed, record_of

# Needs no torch, which would cost each rank seconds.
SHOW = """
import os, signal, socket, sys, time
names = "RANK LOCAL_RANK WORLD_SIZE CUDA_VISIBLE_DEVICES FSDP_VERSION"
names += " ACCELERATE_USE_CPU ACCELERATE_DEEPSPEED_ZERO_STAGE"
facts = {name.lower(): os.environ.get(name, "") for name in names.split()}
facts.update(has_own_file=os.path.exists(f"of-rank-{os.environ['RANK']}"))
facts.update(host=socket.gethostname(), arguments=",".join(sys.argv[1:]))
os.write(1, " ".join(f"{name}={value}" for name, value in facts.items()).encode() + b"\\n")
if "torch" in sys.argv:
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    os.write(1, b"total=%d\\n" % total)
    dist.destroy_process_group()
if "HOST_DATA" in os.environ:
    import pathlib, safetensors.torch
    data = pathlib.Path(os.environ["HOST_DATA"])
    def load(files):
        return torch.tensor(int(files[0].read_text()))
    samples = list(torch.utils.data.DataLoader(sorted(data.glob("*.txt")), num_workers=2, collate_fn=load))
    safetensors.torch.save_file({"all": torch.stack(samples)}, f"{data}/{os.environ['RANK']}.safetensors")
if "saves" in sys.argv:
    told = []
    signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
    os.write(1, b"is waiting\\n")
    while not told:
        time.sleep(0.05)
    time.sleep(1)  # a second signal would arrive in this time
    os.write(1, b"signals=%d\\n" % len(told))
"""
ELSEWHERE = """
compute_environment: LOCAL_MACHINE
num_machines: 4
num_processes: 32
machine_rank: 3
main_process_ip: old-cluster.invalid
main_process_port: 1
rdzv_backend: c10d
gpu_ids: 4,5,6,7
mixed_precision: 'no'
use_cpu: false
"""
# A run that would be requeued then ends as `timeout`.
SAVES_ONCE = "requeue: {limit: 0}\n"
FILES = {
    "show.py": SHOW,
    "pkg/__init__.py": "",
    "pkg/show.py": SHOW,
    "deepspeed.yaml": ELSEWHERE + "distributed_type: DEEPSPEED\n"
    "deepspeed_config: {zero_stage: 3, deepspeed_multinode_launcher: pdsh, deepspeed_hostfile: hosts}\n",
    "fsdp.yaml": ELSEWHERE + "distributed_type: FSDP\nfsdp_config: {fsdp_version: 2}\n",
}


@pytest.fixture
def project_of(slurm_user, train_venv):
    def write_project(command, recipe="", files=None):
        slurm_user.activate(train_venv)
        return slurm_user.project(FILES | {"runpack.yaml": f"command: {command}\n{recipe}"} | (files or {}))

    return write_project


def run_at(user, project, nodes, procs, *more, where="slurm", warns=False):
    """Runs bundle.tar, built now if need be, checks each rank's place, and returns the run's folder."""
    run = Run(user, folder := user.dir / "run")
    flags = ["--local"] if where == "local" else [] if warns else ["--wait"]
    flags += ["bundle.tar"] if (project / "bundle.tar").exists() else ["--thin", "-o", "bundle.tar"]
    flags += ["--run-dir", folder, "--nodes", nodes, "--procs-per-node", procs]
    inside = ["salloc", f"--nodes={nodes}", f"--ntasks-per-node={procs}"] if where == "salloc" else []
    user.run(*inside, "runpack", "run", *flags, *more, cwd=project, timeout=900)
    if warns:
        run.await_log("is waiting", count=nodes * procs, timeout=900)
        warn_of_the_time_limit(run)
        assert await_record(run)["state"] == "timeout"
    assert record_of(folder)["executor"] == {"salloc": "allocation"}.get(where, where)
    ranks = printed(folder, "host")
    places = [(int(rank["rank"]), int(rank["local_rank"]), int(rank["world_size"])) for rank in ranks]
    assert places == [(rank, rank % procs, nodes * procs) for rank in range(nodes * procs)]
    hosts = [rank["host"] for rank in ranks]
    assert hosts == [host for host in dict.fromkeys(hosts) for _ in range(procs * (nodes if where == "local" else 1))]
    assert noted(folder, Use.MISSED) >= {f"of-rank-{rank}" for rank in range(nodes * procs)}  # each was watched
    return folder


def noted(folder, use):
    """The base names of what the run used in this way."""
    reports = [json.loads(file.read_text()) for file in folder.rglob("attempt-*/reports/*.files")]
    assert all(program.endswith("/ldconfig") for _, unwatched in reports for program in unwatched)
    return {os.path.basename(path) for notes, _ in reports for path, _, uses, *_ in notes if uses & use}


def column(folder, name):
    return [line[name] for line in printed(folder, name)]


def test_accelerate_runs_alone_on_a_cpu(slurm_user, project_of):
    folder = run_at(slurm_user, project_of("accelerate launch show.py"), 1, 1, where="local")

    assert column(folder, "accelerate_use_cpu") == ["True"]


def test_accelerate_keeps_a_deepspeed_config_but_not_its_counts_or_its_ssh(slurm_user, project_of):
    project = project_of("accelerate launch --config_file deepspeed.yaml show.py")
    folder = run_at(slurm_user, project, 2, 2, where="local")

    assert column(folder, "accelerate_deepspeed_zero_stage") == ["3"] * 4
    assert not list(folder.rglob(".deepspeed_env"))
    used = json.loads((folder / "config/accelerate-main.json").read_text())  # older releases obey only the file
    assert used["deepspeed_config"]["deepspeed_multinode_launcher"] == "standard"


def test_accelerate_keeps_an_fsdp_config_and_its_ranks_get_slurms_gpus_and_the_signal_once(slurm_user, project_of):
    project = project_of("accelerate launch --config_file fsdp.yaml -m pkg.show saves", SAVES_ONCE)
    folder = run_at(slurm_user, project, 2, 2, "--gpus-per-node", 2, "--time", "1h", *MODEST, warns=True)

    assert column(folder, "fsdp_version") == ["2"] * 4
    assert column(folder, "cuda_visible_devices") == ["0,1"] * 4
    assert column(folder, "accelerate_use_cpu") == ["true"] * 4  # this torch cannot use them, so each would train alone
    assert column(folder, "signals") == ["1"] * 4
    as_configured = slurm_user.runpack("run", "bundle.tar", "--time", "1h", "--dry-run", cwd=project).stdout
    assert "#SBATCH --nodes=4\n" in as_configured
    assert "--num_processes=32" in as_configured


def test_deepspeeds_ranks_get_their_local_rank_the_gpu_that_slurm_gave_and_the_signal_once(slurm_user, project_of):
    project = project_of("deepspeed --num_gpus 8 --module pkg.show saves", SAVES_ONCE)
    hold = ("srun", "--nodelist=node2", "--gres=gpu:1", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec sleep 900")
    holder = slurm_user.start(*hold)
    if (taken := holder.stdout.readline().strip()) == "1":  # another test's job has the first
        taken = slurm_user.start(*hold).stdout.readline().strip()
        holder.terminate()
    folder = run_at(slurm_user, project, 2, 2, "--gpus-per-node", 1, "--time", "1h", *MODEST, warns=True)

    assert column(folder, "arguments") == ["--local_rank=0,saves", "--local_rank=1,saves"] * 2
    on_node2 = [rank["cuda_visible_devices"] for rank in printed(folder, "host") if rank["host"] == "node2"]
    assert (taken, on_node2) == ("0", ["1", "1"])
    assert column(folder, "signals") == ["1"] * 4


def test_torch_distributed_launch_passes_its_local_rank_and_its_loaders_are_watched(slurm_user, project_of):
    project = project_of("python -m torch.distributed.launch --nproc_per_node 8 --master_port 1 show.py torch")
    build(slurm_user, project)  # so that the bundle knows nothing of the data
    samples = {slurm_user.write(f"home/data/{number}.txt", str(number)).name for number in range(6)}
    slurm_user.write("home/data/0.safetensors", "of an earlier day")
    folder = run_at(slurm_user, project, 1, 2, "--env", f"HOST_DATA={slurm_user.home}/data", where="salloc")

    assert noted(folder, Use.READ) >= samples
    assert noted(folder, Use.CREATED) == {"1.safetensors"}
    assert noted(folder, Use.REPLACED) == {"0.safetensors"}
    assert column(folder, "arguments") == ["--local-rank=0,torch", "--local-rank=1,torch"]
    assert column(folder, "total") == ["3"] * 2


def test_batch_sizes_that_cannot_fit_the_run_are_refused_before_the_queue(slurm_user, project_of):
    sizes = {"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
    through = "distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: ds.json}\n"
    files = {"ds.json": json.dumps(sizes), "through.yaml": through}
    project = project_of("accelerate launch --config_file through.yaml show.py", files=files)
    build(slurm_user, project)

    refused = slurm_user.runpack("run", "bundle.tar", "--nodes", 2, cwd=project, check=False)
    assert refused.returncode == 2
    assert (
        "ds.json: train_batch_size 32 is not train_micro_batch_size_per_gpu 4 x gradient_accumulation_steps 2 "
        "x world size 2 = 16"
    ) in " ".join(refused.stderr.split())
    assert not list(slurm_user.dir.glob("runpack-home/runs/*"))
    slurm_user.runpack("run", "bundle.tar", "--nodes", 2, "--procs-per-node", 2, "--dry-run", cwd=project)
