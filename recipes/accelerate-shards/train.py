"""Accelerate over a list of shards. It stops after --steps or --seconds, whichever comes first, and saves."""

import argparse
import hashlib
import itertools
import json
import socket
import time
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-shards", type=Path, nargs="+", required=True)
    parser.add_argument("--validation-shards", type=Path, nargs="+", required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--out", type=Path, default=Path("outputs"))
    return parser.parse_args()


def read(shards):
    rows = [json.loads(line) for shard in shards for line in shard.read_text().splitlines()]
    return torch.tensor([row["point"] for row in rows]), torch.tensor([[row["height"]] for row in rows])


def train(accelerator, model, optimizer, batches, arguments):
    deadline = time.monotonic() + arguments.seconds
    for step, (points, heights) in enumerate(itertools.chain.from_iterable(itertools.repeat(batches)), start=1):
        loss = nn.functional.mse_loss(model(points), heights)
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        if time.monotonic() > deadline:
            accelerator.set_trigger()
        out_of_time = accelerator.check_trigger()  # true on all ranks at once, or the others would wait for ever
        is_last = out_of_time or step == arguments.steps
        if step == 1 or step % 100 == 0 or is_last:
            mean = accelerator.reduce(loss.detach(), "mean")
            if accelerator.is_main_process:
                say(f"step={step} loss={mean:.4f}")
        if is_last:
            say(f"rank={accelerator.process_index} stopped_at={step} out_of={'time' if out_of_time else 'steps'}")
            return


def main():
    arguments = parse_arguments()
    accelerator = Accelerator()
    rank = accelerator.process_index
    say(f"host={socket.gethostname()} rank={rank} world_size={accelerator.num_processes}")
    say(f"rank={rank} train_shards={len(arguments.train_shards)} seconds={arguments.seconds:g}")

    set_seed(0)
    model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    batches = DataLoader(TensorDataset(*read(arguments.train_shards)), batch_size=32, shuffle=True)
    train(accelerator, *accelerator.prepare(model, optimizer, batches), arguments)
    accelerator.save_state(arguments.out / "checkpoint")

    points, heights = (part.to(accelerator.device) for part in read(arguments.validation_shards))
    with torch.no_grad():
        loss = nn.functional.mse_loss(model(points), heights)
        weights = nn.utils.parameters_to_vector(model.parameters()).cpu().numpy()
    say(f"rank={rank} validation_loss={loss:.4f} weights={hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
    accelerator.free_memory()  # a wrapped model that outlives its Gloo group can deadlock as it is freed
    accelerator.end_training()


if __name__ == "__main__":
    main()
