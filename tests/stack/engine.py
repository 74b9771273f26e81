"""A private Docker engine, and a private registry on loopback.

Each runs on a host of its own in a workspace. The first worker to ask starts it, and it ends with that workspace.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import docker

from tests.stack import account, tools, workspace
from tests.stack.system import ADMIN_PATH, FILES
from tests.stack.waiting import wait_for

LOGIN = {"username": "team", "password": "open sesame"}  # files/htpasswd has its hash


@dataclass(frozen=True)
class Engine:
    address: str  # for DOCKER_HOST
    client: docker.DockerClient

    def containers(self, text):
        """Those with this text in a mount or in their command. The others belong to other tests."""
        return [found for found in self.client.api.containers(all=True) if str(text) in str(found)]


def engine(folder):
    socket = folder / "docker.sock"
    options = [
        *("--host", f"unix://{socket}", "--group", str(account.GID), "--config-file", FILES / "dockerd.json"),
        *("--data-root", folder / "docker", "--exec-root", "/run/docker", "--pidfile", "/run/docker.pid"),
    ]
    _serve(folder, "engine", ["dockerd", *options], ready="API listen on")
    return Engine(f"unix://{socket}", docker.DockerClient(f"unix://{socket}", timeout=300))


def registry(folder):
    """Returns its HOST:PORT. It lets in only LOGIN."""
    env = {
        "REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY": str(folder / "registry"),
        "REGISTRY_AUTH_HTPASSWD_PATH": str(FILES / "htpasswd"),
    }
    serve = ["docker-registry", "serve", FILES / "registry.yml"]
    return _serve(folder, "registry", serve, ready=r"listening on (127[\d.:]+)", env=env)[1]


def _serve(folder, name, argv, ready, env=None):
    """Returns the match of `ready` in the server's log."""
    host = workspace.host(folder, name)
    log = host.folder / "log"

    def start(mark):
        mark.mkdir()
        host.boot(home=folder, known_hosts=Path("/etc/hosts").read_text(), own_network=False)
        host.call("mount", "-t", "tmpfs", "tmpfs", "/run")  # hides the sockets of any engine that the machine has
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            variables = {"PATH": ADMIN_PATH, **(env or {})}
            subprocess.run([*host.as_root(), "setsid", "--fork", *argv], env=variables, check=True, **streams)

    def started():
        assert host.processes(), log.read_text()
        return re.search(ready, log.read_text())

    tools.once(folder / f"{name}-started", start)
    return wait_for(started, 120, f"the {name} to start")
