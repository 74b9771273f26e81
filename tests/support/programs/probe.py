"""Prints one line of JSON: what this process was given, and the sum of rank + 1 over all ranks."""

import json
import os
import socket
import sys
import time


def all_reduce(value, rank, world_size):
    place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        with socket.create_server(("", place[1])) as server:
            peers = [server.accept()[0] for _ in range(world_size - 1)]
        total = value + sum(int(peer.recv(16)) for peer in peers)
        for peer in peers:
            peer.sendall(b"%d" % total)
        return total
    for _ in range(1200):
        try:
            link = socket.create_connection(place)
        except ConnectionRefusedError:
            time.sleep(0.05)
        else:
            link.sendall(b"%d" % value)
            return int(link.recv(16))
    raise TimeoutError(place)


rank = int(os.environ.get("RANK") or os.environ.get("NODE_RANK") or 0)
size = int(os.environ["WORLD_SIZE" if "RANK" in os.environ else "NNODES"])
seen = {
    "rank": rank,
    "host": socket.gethostname(),
    "argv": sys.argv[1:],
    "env": dict(os.environ),
    "cwd": os.getcwd(),
    # torchrun holds the port itself.
    "sum": None if "TORCHELASTIC_RUN_ID" in os.environ else all_reduce(rank + 1, rank, size),
}
with open(f"{os.environ['RUNPACK_OUTPUT']}/probe-{os.environ['RUNPACK_STEP']}-{rank}.json", "w") as file:
    json.dump(seen, file)
print(f"probe: rank {rank} of {size} on {seen['host']}")
