"""Asks Slurm what a GPU job should have where it names no CPUs or no memory, and whether it would take that."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runpack.base import process
from runpack.base.errors import ToolError
from runpack.base.report import Reporter, counted
from runpack.recipe import counts
from runpack.recipe.sbatch import Options
from runpack.schedulers import slurm_limits
from runpack.schedulers.fair_share import FairShare, leaves_open
from runpack.schedulers.slurm_client import TIMEOUT, addressed_to, as_words, ask, config_of, refusal_in
from runpack.schedulers.slurm_limits import Limit
from runpack.schedulers.slurm_partitions import Partition, nodes_in, partitions_in

_FROM_THE_SHELL = ("partition", "constraint", "account", "qos")
_ABOUT_THE_START = ("hold", "begin", "dependency", "kill-on-invalid-dep")
_WITHOUT = "the job's CPUs and memory are left to the cluster, which may give it one CPU"
_OVER_BILLING = "it is over a limit on billing"  # which a trial does not look at
_WAY_ROUND = "Name what the site allows with --cpus-per-node and --mem."


class Trial(NamedTuple):
    """What `sbatch --test-only` says. It goes through the site's submit filters, and queues nothing."""

    refusal: str = ""
    cpus: int = 0
    partition: str = ""


def find(wishes: Options, srun_options: Sequence[str], env: Mapping[str, str], reporter: Reporter) -> Options:
    """The options to add. `env` is what sbatch will have."""
    if not leaves_open(wishes):
        return {}
    cluster = wishes.get("clusters")
    if cluster and ("," in cluster or cluster == "all"):
        reporter.warn(f"{_WITHOUT}, as it may go to any of several clusters. {_WAY_ROUND}")
        return {}
    if not (config := config_of(cluster)):
        return {}
    plain = _try(wishes, env)
    threads = {} if wishes.keys() & {"hint", "threads-per-core"} else _threads_of_steps(srun_options)
    share = _share(_of_shell(env) | threads | wishes, config, plain, reporter)
    if not share.places:
        if not plain.refusal:  # or sbatch will say what is wrong
            reporter.warn(f"{_WITHOUT}, as Slurm shows no node with those GPUs. {_WAY_ROUND}")
        return {}
    first_refusal = ""
    for options in _candidates(share, threads):
        refusal = _OVER_BILLING if share.is_billed_too_much(options) else _try(wishes | options, env).refusal
        if refusal in ("", plain.refusal):  # the same one has another cause, such as drained nodes, which may pass
            reporter.note(_described(options, wishes, is_whole=not first_refusal))
            return options
        first_refusal = first_refusal or refusal
    if first_refusal:
        reporter.warn(f"{_WITHOUT}, as Slurm refuses its GPUs' share ({first_refusal}). {_WAY_ROUND}")
    return {}


def limits_on(wishes: Options, env: Mapping[str, str]) -> list[Limit]:
    """Those of its account and its QOS, as far as they can be read."""
    wishes, config = _of_shell(env) | wishes, config_of(wishes.get("clusters"))
    return _limits(wishes, config, _partitions(wishes, config, Trial())) or []


def _of_shell(env: Mapping[str, str]) -> Options:
    return {key: value for key in _FROM_THE_SHELL if (value := env.get(f"SBATCH_{key.upper()}"))}


def _show(what: str, wishes: Options) -> str:
    return ask("scontrol", *addressed_to(wishes.get("clusters")), "--all", "--oneliner", "show", what) or ""


def _partitions(wishes: Options, config: str, plain: Trial) -> list[Partition]:
    known = partitions_in(_show("partitions", wishes), config)
    names = list(filter(None, (wishes.get("partition") or "").split(",")))
    if plain.partition and plain.partition not in names:  # a submit filter may choose it, by the GPUs
        names = [plain.partition]
    return [found for found in known if (found.name in names if names else found.is_default)]


def _limits(wishes: Options, config: str, partitions: Sequence[Partition]) -> list[Limit] | None:
    return slurm_limits.of_job(config, wishes.get("account"), wishes.get("qos"), {p.name: p.qos for p in partitions})


def _share(wishes: Options, config: str, plain: Trial, reporter: Reporter) -> FairShare:
    partitions, nodes = _partitions(wishes, config, plain), nodes_in(_show("nodes", wishes))
    if (limits := _limits(wishes, config, partitions)) is None:
        reporter.warn(f"sacctmgr does not answer, so the job may ask for more than your account allows. {_WAY_ROUND}")
    return FairShare(wishes, partitions, nodes, limits or (), plain.cpus // counts.of_job(wishes).nodes)


def _candidates(share: FairShare, threads: Options) -> Iterator[Options]:
    """The share, and then ever less. Some sites take no --mem at all, and some only so many CPUs a GPU."""
    most = share.cpus_per_task() or 0
    whole = share.memory(most or None)
    for halvings in range(most.bit_length() - 1):
        cpus: Options = {"cpus-per-task": str(most >> halvings), **threads}
        if whole:
            yield cpus | {"mem": f"{max(whole >> halvings, 1)}M"}
        yield cpus
    if memory := share.memory(None):
        for part in (1, 2, 4, 8):
            yield {"mem": f"{max(memory // part, 1)}M"}


def _threads_of_steps(srun_options: Sequence[str]) -> Options:
    """A step that takes one thread of each core finds its CPUs only in a job that was counted in the same way."""
    return dict(re.findall(r"--(hint|threads-per-core)[= ](\w+)", " ".join(srun_options))[-1:])


def _try(options: Options, env: Mapping[str, str]) -> Trial:
    words = as_words({name: value for name, value in options.items() if name not in _ABOUT_THE_START})
    try:
        done = process.run(["sbatch", "--test-only", *words, "--wrap=true"], env=env, check=False, timeout=TIMEOUT)
    except ToolError as error:
        return Trial(error.message)
    said = os.fsdecode(done.stderr + done.stdout)
    if done.code:
        return Trial(refusal_in(said) or f"status {done.code}")
    found = re.search(r" using (\d+) processors on nodes \S+ in partition (\S+)", said)
    return Trial(cpus=int(found[1]), partition=found[2]) if found else Trial()


def _described(options: Options, wishes: Options, is_whole: bool) -> str:
    job, amounts, flags = counts.of_job(wishes | options), [], []
    if "cpus-per-task" in options:
        amounts.append(counted((job.cpus_per_task or 1) * job.tasks_per_node, "CPU"))
        flags.append("--cpus-per-node")
    if memory := options.get("mem"):
        amounts.append(f"{memory} of memory")
        flags.append("--mem")
    share = f"{'the' if is_whole else 'what Slurm allows of the'} share of {counted(job.gpus_per_node or 0, 'GPU')}"
    return f"Asking for {' and '.join(amounts)} a node, {share}. To choose: {', '.join(flags)}"
