from runpack.recipe.site import Site
from runpack.runs import network
from runpack.runs.record import Flags, Network, Record


def test_a_resume_misses_only_the_variables_that_its_shell_has_lost_or_changed():
    taken = {"NCCL_P2P_DISABLE": "1", "NCCL_ALGO": "Ring", "FI_PROVIDER": "efa", "NCCL_DEBUG": "WARN", "UCX_TLS": "rc"}
    record = Record.model_construct(
        network=Network(variables=taken), flags=Flags(env={"NCCL_DEBUG": "INFO"}), site=Site(env={"UCX_TLS": "tcp"})
    )

    lost = network.not_in(record, {"NCCL_ALGO": "Tree", "FI_PROVIDER": "efa"})

    assert lost == ["NCCL_P2P_DISABLE=1", "NCCL_ALGO=Ring"]
