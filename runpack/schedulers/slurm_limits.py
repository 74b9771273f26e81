"""Asks for the limits of the user's accounts and of a job's QOS.

Unless the QOS has DenyOnLimit, Slurm takes a job that is over one, and leaves it pending for ever.
"""

from __future__ import annotations

import getpass
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runpack.base.errors import ToolError
from runpack.recipe.sbatch import seconds_in
from runpack.schedulers.slurm_client import call, field, setting_in

MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}
_OF_ACCOUNTS = ("GrpTRES", "GrpTRESRunMins")  # a user's association shows those for one job that it inherits
_OF_ASSOCIATIONS = ("MaxWall", "MaxTRESPN", "MaxTRES", "MaxTRESMins", *_OF_ACCOUNTS)
_OF_QOS = (*_OF_ASSOCIATIONS, "MaxTRESPU", "MaxTRESPA")
_Row = dict[str, str]


class Limit(NamedTuple):
    """Each amount is 0 where it has no limit."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    billing: int = 0
    nodes: int = 0
    seconds: int = 0
    is_per_node: bool = False
    is_in_minutes: bool = False

    def for_job_of(self, minutes: int) -> Limit:
        """What a job of that length can have at once. Slurm fits one with no length, given as 0, to the limit."""
        if not self.is_in_minutes:
            return self
        return self._times(1 / minutes)._replace(is_in_minutes=False) if minutes else Limit()

    def _times(self, factor: float) -> Limit:
        cpus, memory, gpus, billing, nodes = (n and max(int(round(n * factor, 6)), 1) for n in self[:5])
        return self._replace(cpus=cpus, memory=memory, gpus=gpus, billing=billing, nodes=nodes)


def of_job(config: str, account: str | None, qos: str | None, partitions: Mapping[str, str]) -> list[Limit] | None:
    """None if the database does not answer. With no `account`, the user's default counts, or else all.

    `config` is from `scontrol show config`, and `partitions` has the QOS of each one that the job may run in.
    """
    if "limits" not in (setting_in(config, "AccountingStorageEnforce") or ""):
        return []
    here = f"cluster={setting_in(config, 'ClusterName')}"
    try:
        associations = _associations(account, partitions, here)
        accounts = list(_with_parents({row["Account"] for row in associations}, here))
        known = {row["Name"]: row for row in _table("qos", ("Name", "LimitFactor", *_OF_QOS))}
    except ToolError:
        return None
    names = {(qos or _usual_qos(row)).lower() for row in associations}
    factor = min((float(known[n]["LimitFactor"] or 0) or 1 for n in names if n in known), default=1)
    scaled = (limit if limit.is_in_minutes else limit._times(factor) for limit in _limits([*associations, *accounts]))
    return [*scaled, *_limits(known[name] for name in {*names, *partitions.values()} if name in known)]


def _associations(account: str | None, partitions: Collection[str], here: str) -> list[_Row]:
    columns = ("Account", "Partition", "DefaultQOS", "QOS", *_OF_ASSOCIATIONS)
    rows = _table("assoc", columns, f"user={getpass.getuser()}", here)
    account = account or _default_among({row["Account"] for row in rows}, here)
    rows = [row for row in rows if not account or row["Account"] == account.lower()]
    return [row for row in rows if row["Partition"] in ("", *map(str.lower, partitions))]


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
    answer = call("sacctmgr", "--noheader", "--parsable2", "show", entity, *conditions, f"format={','.join(columns)}")
    rows = (line.split("|") for line in answer.splitlines())
    return [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]


def _limits(rows: Iterable[_Row]) -> Iterator[Limit]:
    return (_limit(column, row[column]) for row in rows for column in _OF_QOS if row.get(column))


def _limit(column: str, text: str) -> Limit:
    if column == "MaxWall":
        return Limit(seconds=seconds(text))
    names = ("cpu", "gres/gpu", "billing", "node")
    cpus, gpus, billing, nodes = (int(field(rf"(?:^|,){name}=(\d+)", text) or 0) for name in names)
    memory = megabytes(field(r"(?:^|,)mem=([^,]+)", text) or "")
    is_per_node, is_in_minutes = column.endswith("PN"), column.endswith("Mins")
    return Limit(cpus, memory, gpus, billing, nodes, is_per_node=is_per_node, is_in_minutes=is_in_minutes)


def seconds(time: str) -> int:
    """Of a time such as `1-12:00:00`, or 0 if it is none."""
    return seconds_in(field(r"^(\d[\d:-]*)$", time) or "0") or 0


def megabytes(size: str) -> int:
    """Of a size such as `4G`, or 0 if it is none."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)B?", size.upper(), re.ASCII)
    return int(float(found[1]) * MEGABYTES[found[2]]) if found else 0
