"""A real Slurm cluster on one machine: a head node and two compute nodes on a network of their own."""

import itertools
import os
import re
import shutil
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tests.stack import account, accounting, slurm, workspace
from tests.stack.system import FILES
from tests.stack.waiting import wait_for

VARIABLE = "RUNPACK_TEST_CLUSTER"
NODES = ("node1", "node2")
ADDRESSES = {"head": "10.77.0.1", "node1": "10.77.0.11", "node2": "10.77.0.12"}


@contextmanager
def started(release=slurm.DEFAULT, settings=None, cgroup=None, gres=None, keeps_accounts=False):
    """`settings`, `cgroup` and `gres` replace or add lines of slurm.conf, cgroup.conf and gres.conf."""
    replacements = slurm.replacements(release)
    with workspace.temporary("cluster") as state:
        cluster = Cluster(state)
        settings = (accounting.settings(cluster, ADDRESSES["head"]) if keeps_accounts else {}) | (settings or {})
        account.make_folder(cluster.home)
        _configure(state, {"slurm.conf": settings, "cgroup.conf": cgroup or {}, "gres.conf": gres or {}})
        cluster._boot_hosts(replacements)
        cluster._start_munge()
        if keeps_accounts:
            accounting.start(cluster, release)
        cluster._start_slurm()
        yield cluster


@contextmanager
def attached_or_started():
    """The cluster that the variable names, left running afterwards; or else a new one, removed."""
    if state := os.environ.get(VARIABLE):
        yield attach(state)
    else:
        with started() as cluster:
            yield cluster


def attach(state):
    cluster = Cluster(Path(state))
    if cluster.head.holder is None:
        raise ProcessLookupError(f"no cluster is running in {state}. Start one, or unset {VARIABLE}.")
    return cluster


@dataclass(frozen=True)
class Cluster:
    state: Path

    @property
    def head(self):
        return self.host("head")

    @property
    def home(self):
        return self.state / "home"

    @property
    def env(self):
        return {"SLURM_CONF": str(self.state / "slurm.conf")}

    def host(self, name):
        return workspace.host(self.state, name)

    def admin(self, *argv):
        """Run a command as root on the head node, and return its output."""
        return self.head.call(*argv, env=self.env)

    def job_state(self, job):
        return self.admin("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()

    def cancel_jobs_in(self, folder):
        """Test runs that share a cluster share the account too, so a job is known by its paths."""

        def none_left():
            queue = self.admin("squeue", "--noheader", "--format=%F %Z %o")
            jobs = re.findall(rf"^(\d+) .*{re.escape(str(folder))}", queue, re.MULTILINE)
            if jobs:
                self.admin("scancel", "--quiet", *jobs)
            return not jobs

        wait_for(none_left, 120, f"the jobs in {folder} to end")

    def kill_node(self, name):
        """A power cut. The controller is told at once, instead of finding out after five minutes."""
        self.host(name).kill_processes()
        self.admin("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=killed")

    def start_node(self, name):
        """Start a node if it is not running, and wait until it takes jobs."""
        if self._node_state(name) == "down":
            self.admin("scontrol", "update", f"NodeName={name}", "State=RESUME")
        if not self.host(name).processes():
            self.host(name).call("slurmd", "-c", "-N", name, env=self.env)
        wait_for(lambda: self._node_state(name) in ("idle", "mixed", "allocated"), 60, f"{name} to register")

    def stop_controller(self):
        """Running jobs go on, and the queue is saved for the next start."""
        if pid := self._controller():
            os.kill(pid, signal.SIGTERM)
            wait_for(lambda: pid not in self.head.processes(), 60, "the controller to stop")

    def start_controller(self):
        if not self._controller():
            self.admin("slurmctld")
            wait_for(self._controller, 60, "the controller to start")
        self.admin("sinfo")  # retries until the controller answers

    def start_neighbour(self, name):
        """A second cluster on the same hosts, for `--clusters`. It needs `keeps_accounts`."""
        folder = self.state / name
        for node in NODES:
            (folder / "hosts" / node).mkdir(parents=True)
        own = {
            "ClusterName": name,
            "SlurmctldPort": 7817,
            "SlurmdPort": 7818,
            "ProctrackType": "proctrack/linuxproc",  # cgroups are named by job ids, which the two have in common
            "AuthInfo": f"socket={self.state}/munge/socket,cred_expire=10",
        }
        _configure(folder, {"slurm.conf": accounting.settings(self, ADDRESSES["head"]) | own})
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.head.call("slurmctld", env=env)
        for node in NODES:
            self.host(node).call("slurmd", "-c", "-N", node, env=env)
        states = ("sinfo", "--noheader", "--partition=main", "--format=%T")
        wait_for(lambda: self.head.call(*states, env=env).split() == ["idle"], 60, f"the nodes of {name} to register")

    def _controller(self):
        file = self.state / "slurmctld.pid"
        pid = int(file.read_text() or 0) if file.exists() else None
        return pid if pid in self.head.processes() else None

    def _node_state(self, name):
        state = self.admin("sinfo", "--noheader", "--partition=main", f"--nodes={name}", "--format=%T")
        return state.strip().replace("down*", "down")

    def _start_slurm(self):
        self.start_controller()
        for name in NODES:
            self.start_node(name)

    def _boot_hosts(self, replacements):
        for name in ADDRESSES:
            others = "".join(f"{address} {other}\n" for other, address in ADDRESSES.items() if other != name)
            known_hosts = f"127.0.0.1 localhost\n{others}"
            self.host(name).boot(home=self.home, known_hosts=known_hosts, own_network=True)
            self.host(name).call("bash", FILES / "replace.sh", *itertools.chain(*replacements.items()))
        cables = [f"{name}={self.host(name).holder}" for name in NODES]
        self.head.call("bash", FILES / "head.sh", ADDRESSES["head"], *cables)
        for node in map(self.host, NODES):
            node.freezer("attach")
            node.call("bash", FILES / "node.sh", ADDRESSES[node.name], node.folder / "disk")

    def _start_munge(self):
        """One daemon serves all three hosts, since its socket is on the disk that they share."""
        folder = self.state / "munge"
        folder.mkdir()
        self.admin("mungekey", f"--keyfile={folder}/key")
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "log", "pid", "seed")]
        self.admin("munged", f"--socket={folder}/socket", *files)


def _configure(folder, changes):
    for name in ("slurm.conf", "gres.conf", "cgroup.conf"):
        changed = changes.get(name, {})
        usual = Template((FILES / name).read_text()).substitute(ADDRESSES, state=folder).splitlines()
        kept = [line for line in usual if line.partition("=")[0] not in changed]
        added = [f"{key}={value}" for key, values in changed.items() for value in str(values).splitlines()]
        (folder / name).write_text("\n".join([*kept, *added, ""]))
    (folder / "logs").mkdir()
    shutil.copyfile(FILES / "task-prolog.sh", folder / "task-prolog.sh")
    (folder / "task-prolog.sh").chmod(0o755)
