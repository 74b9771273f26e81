"""Asks for the limits of the user's accounts and of a job's QOS.

Unless the QOS has DenyOnLimit, Slurm takes a job that is over one, and leaves it pending for ever.
"""

from __future__ import annotations

import getpass
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from runpack.schedulers.slurm_client import ask, field, setting_in

MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}
_OF_ACCOUNTS = ("GrpTRES", "GrpTRESRunMins")  # a user's association shows those for one job that it inherits
_OF_ASSOCIATIONS = ("MaxTRESPN", "MaxTRES", "MaxTRESMins", *_OF_ACCOUNTS)
_OF_QOS = (*_OF_ASSOCIATIONS, "MaxTRESPU", "MaxTRESPA")
_Row = dict[str, str]


class Limit(NamedTuple):
    """Each amount is 0 where it has no limit."""

    cpus: int
    memory: int
    gpus: int
    billing: int
    is_per_node: bool = False
    is_in_minutes: bool = False

    def for_job_of(self, minutes: int) -> Limit:
        """What a job of that length can have at once. Slurm fits one with no length, given as 0, to the limit."""
        if not self.is_in_minutes:
            return self
        cpus, memory, gpus, billing = (max(amount // minutes, 1) if amount and minutes else 0 for amount in self[:4])
        return Limit(cpus, memory, gpus, billing)


def of_job(config: str, account: str | None, qos: str | None, of_partitions: Iterable[str]) -> list[Limit]:
    """`config` is from `scontrol show config`. With no `account`, the user's default counts, or else all."""
    if "limits" not in (setting_in(config, "AccountingStorageEnforce") or ""):
        return []
    here = f"cluster={setting_in(config, 'ClusterName')}"
    associations = _table(
        "assoc", ("Account", "DefaultQOS", "QOS", *_OF_ASSOCIATIONS), f"user={getpass.getuser()}", here
    )
    account = account or _default_among({row["Account"] for row in associations}, here)
    associations = [row for row in associations if not account or row["Account"] == account.lower()]
    names = {*of_partitions, *((qos or _usual_qos(row)).lower() for row in associations)}
    accounts = _with_parents({row["Account"] for row in associations}, here)
    qualities = (row for row in _table("qos", ("Name", *_OF_QOS)) if row["Name"] in names)
    rows = (*associations, *accounts, *qualities)
    return [_limit(column, row[column]) for row in rows for column in _OF_QOS if row.get(column)]


def _default_among(accounts: set[str], here: str) -> str | None:
    rows = _table("user", ("DefaultAccount",), getpass.getuser(), here) if len(accounts) > 1 else []
    return next((row["DefaultAccount"] for row in rows if row["DefaultAccount"] in accounts), None)


def _usual_qos(association: _Row) -> str:
    return association["DefaultQOS"] or ("normal" if "," in association["QOS"] else association["QOS"])


def _with_parents(names: set[str], here: str) -> Iterator[_Row]:
    """These accounts and all above them. An association with no user is the account's own."""
    rows = _table("assoc", ("Account", "ParentName", *_OF_ACCOUNTS), "user=", here)
    accounts = {row["Account"]: row for row in rows}
    for name in names:
        while row := accounts.pop(name, None):
            yield row
            name = row["ParentName"]


def _table(entity: str, columns: Sequence[str], *conditions: str) -> list[_Row]:
    answer = ask("sacctmgr", "--noheader", "--parsable2", "show", entity, *conditions, f"format={','.join(columns)}")
    rows = (line.split("|") for line in (answer or "").splitlines())
    return [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]


def _limit(column: str, text: str) -> Limit:
    cpus, gpus, billing = (int(field(rf"(?:^|,){name}=(\d+)", text) or 0) for name in ("cpu", "gres/gpu", "billing"))
    memory = megabytes(field(r"(?:^|,)mem=([^,]+)", text) or "")
    return Limit(cpus, memory, gpus, billing, is_per_node=column.endswith("PN"), is_in_minutes=column.endswith("Mins"))


def megabytes(size: str) -> int:
    """Of a size such as `4G`, or 0 if it is none."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)B?", size.upper(), re.ASCII)
    return int(float(found[1]) * MEGABYTES[found[2]]) if found else 0
