"""Slurm's accounting on a cluster's head node: slurmdbd, and the MariaDB that it needs."""

import os
import signal
from contextlib import contextmanager
from string import Template

from tests.stack import slurm
from tests.stack.system import FILES
from tests.stack.waiting import wait_for

_SMALL = ("--innodb-buffer-pool-size=32M", "--innodb-log-file-size=8M", "--innodb-flush-method=nosync")


def settings(cluster, address):
    """For slurm.conf."""
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": address,
        "AccountingStoragePass": cluster.state / "munge/socket",
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": "gres/gpu",
    }


def start(cluster, release):
    """Both listen on the cluster's own network alone, and end with the head node."""
    data = cluster.state / "database"
    options = ("--no-defaults", f"--datadir={data}", "--user=root", *_SMALL)
    cluster.admin("mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db")
    server = ("mariadbd", *options, "--bind-address=127.0.0.1", f"--socket={data}/socket")
    cluster.admin("sh", "-c", 'setsid "$@" >"$0" 2>&1 &', cluster.state / "logs/database.log", *server)
    wait_for((data / "socket").exists, 120, "MariaDB to start")

    file = cluster.state / "slurmdbd.conf"
    file.write_text(Template((FILES / file.name).read_text()).substitute(state=cluster.state))
    file.chmod(0o600)
    _start_slurmdbd(cluster, release)


@contextmanager
def outage(cluster, release=slurm.DEFAULT):
    """Meanwhile, slurmdbd is stopped."""
    pid = int((cluster.state / "slurmdbd.pid").read_text())
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: pid not in cluster.head.processes(), 60, "slurmdbd to stop")
    try:
        yield
    finally:
        _start_slurmdbd(cluster, release)


def _start_slurmdbd(cluster, release):
    cluster.admin(slurm.unpacked(release) / "usr/sbin/slurmdbd")
    wait_for(lambda: cluster.admin("ss", "-Hltn", "sport = 6819"), 120, "slurmdbd to listen")
