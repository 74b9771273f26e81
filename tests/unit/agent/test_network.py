"""A node's settings and plug-ins, from the job script's real functions to the real agent's program."""

import os
import subprocess

import pytest

from runpack.agent import mpi
from runpack.job.plan import network
from runpack.recipe.site import Site
from runpack.schedulers.slurm import Slurm
from tests.support import fabrics
from tests.support.planning import load, plan

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
CALL = "import ctypes, os, sys; f = ctypes.CDLL({})[sys.argv[1]]; f.restype = ctypes.c_char_p; print(f().decode())"
PLUGIN = CALL.format("os.environ.get('NCCL_NET_PLUGIN', 'libnccl-net.so')")


def offer(node, shell, recipe="", site=None, is_own=True, gpus=1):
    """Do on the host what a task does before its container starts."""
    made = plan(load(node.root, f"command: a.py\n{recipe}"), site=Site(env=site or {}), gpus_per_node=gpus)
    object.__setattr__(made.request, "is_own", is_own)
    script = [
        network.shell_functions().replace("/etc/nccl.conf", f"{node.root}/nccl.conf"),
        *network.lines(made),
        'offer_network "$0" & offer_network "$0"',
    ]
    env = {"PATH": os.defpath, "HOME": node.root / "home"} | shell
    argv = ["bash", "-c", "\n".join([*script, "wait"]), node.root / "network"]
    assert subprocess.run(argv, env=env, check=True, capture_output=True).stderr == b""
    return made.steps[0].group.variables


def output(node):
    code, said = node.finish(node.start())
    assert code == 0, said
    return said.strip()


def test_each_source_of_a_variable_beats_the_one_before(node):
    sources = ("IMAGE", "ETC", "HOME_FILE", "JOB", "PREFIXED", "RECIPE")
    given = [{f"NCCL_{name}": source for name in sources[index:]} for index, source in enumerate(sources)]
    (node.root / "home").mkdir()
    lines = ["# NCCL_COMMENT=1", "PATH=/nowhere", *(f"{name}={value}" for name, value in given[2].items())]
    (node.root / "nccl.conf").write_text("".join(f"{name}={value}\n" for name, value in given[1].items()))
    (node.root / "home/.nccl.conf").write_text("\r\n".join([*lines, "NCCL_IB_HCA==mlx5_0"]))
    offer(node, given[3] | {f"SINGULARITYENV_{name}": value for name, value in given[4].items()})
    node.plan(SHOW, image_env=given[0], variables=given[5])

    env = node.printed(node.start())

    assert {n: v for n, v in env.items() if "NCCL" in n} == {f"NCCL_{s}": s for s in sources} | {
        "NCCL_IB_HCA": "=mlx5_0"
    }
    assert "/nowhere" not in env["PATH"]


def test_only_the_networks_settings_are_taken_and_as_they_are(node):
    taken = dict.fromkeys(("RCCL_MSCCL_ENABLE", "FI_CXI_ATS", "UCX_IB_PKEY", "OFI_NCCL_PROTOCOL", "CXI_FORK_SAFE"), "1")
    taken |= {"GLOO_SOCKET_IFNAME": "hsn0", "FI_ODD": "a 'b'\n$(false) *", "NCCL_EMPTY": ""}
    others = dict.fromkeys(("FI_API_KEY", "NCCL_TOKEN", "NCCL_HOME", "UCX_LIB_DIR", "NCCL_COMM_ID", "FILE_A"), "no")
    others |= {"FI_URL": "https://me:pw@host", "UCX_DECLARED": "no", "RUNPACK_SECRET_UCX_DECLARED": "no"}
    offer(node, taken | others)
    node.plan(SHOW)

    env = node.printed(node.start())

    assert node.report("node.network")["variables"] == taken
    assert taken.items() <= env.items() and not others.keys() & env.keys()


