"""What `doctor --job` asks for, and what it makes of answers that the test cluster cannot give."""

import os
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from runpack.base.errors import RunpackError
from runpack.base.shell import library
from runpack.bundle.image import Torch
from runpack.recipe.resources import Resources
from runpack.recipe.site import Site
from runpack.runs.home import Home
from runpack.runs.record import Shape
from runpack.runtimes.checks import Check
from runpack.schedulers.slurm_limits import Limit
from runpack.upkeep.checkup import findings, offer, queued, runtime_findings, size, trial_findings
from runpack.upkeep.checkup.facts import Facts
from runpack.upkeep.checkup.masking import without_secrets
from runpack.upkeep.checkup.places import Place
from runpack.upkeep.checkup.trial import Rank
from runpack.upkeep.checkup.trial_findings import all_reduce

SINFO = """\
c1|idle|64|(null)|2-00:00:00|1-infinite|cpu*
c2|mix|64|(null)|2-00:00:00|1-infinite|cpu*
g1|alloc|64|gpu:a100:4(S:0-1),shard:8|infinite|1-infinite|gpu
g2|idle~|64|gpu:a100:4(S:0-1)|infinite|1-infinite|gpu
g1|alloc|64|gpu:a100:4(S:0-1)|5:00|1|debug
g2|idle~|64|gpu:a100:4(S:0-1)|5:00|1|debug
h1|idle|64|gpu:8|infinite|1-infinite|half
h2|down*|64|gpu:8|infinite|1-infinite|half
s1|idle|1|(null)|infinite|1-infinite|small
"""
GPU_JOB = size.Size(Resources(nodes=2, gpus_per_node=1), cluster_nodes=9)


def facts(every=None, job=None, **own):
    job = {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_CLUSTER_NAME": "here", "SLURM_JOB_PARTITION": "gpu", **(job or {})}
    nodes = {"": job} | {n: {"finished": "yes", "host": n, **(every or {}), **own.get(n, {})} for n in ("n1", "n2")}
    rows = (
        f"T\t{n}\t{key}\t{row}" for n, told in nodes.items() for key, text in told.items() for row in text.split("\n")
    )
    return Facts("a prolog's greeting\n" + "\n".join(rows), "T")


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch, tmp_path):
    for name in ("SBATCH_PARTITION", "RUNPACK_HOME", "RUNPACK_SITE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "here")


@pytest.mark.parametrize(
    ("site", "flags", "expected"),
    [
        ({}, {}, (2, 0, 1, "00:10:00")),
        ({"partition": "gpu", "nodes": 64, "time": "2-00:00:00", "procs_per_node": 9}, {}, (2, 1, 1, "00:10:00")),
        ({"gpus_per_node": 4}, {"partition": "gpu", "nodes": 3, "time": "1"}, (3, 4, 4, "1")),
        ({}, {"partition": "debug"}, (1, 1, 1, "00:05:00")),
        ({}, {"partition": "half", "gpus_per_node": 0}, (1, 0, 2, "00:10:00")),
        ({}, {"partition": "small"}, (1, 0, 1, "00:10:00")),
        ({}, {"partition": "unlisted"}, (2, 0, 1, "00:10:00")),
    ],
)
def test_the_job_fits_the_partition(site, flags, expected):
    chosen = size.choose(Resources(**site), Resources(**flags), SINFO).resources

    assert (chosen.nodes, chosen.gpus_per_node, chosen.procs_per_node, chosen.time) == expected


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (Limit(nodes=1), (1, "00:10:00")),
        (Limit(gpus=1), (1, "00:10:00")),
        (Limit(gpus=1, is_per_node=True), (2, "00:10:00")),
        (Limit(seconds=300), (2, "00:05:00")),
    ],
)
def test_the_job_fits_the_limits_of_the_account_and_the_qos(limit, expected):
    chosen = size.choose(Resources(), Resources(partition="gpu"), SINFO, [limit]).resources

    assert (chosen.nodes, chosen.time) == expected


def test_a_partition_without_gpus_points_to_one_that_has_them():
    check = findings.gpus(facts(), size.choose(Resources(), Resources(), SINFO))

    assert not check.required and "--partition gpu" in check.fix


@pytest.mark.parametrize(
    ("told", "detail"),
    [
        ({"gpu.nvidia": "Tesla V100, 470.57.02, 32510 MiB"}, "1 x Tesla V100, driver 470.57.02"),
        ({"gpu.nvidia": "NVIDIA B200, 570.86.15, 183359 MiB, 10.0"}, "1 x NVIDIA B200 (sm_100), driver 570.86.15"),
        ({"gpu.amd": "90010\n90010", "gpu.amd_driver": "6.3.6"}, "2 x AMD (gfx90a), driver 6.3.6"),
    ],
)
def test_gpus_are_named(told, detail):
    assert findings.gpus(facts(told), GPU_JOB) == Check("GPUs", True, detail)


