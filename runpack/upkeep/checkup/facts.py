"""Reads what job.sh printed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from runpack.agent import hostlist

JOB = ""  # in place of a node's name


class Facts:
    def __init__(self, text: str, token: str) -> None:
        self._rows: dict[tuple[str, str], list[str]] = defaultdict(list)
        for row in text.split("\n"):
            fields = row.partition(f"{token}\t")[2].split("\t", 2)
            if len(fields) == 3:
                self._rows[fields[0], fields[1]].append(fields[2])

    def all(self, node: str, key: str) -> list[str]:
        return self._rows.get((node, key), [])

    def one(self, node: str, key: str) -> str:
        return next(iter(self.all(node, key)), "")

    @property
    def allocated(self) -> list[str]:
        return hostlist.expand(names) if (names := self.one(JOB, "SLURM_JOB_NODELIST")) else []

    @property
    def nodes(self) -> list[str]:
        """Those that answered in full."""
        return [node for node in self.allocated if self.one(node, "finished")]

    def where(self, holds: Callable[[str], object]) -> list[str]:
        return [node for node in self.nodes if holds(node)]

    def told(self, describe: Callable[[str], str]) -> str:
        """One description if all nodes agree, and otherwise each with its nodes."""
        groups: dict[str, list[str]] = defaultdict(list)
        for node in self.nodes:
            groups[describe(node)].append(node)
        if len(groups) == 1:
            return next(iter(groups))
        return "; ".join(f"{', '.join(nodes)}: {text}" for text, nodes in groups.items())

    def agreed(self, describe: Callable[[str], str | None]) -> str | None:
        answers = set(map(describe, self.nodes))
        return answers.pop() if len(answers) == 1 else None