@pytest.mark.parametrize("way", ["search path", "file", "site's file", "site's search path"])
def test_the_nodes_plugin_and_its_fabric_beat_those_that_the_build_froze(node, tmp_path, way):
    frozen, own = fabrics.plugin(tmp_path / "frozen", "old"), fabrics.plugin(tmp_path / "a module", "new")
    settings = {"LD_LIBRARY_PATH": str(own.parent)} | ({"NCCL_NET_PLUGIN": str(own)} if "file" in way else {})
    shell = {"LD_LIBRARY_PATH": str(frozen.parent)}
    variables = offer(node, shell, site=settings, is_own=False) if "site" in way else offer(node, settings)
    own.parent.rename(tmp_path / "out of sight")
    node.plan(PLUGIN, "network", image_env=shell, variables=variables)

    assert output(node) == "new"
    assert sorted(node.report("node.network")["libraries"]) == [
        f"{own.parent}/{name}" for name in ("libcxi.so.1", "libfabric.so.1", "libnccl-net.so")
    ]


@pytest.mark.parametrize("place", ["usr/lib", "venv/lib", "venv/lib/python3.12/site-packages/nvidia/nccl/lib"])
def test_no_library_of_the_host_hides_a_frozen_one_even_by_the_plugins_own_search_path(node, tmp_path, place):
    fabrics.says(tmp_path / place / "libnccl.so.2", "whose", "frozen")
    hosts = fabrics.says(tmp_path / "module/libnccl.so.2", "whose", "the host's")
    rpath = [f"-Wl,--disable-new-dtags,-rpath,{hosts.parent}"]
    fabrics.relays(tmp_path / "module/libnccl-net.so", "network", "whose", hosts, flags=rpath)
    (tmp_path / "venv").mkdir(exist_ok=True)
    (tmp_path / "venv/marker").write_text("x")
    offer(node, {"LD_LIBRARY_PATH": hosts.parent})
    image = {"image_env": {"LD_LIBRARY_PATH": f"{tmp_path}/usr/lib"}, "layer_markers": {f"{tmp_path}/venv/marker": "x"}}
    node.plan(PLUGIN, "network", **image)

    assert output(node) == "frozen"
    assert node.report("node.network")["libraries"] == [f"{hosts.parent}/libnccl-net.so"]


def test_providers_come_with_their_folder_in_a_run_without_gpus(node, tmp_path):
    card = fabrics.says(tmp_path / "lib/libcard.so.1", "card", "provided")
    fabrics.relays(tmp_path / "providers/libcxi-fi.so", "network", "card", card)
    fabrics.plugin(tmp_path / "lib", "unneeded")
    offer(node, {"FI_PROVIDER_PATH": f"{tmp_path}/providers/", "LD_LIBRARY_PATH": card.parent}, gpus=0)
    for folder in ("lib", "providers"):
        (tmp_path / folder).rename(tmp_path / f"{folder} out of sight")
    node.plan(CALL.format("os.environ['FI_PROVIDER_PATH'] + '/libcxi-fi.so'"), "network")

    assert output(node) == "provided"
    assert len(node.report("node.network")["libraries"]) == 2


def test_a_plugin_that_needs_a_newer_library_than_the_frozen_one_is_named_and_left_out(node, tmp_path):
    def base(folder, version):
        (tmp_path / "versions").write_text(f"{version} {{ *; }};")
        flags = [f"-Wl,--version-script={tmp_path}/versions"]
        return fabrics.says(tmp_path / folder / "libbase.so.6", "base", folder, flags=flags)

    old, new = base("frozen", "BASE_1"), base("module", "BASE_2")
    fabrics.says(old.parent / "libfabric.so.1", "fabric", "the frozen fabric")
    fabric = fabrics.relays(new.parent / "libfabric.so.1", "fabric", "base", new)
    plugin = fabrics.relays(new.parent / "libnccl-net.so", "network", "fabric", fabric)
    offer(node, {"LD_LIBRARY_PATH": new.parent})
    image = {"LD_LIBRARY_PATH": str(old.parent)}
    node.plan(CALL.format("'libfabric.so.1'"), "fabric", image_env=image, gpus_per_node=1)

    said = output(node)

    assert f"{plugin} cannot be loaded in this image: libbase.so.6: version `BASE_2' not found" in said
    assert said.endswith("the frozen fabric")


