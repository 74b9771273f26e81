"""The reference images in images/."""

import functools
import json
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.stack import tools
from tests.stack.system import CHECKOUT
from tests.system.image import teams

IMAGES = CHECKOUT / "images"


@pytest.fixture
def torch_index():
    """Offers the torch that this machine's pip would take, which may be a CPU build that only it knows of."""
    version = re.search(r"ARG TORCH=(\S+)", (IMAGES / "cpu.Dockerfile").read_text())[1]
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tools.wheel_folder(f"torch=={version}"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_cpu_dockerfile_trains_on_two_nodes(slurm_user, docker_engine, torch_index):
    user = slurm_user
    user.use_own_store()
    user.env["DOCKER_HOST"] = docker_engine.address
    base = teams.import_image(docker_engine, "debian-made-here", tools.debian_root(), changes=None)
    for file in IMAGES.iterdir():
        user.write(f"images/{file.name}", file.read_bytes())
    args = {
        "BASE": base,
        "PIP_OPTIONS": f"--no-compile --find-links {torch_index} --cert /etc/ssl/certs/ca-certificates.crt",
    }
    recipe = {"image": {"from": "../images/cpu.Dockerfile", "args": args}, "command": "torchrun train.py --steps 40"}
    train = (CHECKOUT / "recipes/quickstart/train.py").read_text()
    project = user.project({"runpack.yaml": json.dumps(recipe), "train.py": train})
    user.runpack("build", "--thin", cwd=project, timeout=1200)

    log = user.runpack("run", "bundle.tar", "--nodes", "2", "--gpus-per-node", "0", "--wait", cwd=project).stdout
    assert sorted(re.findall(r"host=(\w+) rank=\d world_size=2 all_reduce=3", log)) == ["node1", "node2"]
    first, second = re.findall(r"weights=(\w+)", log)
    losses = list(map(float, re.findall(r"loss=(\S+)", log)))
    assert first == second
    assert losses[-1] < losses[0]
    frozen = user.run("tar", "-xOf", project / "bundle.tar", "requirements.txt").stdout.split()
    assert set(re.findall(r"\S+==\S+", (IMAGES / "requirements.txt").read_text())) <= set(frozen)
