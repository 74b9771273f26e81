"""The reference images in images/."""

import functools
import inspect
import io
import json
import re
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.stack import tools, wheels
from tests.stack.system import CHECKOUT
from tests.system.image import teams

IMAGES = CHECKOUT / "images"
# torch's optimizers and DistributedDataParallel import its compiler, which takes long in an image with no bytecode.
TRAIN = """
import socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
target, weight = torch.tensor(rank + 1), torch.zeros(1, requires_grad=True)
for step in range(20):
    (gradient,) = torch.autograd.grad((weight - target).square().sum(), weight)
    dist.all_reduce(gradient)
    weight.data -= 0.25 * gradient / size
print(f"host={socket.gethostname()} world_size={size} weight={weight.detach().numpy()[0]:.3f}\\n", end="", flush=True)
dist.barrier()
dist.destroy_process_group()
"""


def slim_torch(source, folder):
    """Writes the wheel less its headers, which are most of the files that are to be converted."""
    folder.mkdir()
    wheels.write_without(source, folder / source.name, "torch/include/")


def slim_debian(source, folder):
    """Writes a root.tar with only the Perl that dpkg needs and no pip, in which gcc comes with little more than C."""
    unused = "lto1 *lto-dump* lib*san.a lib*san.so* libpython3*.a libc.a libm-*.a cc1plus libstdc++*.a c++/*".split()
    rules = "".join(f"path-exclude=/usr/*/{name}\n" for name in unused).encode()
    dropped = r"/usr/(share|lib/[^/]+)/perl/|/libperl\.so|/gconv/|/dist-packages/(pip|setuptools|pkg_resources)/"
    folder.mkdir()
    with tarfile.open(source) as whole, tarfile.open(folder / "root.tar", "w") as slim:
        for member in whole:
            if not re.search(dropped, member.name):
                slim.addfile(member, whole.extractfile(member) if member.isfile() else None)
        settings = tarfile.TarInfo("./etc/dpkg/dpkg.cfg.d/slim")
        settings.size = len(rules)
        slim.addfile(settings, io.BytesIO(rules))


def cached(make, source):
    return tools.cached(make.__name__, f"{source} {inspect.getsource(make)}", functools.partial(make, source))


@pytest.fixture
def torch_index():
    """Offers the torch that this machine's pip would take, which may be a CPU build that only it knows of."""
    version = re.search(r"ARG TORCH=(\S+)", (IMAGES / "cpu.Dockerfile").read_text())[1]
    assert f"torch=={version}" in tools.train_requirements(), "the image and the training venv share one wheel"
    (wheel,) = tools.train_wheels().glob(f"torch-{version}*")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=cached(slim_torch, wheel))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_cpu_dockerfile_trains_on_two_nodes(slurm_user, docker_engine, torch_index):
    user = slurm_user
    user.use_own_store()
    user.env["DOCKER_HOST"] = docker_engine.address
    root = cached(slim_debian, tools.debian_root()) / "root.tar"
    base = teams.import_image(docker_engine, "debian-made-here", root, changes=None)
    for file in IMAGES.iterdir():
        user.write(f"images/{file.name}", file.read_bytes())
    args = {
        "BASE": base,
        "PIP_OPTIONS": f"--no-compile --find-links {torch_index} --cert /etc/ssl/certs/ca-certificates.crt",
    }
    recipe = {"image": {"from": "../images/cpu.Dockerfile", "args": args}, "command": "torchrun train.py"}
    project = user.project({"runpack.yaml": json.dumps(recipe), "train.py": TRAIN})
    user.runpack("build", "--thin", cwd=project, timeout=1200)

    log = user.runpack("run", "bundle.tar", "--nodes", "2", "--gpus-per-node", "0", "--wait", cwd=project).stdout
    # Alone, each rank would have come to its own target of 1 or 2.
    assert sorted(re.findall(r"host=(\w+) world_size=2 weight=1\.500", log)) == ["node1", "node2"]
    frozen = user.run("tar", "-xOf", project / "bundle.tar", "requirements.txt").stdout.split()
    assert set(re.findall(r"\S+==\S+", (IMAGES / "requirements.txt").read_text())) <= set(frozen)