@pytest.mark.parametrize("is_own", [True, False])
def test_someone_elses_recipe_gets_no_file_by_naming_it(node, tmp_path, is_own):
    plugin, topology = fabrics.says(tmp_path / "private/libmine.so", "network", "mine"), tmp_path / "topology.xml"
    topology.write_text("<system/>")
    (tmp_path / "notes.so").write_text("no library")
    recipe = f"env: {{NCCL_NET_PLUGIN: '{plugin},{tmp_path}/notes.so', NCCL_TOPO_FILE: {topology}}}"
    node.plan("import os; print(os.environ['NCCL_TOPO_FILE'])", variables=offer(node, {}, recipe, is_own=is_own))

    copies = sorted(path.name.partition("-")[2] for path in (node.root / "network").glob("*-*"))

    assert copies == ["libmine.so", "topology.xml"] * is_own
    assert output(node).startswith(f"{node.root}/network/") == is_own


@pytest.mark.parametrize(
    ("given", "expected"), [("rc,sm,self", "rc,mm,self"), ("^ud", "^ud,cma"), ("cma,tcp", "tcp"), ("all", None)]
)
def test_a_sites_ucx_transports_lose_the_one_that_cannot_cross_user_namespaces(monkeypatch, given, expected):
    monkeypatch.setattr(mpi, "_has_user_namespace", lambda: True)
    env = {"UCX_TLS": given, "FI_SHM_DISABLE_CMA": "0"}

    assert mpi.fit_for_container(env, {"PMI_FD": "3"}) == ({"UCX_TLS": expected} if expected else {})
    assert mpi.fit_for_container(env, {}) == env


@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
@pytest.mark.parametrize("value", ["1", ""])
def test_the_users_choice_of_gpus_beats_slurms(node, name, value):
    of_slurm = {"CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "0,1"}
    node.plan(SHOW, variables={name: value})

    assert (of_slurm | {name: value}).items() <= node.printed(node.start(own=of_slurm)).items()


def test_in_a_rehearsal_that_choice_counts_within_each_nodes_share(node):
    node.plan(SHOW, nodes=2, gpus_per_node=2, rehearsal_gpus=2, variables={"CUDA_VISIBLE_DEVICES": "1"})

    tasks = [node.start(number) for number in range(2)]

    assert [node.printed(task)["CUDA_VISIBLE_DEVICES"] for task in tasks] == ["1", "3"]


def test_the_recipes_own_conf_file_beats_the_nodes(node):
    (node.root / "nccl.conf").write_text("NCCL_ALGO=Tree\nNCCL_CROSS_NIC=1\n")
    (node.root / "work/own.conf").write_text("NCCL_ALGO=Ring\n")
    offer(node, {})
    node.plan(SHOW, variables={"NCCL_CONF_FILE": "own.conf"})

    assert node.printed(node.start()).keys() & {"NCCL_ALGO", "NCCL_CROSS_NIC"} == {"NCCL_CROSS_NIC"}


@pytest.mark.parametrize("prefix", ["SINGULARITYENV_", "APPTAINERENV_"])
def test_what_a_module_in_the_submitting_shell_sets_for_containers_is_taken(node, monkeypatch, prefix):
    given = {"NCCL_SOCKET_IFNAME": "hsn0", "PYTHONPATH": "/no", "FI_API_KEY": "no"}
    shell = {"PATH": os.defpath, "NCCL_SOCKET_IFNAME": "eth0"} | {prefix + name: v for name, v in given.items()}
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", shell)
        of_the_job = Slurm().environment({})
    offer(node, of_the_job)
    node.plan(SHOW)

    assert node.printed(node.start())["NCCL_SOCKET_IFNAME"] == "hsn0"
    assert of_the_job.keys() == {"PATH", "NCCL_SOCKET_IFNAME"}
