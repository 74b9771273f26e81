"""Who listens on a port of this node. It is read from the kernel, so no server gets a connection to puzzle over."""

from __future__ import annotations

import contextlib
import ipaddress
import struct

ANYWHERE = "0.0.0.0"
_LISTENING = "0A"


def addresses_on(port: int) -> list[str]:
    """The addresses at which something listens on this TCP port, those of IPv4 first."""
    found = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            for fields in (row.split(None, 4) for row in rows):
                if fields[3] == _LISTENING and fields[1].endswith(f":{port:04X}"):
                    found.append(_address(fields[1].partition(":")[0]))
    return sorted(set(found), key=lambda address: (":" in address, address))


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _address(digits: str) -> str:
    """The kernel prints each 32 bits as a number of this machine's byte order."""
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return ANYWHERE if address.is_unspecified else str(getattr(address, "ipv4_mapped", None) or address)
