"""Writes data/SUBSET/SPLIT/NN.jsonl: points of a smooth surface, each subset from its own strip."""

import json
import math
import random
from pathlib import Path

SUBSETS = {"west": (-2, 0), "east": (0, 2)}
SHARDS = {"train": 3, "validation": 1}


def main():
    generator = random.Random(0)
    for subset, strip in SUBSETS.items():
        for split, count in SHARDS.items():
            folder = Path("data", subset, split)
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                points = [(generator.uniform(*strip), generator.uniform(-2, 2)) for _ in range(512)]
                lines = [json.dumps({"point": [x, y], "height": math.sin(x) + y / 2}) + "\n" for x, y in points]
                (folder / f"{number:02}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
