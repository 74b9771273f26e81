"""Asks for the limits of the user's accounts and of a job's QOS.

Unless the QOS has DenyOnLimit, Slurm takes a job that is over one, and leaves it pending for ever.
"""

from __future__ import annotations

import getpass
import re
from collections.abc import Iterable
from typing import NamedTuple

from runpack.schedulers.slurm_queue import ask, field, setting_in

_MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


class Limit(NamedTuple):
    """Each amount is 0 where it has no limit."""

    cpus: int
    memory: int
    gpus: int
    is_per_node: bool


def of_job(config: str, account: str | None, qos: str | None, of_partitions: Iterable[str]) -> list[Limit]:
    """`config` is from `scontrol show config`. With no `account`, the user's default counts, or else all."""
    if "limits" not in (setting_in(config, "AccountingStorageEnforce") or ""):
        return []
    cluster = setting_in(config, "ClusterName")
    mine = (f"user={getpass.getuser()}", f"cluster={cluster}")
    limits, names = [], set(of_partitions)
    associations = _table("assoc", "Account,DefaultQOS,QOS,MaxTRESPN,MaxTRES,GrpTRES", *mine)
    account = account or _default_among({name for name, *_ in associations})
    for name, default, allowed, *amounts in associations:
        if not account or name == account.lower():
            names.add((qos or default or ("normal" if "," in allowed else allowed)).lower())
            limits += _limits(amounts)
    for name, *amounts in _table("qos", "Name,MaxTRESPN,MaxTRES,MaxTRESPU,MaxTRESPA,GrpTRES"):
        limits += _limits(amounts) if name in names else []
    return limits


def _default_among(accounts: set[str]) -> str | None:
    rows = _table("user", "DefaultAccount", getpass.getuser()) if len(accounts) > 1 else []
    return next((name for (name,) in rows if name in accounts), None)


def _table(entity: str, columns: str, *conditions: str) -> list[list[str]]:
    answer = ask("sacctmgr", "--noheader", "--parsable2", "show", entity, *conditions, f"format={columns}") or ""
    return [line.split("|") for line in answer.splitlines() if line.count("|") == columns.count(",")]


def _limits(amounts: list[str]) -> list[Limit]:
    """The first column is the limit for each node."""
    return [_limit(text, is_per_node=not index) for index, text in enumerate(amounts) if text]


def _limit(text: str, is_per_node: bool) -> Limit:
    cpus, gpus = (int(field(rf"(?:^|,){name}=(\d+)", text) or 0) for name in ("cpu", "gres/gpu"))
    return Limit(cpus, megabytes(field(r"(?:^|,)mem=([^,]+)", text) or ""), gpus, is_per_node)


def megabytes(size: str) -> int:
    """Of a size such as `4G`, or 0 if it is none."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)B?", size.upper(), re.ASCII)
    return int(float(found[1]) * _MEGABYTES[found[2]]) if found else 0