def test_one_node_that_differs_is_named():
    told = facts(n1={"gpu.nvidia": "A, 535.1, 1 MiB"}, n2={"gpu.error": "mismatch", "unreached": "n1 (no answer)"})

    assert "n2: mismatch" in findings.gpus(told, GPU_JOB).detail and not findings.gpus(told, GPU_JOB).ok
    assert "n2 cannot reach n1" in findings.reach(told, False).detail and findings.reach(told, True).ok


def test_a_node_that_refuses_is_reached_and_one_with_no_address_is_not():
    functions = library("runpack.upkeep.checkup", "job.sh").removesuffix("main\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        script = f"{functions}doctor_token=T doctor_port={closed.getsockname()[1]}; knock 127.0.0.1; knock ''"
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})

    assert [row.split("\t")[2] for row in done.stdout.splitlines()] == ["unreached"] and "127" not in done.stdout


def test_a_runtime_that_starts_nothing_fails_unless_its_settings_forbid_the_trial():
    told = {"runtime.program": "/bin/s", "runtime.version": "1.4", "runtime.trial": "no namespace", "tmp": "/tmp"}
    home = Home(Site(runtime="absent"))

    def checks(settings, has_run=False):
        return list(runtime_findings.of_runtime(facts(told | {"runtime.setting": settings}), home, has_run))

    assert "starts no container: no namespace" in checks("")[0].detail and checks("", has_run=True)[0].ok
    runtime, settings = checks("allow container dir = no")
    assert runtime.ok and "`allow container dir = no`" in settings.detail and "differ" in settings.detail
    assert checks("user bind control = no")[1].required


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        ({}, "torch 2, NCCL, 4 ranks on 2 nodes: right sum, bus bandwidth 15 GB/s"),
        ({"world_size": 2}, "torch 2, NCCL: the world size is 2, not 4"),
        ({"sums": (4, 10)}, "torch 2, NCCL: rank 3 got (4.0, 10.0), not 10.0"),
    ],
)
def test_an_all_reduce_must_be_right(wrong, detail):
    right = {"host": "n", "backend": "nccl", "world_size": 4, "sums": (10, 10), "bytes": 10**9, "seconds": 0.1}
    ranks = [Rank(rank=rank, **right | (wrong if rank == 3 else {})) for rank in range(4)]

    check = all_reduce(ranks, Shape(nodes=2, gpus_per_node=2, procs_per_node=2), Torch(version="2", cuda="12"))

    assert (check.ok, check.detail) == (not wrong, detail)


def offered(told, site=None, chosen=GPU_JOB):
    names = {"store": "/h/store", "runs": "/h/runs", "scratch0": "/s/$me", "home": "/h"}
    places = {name: Place(name, Path(path), Path(path)) for name, path in names.items()}
    addition = offer.make(None, Home(site or Site()), told, places, chosen)
    return addition and addition.keys


SEEN = {f"place.{name}": "write" for name in ("store", "runs", "scratch0", "home")}
ON_A100 = SEEN | {"gres": "gpu:a100:4(S:0-1)", "gpu.nvidia": "A100, 535.1, 1 MiB, 8.0"}


def test_the_offer_has_what_was_learnt():
    assert offered(facts(ON_A100, {"SLURM_JOB_ACCOUNT": "abc"})) == {
        "store": "/s/$$me/runpack/store",
        "runs": "/s/$$me/runpack/runs",
        "resources": {"account": "abc", "partition": "gpu", "gpu_type": "a100"},
        "gpu_architecture": "sm_80",
        "nodes_see": {
            "here": dict.fromkeys(["/h/store", "/s/$me/runpack/store", "/h/runs", "/s/$me/runpack/runs"], True)
        },
    }


def test_the_offer_has_only_what_holds_on_every_node():
    keys = offered(facts(ON_A100, n2={"place.scratch0": "none", "place.runs": "read", "gres": "gpu:h100:4"}))

    assert "store" not in keys and keys["resources"] == {"partition": "gpu"}
    assert keys["nodes_see"]["here"]["/h/runs"] is False


def test_a_site_of_another_partition_or_cluster_gets_no_resources():
    own = {"store": "/h/store", "runs": "/h/runs"}

    assert offered(facts(ON_A100), Site(resources=Resources(partition="cpu"), **own)).keys() == {"nodes_see"}
    assert offered(facts(ON_A100), Site(nodes_see={"there": {"/x": True}})) == {
        "nodes_see": {"there": {"/x": True}, "here": {"/h/store": True, "/h/runs": True}}
    }


