"""JAX on two nodes, started as the manual says."""

from tests.stack import tools
from tests.support.jobs import MODEST, Lab

SUMS = """
import gc, json, os, socket, sys
gc.disable()  # the search for garbage is a good part of so short a life
import jax
from jax.experimental import multihost_utils
if sys.argv[1:]:
    jax.distributed.initialize(num_processes=int(sys.argv[1]), process_id=int(sys.argv[2]))
else:
    jax.distributed.initialize()
rank = jax.process_index()
total = multihost_utils.process_allgather(jax.numpy.array(rank + 1)).sum()
gpus = jax.config.values["jax_cuda_visible_devices"]
seen = dict(rank=rank, size=jax.process_count(), total=int(total), gpus=gpus, host=socket.gethostname())
with open(f"{os.environ['RUNPACK_OUTPUT']}/probe-main-{rank}.json", "w") as file:
    json.dump(seen, file)
gc.freeze()
"""
# The nodes' GPUs are stand-ins, and JAX must not ask a cloud whether this is a TPU.
RECIPE = "launcher: node\nenv: {JAX_PLATFORMS: cpu, TPU_SKIP_MDS_QUERY: '1'}\n"


def project(user, command):
    return Lab(user, tools.jax_venv()).project(f"command: {command}\n{RECIPE}", sums=SUMS)


def test_the_processes_of_two_nodes_work_together_and_take_every_gpu(slurm_user):
    lab = project(slurm_user, "sums.py")
    lab.build()

    for launcher, gpus in {"node": ["0,1", "0,1"], "srun": ["0", "1", "0", "1"]}.items():
        ranks = lab.run("--nodes", "2", "--gpus-per-node", "2", *MODEST, "--launcher", launcher).probes()
        size = len(gpus)
        assert [(seen["size"], seen["total"]) for seen in ranks] == [(size, size * (size + 1) // 2)] * size
        assert [seen["gpus"] for seen in ranks] == gpus
        assert len({seen["host"] for seen in ranks}) == 2


def test_a_program_that_is_told_its_place_can_be_rehearsed_without_slurm(user):
    ranks = project(user, "sums.py ${{ nodes }} ${{ node_rank }}").build_and_run("--local", "--nodes", "2").probes()

    assert [(seen["rank"], seen["size"], seen["total"]) for seen in ranks] == [(0, 2, 3), (1, 2, 3)]
