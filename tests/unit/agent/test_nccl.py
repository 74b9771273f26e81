"""Which network NCCL chose. tests/support/programs/nccl.c names the sources of its lines."""

import json
import re
import subprocess
import sys

import pytest

from runpack.agent import layout, output
from runpack.agent.network import fabric, nccl
from runpack.agent.watcher.watch import LIBRARY
from tests.support import fabrics

TCP = "runpack: NCCL's network: Socket (eth0, hsn0), which is plain TCP\n"


@pytest.fixture
def task(tmp_path, monkeypatch):
    for name in ("NOTES", "REPORTS"):
        monkeypatch.setattr(layout, name, str(tmp_path))
    monkeypatch.setattr(output, "LISTENERS", [])
    monkeypatch.setattr(fabric, "fast_networks", list)
    return tmp_path


@pytest.mark.parametrize("minor", [21, 27])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"NCCL_DEBUG_SUBSYS": "COLL"},
        {"NCCL_DEBUG": "VERSION"},
        {"NCCL_DEBUG": "warn"},
        {"NCCL_DEBUG": "INFO"},
        {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "own.%h.%p.log"},
    ],
    ids=str,
)
def test_the_network_is_told_and_nccl_prints_what_it_would_have(task, monkeypatch, capfd, minor, settings):
    def start(env):
        # The program sets the level itself, which no variable of the task's could foresee.
        late = {name: value for name, value in settings.items() if name != "NCCL_DEBUG_FILE"}
        argv = [sys.executable, "-c", f"import os; os.environ.update({late}); {fabrics.START_NCCL}", str(minor)]
        printed = subprocess.run(argv, env=env, capture_output=True, check=True).stdout
        for listener in output.LISTENERS:
            listener(printed)
        return printed.decode()

    def comparable(text):
        lines = re.sub(r":\d+:\d+ ", " ", text).splitlines()
        # Before 2.22, NCCL prints its version wherever it keeps a log.
        return [line for line in lines if minor >= 22 or "NCCL_DEBUG" in settings or "version" not in line]

    monkeypatch.chdir(fabrics.nccl(task).parent)
    env = {name: value for name, value in settings.items() if name == "NCCL_DEBUG_FILE"}
    plain = start(env)

    with nccl.observed(env, "main.0", is_wanted=True):
        printed = start(env | {"LD_PRELOAD": LIBRARY})

    relayed, said = capfd.readouterr()
    assert said == TCP
    assert comparable(printed + relayed) == comparable(plain)
    assert len(list(task.glob("own.*.log"))) == 2 * ("NCCL_DEBUG_FILE" in settings)


@pytest.mark.parametrize(
    ("lines", "summary"),
    [
        # src/transport/net_ib.cc, at v2.10.3 and at v2.21.5
        (["NET/IB : Using [0]mlx5_0:1/IB ; OOB ib0:10.0.0.1<0>", "Using network IB"], "IB (mlx5_0)"),
        (["NET/IB : Using [0]a_0:1/RoCE [1]a_1:1/RoCE [RO]; OOB e:10.0.0.1<0>", "Using network IB"], "IB (a_0, a_1)"),
        # aws/aws-ofi-nccl's src/nccl_ofi_net.c at v1.9.2, and as it is now
        (["NET/OFI Selected Provider is cxi (found 4 nics)", "Using network AWS Libfabric"], "AWS Libfabric (cxi)"),
        (
            [
                "NET/OFI Selected provider is tcp;ofi_rxm, fabric is 10.0.0.0/8 (found 1 nics)",
                "Using network Libfabric",
            ],
            "Libfabric (tcp;ofi_rxm), which is plain TCP",
        ),
        (["NET/OFI Selected Provider is efa", "Using network Socket"], "Socket, which is plain TCP"),
    ],
)
def test_each_network_is_told_once_and_tcp_is_a_warning_beside_a_faster_one(task, monkeypatch, capfd, lines, summary):
    monkeypatch.setattr(fabric, "fast_networks", lambda: ["Slingshot"])

    for name in ("main.0", "main.1"):
        with nccl.observed({}, name, is_wanted=True):
            output.LISTENERS[-1]("".join(f"n1:7:7 [0] NCCL INFO {line}\n" for line in lines * 2).encode())

    first, *warnings = capfd.readouterr().err.splitlines()
    (report,) = (path for path in task.glob("*.nccl") if path.is_file())
    assert first == f"runpack: NCCL's network: {summary}"
    assert ["though they have Slingshot" in warning for warning in warnings] == [True] * ("TCP" in summary)
    assert nccl.Choice(**json.loads(report.read_text())).summary == summary


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({}, ["InfiniBand"]),
        ({"link": "Ethernet"}, ["RoCE"]),
        # Linux's drivers/infiniband/hw/efa/efa_main.c: Amazon's PCI devices, under names that udev may change
        ({"vendor": "0x1d0f", "link": "Unknown"}, ["EFA"]),
        ({"state": "1: DOWN"}, []),
        ({"vendor": None, "link": "Ethernet"}, []),
    ],
)
def test_an_rdma_card_counts_by_its_kind_if_it_is_real_and_up(tmp_path, card, expected):
    fabrics.rdma_card(tmp_path, "rdmap0s6", **card)

    assert fabric.fast_networks(str(tmp_path)) == expected


@pytest.mark.parametrize("path", ["sys/class/cxi/cxi0", "dev/cxi3"])
def test_slingshot_needs_no_infiniband_class(tmp_path, path):
    """Open MPI's hook hwpc_cxi knows the card by /sys/class/cxi/cxiN, and programs open it as /dev/cxiN."""
    (tmp_path / path).mkdir(parents=True)

    assert fabric.fast_networks(str(tmp_path)) == ["Slingshot"]
