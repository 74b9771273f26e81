"""loader.py KIND FILES: for each line of input, loads 500 files at random and prints the CPU seconds that took."""

import json
import random
import sys
import time


def read(name):
    with open(name, "rb") as file:
        return file.read()


LOADERS = {"bytes": read, "json": lambda name: json.loads(read(name))}
load, files = LOADERS[sys.argv[1]], int(sys.argv[2])
for line in sys.stdin:
    names = [f"data/{number % 100}/{number}.json" for number in random.Random(line).sample(range(files), 500)]
    began = time.process_time()
    for name in names:
        load(name)
    print(time.process_time() - began, flush=True)
