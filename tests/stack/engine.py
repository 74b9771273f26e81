"""A private Docker engine, and a private registry on loopback. Each runs on a host of its own."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker

from tests.stack import account, workspace
from tests.stack.system import ADMIN_PATH, FILES
from tests.stack.waiting import wait_for

LOGIN = {"username": "team", "password": "open sesame"}  # files/htpasswd has its hash


@dataclass(frozen=True)
class Engine:
    address: str  # for DOCKER_HOST
    client: docker.DockerClient

    def containers(self):
        return self.client.api.containers(all=True)


@contextmanager
def engine(folder):
    socket = folder / "docker.sock"
    options = [
        *("--host", f"unix://{socket}", "--group", str(account.GID), "--config-file", FILES / "dockerd.json"),
        *("--data-root", folder / "docker", "--exec-root", "/run/docker", "--pidfile", "/run/docker.pid"),
    ]
    with _server(folder, "engine", ["dockerd", *options], ready="API listen on"):
        yield Engine(f"unix://{socket}", docker.DockerClient(f"unix://{socket}", timeout=300))


@contextmanager
def registry(folder):
    """Yields its HOST:PORT. It lets in only LOGIN."""
    env = {
        "REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY": str(folder / "registry"),
        "REGISTRY_AUTH_HTPASSWD_PATH": str(FILES / "htpasswd"),
    }
    serve = ["docker-registry", "serve", FILES / "registry.yml"]
    with _server(folder, "registry", serve, ready=r"listening on (127[\d.:]+)", env=env) as found:
        yield found[1]


@contextmanager
def _server(folder, name, argv, ready, env=None):
    host = workspace.host(folder, name)
    host.boot(home=folder, known_hosts=Path("/etc/hosts").read_text(), own_network=False)
    host.call("mount", "-t", "tmpfs", "tmpfs", "/run")  # hides the sockets of any engine that the machine has
    log = host.folder / "log"
    with log.open("wb") as output:
        env = {"PATH": ADMIN_PATH, **(env or {})}
        server = subprocess.Popen([*host.as_root(), *argv], env=env, stdout=output, stderr=output)

    def started():
        assert server.poll() is None, log.read_text()
        return re.search(ready, log.read_text())

    try:
        yield wait_for(started, 120, f"the {name} to start")
    finally:
        os.kill(server.pid, signal.SIGTERM)
        server.wait()
