"""The name of an image in a registry, less its tag."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

HUB, HUB_API = "docker.io", "index.docker.io"  # where a name with no host is
RUNTIME_PREFIXES = ("APPTAINER_", "SINGULARITY_")


@dataclass(frozen=True)
class Repository:
    host: str
    name: str
    is_insecure: bool = False  # registries.conf allows plain HTTP

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"

    @property
    def api_host(self) -> str:
        return HUB_API if self.host == HUB else self.host

    @property
    def schemes(self) -> list[str]:
        """Those to try, in order."""
        is_loopback = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host)
        asked = (os.environ.get(prefix + name, "") for prefix in RUNTIME_PREFIXES for name in ("NOHTTPS", "NO_HTTPS"))
        allows_http = self.is_insecure or is_loopback or any(value.lower() in ("1", "true") for value in asked)
        return ["https", "http"] if allows_http else ["https"]
