"""Before the queue: whether NCCL will have anything with which to use the fast network."""

import pytest

from runpack.agent.network import fabric
from runpack.freeze.image.host.shell import Shell
from runpack.job import fast_network
from runpack.recipe.site import Site
from tests.support.planning import load, plan


@pytest.fixture
def problem(tmp_path, monkeypatch):
    monkeypatch.setattr(fast_network, "_LINKER_CACHE", tmp_path / "ld.so.cache")
    for name in ("LD_LIBRARY_PATH", "NCCL_NET_PLUGIN"):
        monkeypatch.delenv(name, raising=False)

    def on(networks, **site):
        monkeypatch.setattr(fabric, "fast_networks", lambda: networks)
        return fast_network.problem(
            plan(load(tmp_path, "command: torchrun a.py"), site=Site(**site), nodes=2, gpus_per_node=4)
        )

    return on


@pytest.mark.parametrize("name", ["Slingshot", "EFA"])
def test_a_fabric_that_needs_a_plugin_is_named_until_something_may_bring_one(problem, tmp_path, monkeypatch, name):
    (tmp_path / "librccl-net.so").touch()

    assert f"needs a plug-in for {name}" in problem([name], infiniband=False)
    assert not problem([name], env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert not problem([name], setup=["module load nccl"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert not problem([name])


def test_the_others_need_verbs(problem):
    assert "no libibverbs, so NCCL will use TCP in place of RoCE" in problem(["RoCE"])
    assert not problem(["InfiniBand"], infiniband=False)
    assert not problem([])


def test_an_image_keeps_no_choice_of_plugin_from_the_shell_that_built_it():
    shell = {"NCCL_NET_PLUGIN": "/sw/ofi/libnccl-net.so", "NCCL_HOME": "/sw/nccl", "FI_PROVIDER_PATH": "/sw/ofi/lib"}

    assert Shell(shell).variables(lambda _: True).keys() == {"NCCL_HOME", "FI_PROVIDER_PATH"}
