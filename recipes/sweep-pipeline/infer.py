"""Answers 500 new questions, with trained weights or without."""

import argparse
import json
from pathlib import Path

import torch
from model import new_model
from preprocess import questions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--answers", type=Path, required=True)
    arguments = parser.parse_args()

    model = new_model(arguments.width)
    if arguments.weights:
        model.load_state_dict(torch.load(arguments.weights))
    asked = questions(500, seed=1)
    pairs = list(zip(asked, model(torch.tensor(asked)).argmax(dim=1).tolist(), strict=True))
    lines = [json.dumps({"question": digits, "answer": answer}) + "\n" for digits, answer in pairs]
    arguments.answers.write_text("".join(lines))
    print(f"accuracy={sum(answer == max(digits) for digits, answer in pairs) / len(pairs):.3f}")


if __name__ == "__main__":
    main()