def test_a_default_partition_is_not_offered_where_the_gpus_are_in_another():
    assert "resources" not in offered(facts(SEEN), chosen=size.choose(Resources(), Resources(), SINFO))


def test_a_job_whose_nodes_gave_no_answer_has_failed():
    assert not findings.job(queued.Answer("1", "", None), facts(n2={"finished": ""})).ok


@pytest.mark.parametrize(
    ("setup", "told"),
    [
        ("set -ux; IFS=:; nodes=7; trap : EXIT; echo secret", None),
        ("f() { sh -c 'exit 3'; }; true; absent --token secret", "127 absent"),
        ("if then", ("1 ", "2 ")),
        ("trap : EXIT; false", "1 "),
        ("exec true", "0 "),
    ],
)
def test_the_nodes_are_looked_at_whatever_the_setup_does(setup, told):
    functions = library("runpack.upkeep.checkup", "job.sh").removesuffix("main\n")
    stand_ins = 'look_at_nodes() { fact looked yes; }; post() { echo "$2"; }'
    script = f"{functions}{stand_ins}; doctor_token=T doctor_setup=$0 doctor_tmp=/tmp; main"

    printed = subprocess.run(["bash", "-c", script, setup], capture_output=True, text=True).stdout

    found = Facts(printed, "T")
    assert found.one("", "looked") and "secret" not in printed
    assert found.one("", "setup.failed").startswith(told) if told else not found.one("", "setup.failed")


def test_a_job_on_the_login_node_itself_vouches_for_no_folder():
    assert "nodes_see" not in offered(facts(SEEN | {"host": os.uname().nodename}))


def test_secrets_are_masked(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_API_KEY", "of-the-shell-1")
    (tmp_path / "token").write_text("in-a-file-2\n")
    login = "me:in-a-url-4"
    site = Site(
        env={"DB_PASSWORD": "of-the-site-3", "PROXY": f"http://{login}@proxy", "NCCL_SOCKET_IFNAME": "hsn0"},
        setup=("export MY_TOKEN=in-the-setup-5",),
        secrets={"HF_TOKEN": str(tmp_path / "token")},
    )
    text = "hsn0 of-the-shell-1 in-a-file-2 of-the-site-3 in-a-url-4 in-the-setup-5 password=printed-6"

    assert without_secrets([Check("x", False, text)], site)[0].detail == "hsn0 *** *** *** *** *** password=***"


def test_a_site_that_wants_an_account_gets_the_users_own_listed(monkeypatch, tmp_path):
    # ESLURM_INVALID_ACCOUNT, in Slurm's src/common/slurm_errno.c. The test cluster keeps no accounts.
    refusal = "Batch job submission failed: Invalid account or account/partition combination specified"
    programs = {"sbatch": f"echo 'sbatch: error: {refusal}' >&2; exit 1", "sacctmgr": "echo a; echo b; echo a"}
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(RunpackError, match=r"doctor --job -A NAME\. Yours: a, b\."):
        queued.try_request({"job-name": "x"}, tmp_path)


def test_a_job_sent_to_another_cluster_gives_this_ones_site_no_partition_or_account():
    elsewhere = size.Size(Resources(nodes=2, gpus_per_node=1, sbatch=["--clusters=far"]), cluster_nodes=9)

    keys = offered(facts(ON_A100, {"SLURM_CLUSTER_NAME": "far", "SLURM_JOB_ACCOUNT": "abc"}), chosen=elsewhere)

    assert keys.keys() == {"nodes_see"}


def test_a_long_line_of_the_log_is_cut_only_after_its_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "0a1b2c3d4e" * 4)
    record = SimpleNamespace(failure=None, cause=None, state="failed", id="1", bundle="2")
    monkeypatch.setattr(trial_findings.causes, "advice", lambda _: "")
    trial = SimpleNamespace(run=SimpleNamespace(record=record), log=f"{'word ' * 53}{key}{' word' * 99}")

    [check] = without_secrets([trial_findings._failure("container", "a run", trial)], Site())

    assert key[:10] not in check.detail and len(check.detail.splitlines()[1]) == 302


def test_the_login_of_a_proxy_with_no_scheme_is_masked(monkeypatch):
    monkeypatch.setenv("https_proxy", "me:first-" + "word@proxy.invalid:3128")
    site = Site(setup=["export HTTP_PROXY=me:second-" + "word@proxy.invalid:3128"])

    [check] = without_secrets([Check("setup", False, "tried first-word and second-word")], site)

    assert check.detail == "tried *** and ***"
