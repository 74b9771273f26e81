"""The network's variables on this node, as job/plan/network.sh has noted them on the host."""

from __future__ import annotations

import os
import re
import sys
from typing import Mapping

from .. import layout
from ..job import is_first_to, publish
from ..task_group import JobSpec
from . import names, plugins

REPORT = "node.network"


class NodeNetwork:
    def __init__(self, job: JobSpec) -> None:
        self._of_files, self._of_job = _pairs("conf"), _pairs("variables")
        self._files = {path: f"{layout.NETWORK}/{copy}" for path, copy in _pairs("files").items()}
        self._plugins = plugins.provide(job, [plugins.Library(*row) for row in _rows("libraries", 4)])

    def variables(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """To go below the `chosen` ones, which are the recipe's and the site's."""
        in_own_file = _names_in(chosen.get("NCCL_CONF_FILE", ""))
        env = {name: value for name, value in self._of_files.items() if name not in in_own_file}
        if any(os.path.basename(path).startswith("libfabric.so") for path in self._plugins.taken):
            env[names.PROVIDERS] = plugins.FOLDER  # frozen providers are another libfabric's
        return {**env, **self._of_job}

    def search_path(self, of_image: str) -> dict[str, str]:
        """The plug-ins come first, since the image may have those of the machine where it was built."""
        ours = self._plugins.search_path
        return {"LD_LIBRARY_PATH": ":".join(filter(None, [ours[0], of_image, *ours[1:]]))} if ours else {}

    def relocated(self, env: Mapping[str, str]) -> dict[str, str]:
        """Those of `env` that name the host's files, with the places of their copies."""
        moved = {path: f"{plugins.FOLDER}/{name}" for path, name in self._plugins.names.items()}
        providers = {os.path.dirname(path): plugins.FOLDER for path in moved if path.endswith("-fi.so")}
        changed = {}
        for name, value in env.items():
            if re.fullmatch(names.NAMES_A_PLUGIN, name):
                changed[name] = ",".join(moved.get(part, part) for part in value.split(","))
            elif re.fullmatch(names.NAMES_A_FILE, name):
                changed[name] = self._files.get(value, value)
            elif name == names.PROVIDERS:
                changed[name] = ":".join(dict.fromkeys(providers.get(p.rstrip("/"), p) for p in value.split(":")))
        return changed

    def report(self, has_gpus: bool) -> None:
        """For the record, and the log."""
        variables = {**self._of_files, **self._of_job}
        if variables or self._plugins.taken:
            publish(REPORT, {"variables": variables, "libraries": self._plugins.taken})
        if has_gpus and self._plugins.problems and is_first_to("tell-of-plugins"):
            for problem in self._plugins.problems:
                print(f"runpack: warning: {problem}. Load one that fits it, or build here.", file=sys.stderr)


def _rows(name: str, width: int) -> list[tuple[str, ...]]:
    try:
        with open(f"{layout.NETWORK}/{name}", "rb") as file:
            words = os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []
    return list(zip(*[iter(words)] * width))


def _names_in(conf: str) -> set[str]:
    try:
        with open(conf, errors="replace") as file:
            return {line.partition("=")[0] for line in file}
    except OSError:
        return set()


def _pairs(name: str) -> dict[str, str]:
    return {row[0]: row[1] for row in _rows(name, 2)}
