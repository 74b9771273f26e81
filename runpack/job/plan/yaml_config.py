"""Writes the data of a config as YAML."""

from __future__ import annotations

from typing import Any

import yaml

from runpack.recipe.placeholders import Nothing
from runpack.recipe.values import Bare, plain


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Bare) and isinstance(data, str):  # `no` is for the file's own reader to judge
            return yaml.ScalarNode(self.resolve(yaml.ScalarNode, str(data), (True, False)), str(data))  # type: ignore[no-untyped-call, unused-ignore]
        data = str(data) if isinstance(data, Nothing) else data
        return super().represent_data(plain(data) if isinstance(data, Bare) else data)
