"""Generates questions of the form "which is the largest of 3 9 4?", and writes them as tokens."""

import argparse
import json
import random
from pathlib import Path

DIGITS = 3


def questions(count, seed):
    generator = random.Random(seed)
    return [generator.choices(range(10), k=DIGITS) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    tokens = questions(arguments.examples, seed=0)
    arguments.out.write_text(json.dumps({"tokens": tokens, "labels": [max(digits) for digits in tokens]}))


if __name__ == "__main__":
    main()
