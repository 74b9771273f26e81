"""A machine made of namespaces. It shares the disk, and has its own name, accounts and devices."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.stack import account
from tests.stack.system import ADMIN_PATH, FILES, call
from tests.stack.waiting import wait_for

_NSENTER = ("/usr/bin/nsenter", "--mount", "--uts", "--net", "--target")


@dataclass(frozen=True)
class Host:
    """All its state is in `folder`, so any process can enter or remove a host that another one booted."""

    folder: Path

    @property
    def name(self):
        return self.folder.name

    def boot(self, *, home, known_hosts, own_network):
        self.folder.mkdir(parents=True)
        additions = {
            "passwd": f"{account.NAME}:x:{account.UID}:{account.GID}::{home}:/bin/bash\n",
            "group": f"{account.NAME}:x:{account.GID}:\n",
        }
        for name, line in additions.items():
            (self.folder / name).write_text(Path("/etc", name).read_text() + line)
        # Debian's default, and a trap: this address is of no use to the other nodes.
        (self.folder / "hosts").write_text(f"127.0.1.1 {self.name}\n{known_hosts}")
        lookup = "passwd: files\ngroup: files\nhosts: files" + ("\n" if own_network else " dns\n")
        (self.folder / "nsswitch.conf").write_text(lookup)
        namespaces = ["--mount", "--uts", *(["--net"] if own_network else [])]
        call("setsid", "--wait", "unshare", *namespaces, "bash", FILES / "boot.sh", self.folder)

    @property
    def holder(self):
        """The id of the idle process that keeps the namespaces alive, or None once it is gone."""
        with suppress(OSError, ValueError):
            pid = int((self.folder / "holder.pid").read_text())
            if Path(f"/proc/{pid}/root/etc/hosts").samefile(self.folder / "hosts"):  # ids get reused
                return pid
        return None

    def as_root(self):
        """The words to put before a command. They exec it, so it keeps their process id."""
        if (holder := self.holder) is None:
            raise RuntimeError(f"{self.folder} is not running")
        return [*_NSENTER, str(holder)]

    def as_user(self):
        return [*self.as_root(), f"--setuid={account.UID}", f"--setgid={account.GID}"]

    def call(self, *argv, env=None):
        return call(*self.as_root(), *argv, env={"PATH": ADMIN_PATH, **(env or {})})

    def processes(self):
        """All but the holder. Containers leave the mount namespace, but stay in that of the host name."""
        if (holder := self.holder) is None:
            return []
        own = os.readlink(f"/proc/{holder}/ns/uts")
        found = []
        for link in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if int(link.name) != holder and os.readlink(link / "ns/uts") == own:
                    found.append(int(link.name))
        return found

    def kill_processes(self):
        def none_left():
            pids = self.processes()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        if self._cgroup.exists():
            self.freezer("thaw")  # a suspended job cannot die
        wait_for(none_left, 60, f"the processes of {self.name} to die")

    def remove(self):
        self.kill_processes()
        if self._cgroup.exists():
            self.freezer("remove")
        if holder := self.holder:
            os.kill(holder, signal.SIGKILL)
            wait_for(lambda: self.holder is None, 60, f"{self.name} to go")

    def freezer(self, action):
        """Act on this host's own branch of the cgroup tree, where Slurm tracks its jobs."""
        branch = f"runpack-{self.folder.parents[1].name}-{self.name}"
        enter = self.as_root() if action == "attach" else ["unshare", "--mount"]
        call(*enter, "bash", FILES / "freezer.sh", action, self._cgroup, branch)

    @property
    def _cgroup(self):
        return self.folder / "cgroup"
