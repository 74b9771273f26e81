"""loader.py KIND FILES LOADS: prints the CPU microseconds that a load takes, and those that the watcher adds.

Two processes differ by more than the watcher costs. So this one opens its files by turns through the
watcher's `open` and through glibc's own.
"""

import ctypes
import json
import random
import sys
import time

BATCH = 50
decode = {"bytes": len, "json": json.loads}[sys.argv[1]]
files, loads = map(int, sys.argv[2:])


def load(name):
    with open(name, "rb") as file:
        decode(file.read())


def load_through(library):
    def load(name):
        descriptor = library.open64(name, 0)
        with open(descriptor, "rb", closefd=False) as file:
            decode(file.read())
        library.close(descriptor)

    return load


watched, unwatched = load_through(ctypes.CDLL(None)), load_through(ctypes.CDLL("libc.so.6"))
seconds = dict.fromkeys([watched, unwatched, load], 0.0)
for ways in [[watched, unwatched]] * (loads // BATCH) + [[load]] * (loads // BATCH // 10):
    for way in random.sample(ways, len(ways)):
        names = [b"data/%d/%d.json" % (number % 100, number) for number in random.sample(range(files), BATCH)]
        began = time.process_time()
        for name in names:
            way(name)
        seconds[way] += time.process_time() - began
print(seconds[load] * 10 / loads * 1e6, (seconds[watched] - seconds[unwatched]) / loads * 1e6)
