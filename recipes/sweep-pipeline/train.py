"""Data-parallel training with gradient accumulation, on what preprocess.py wrote. Start it with torchrun."""

import argparse
import hashlib
import json
import os
import socket
from pathlib import Path

import torch
import torch.distributed as dist
from model import new_model
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True, help="examples a pass, on each rank")
    parser.add_argument("--accumulation", type=int, default=1, help="passes a step")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--out", type=Path, required=True)
    return parser.parse_args()


def train(model, arguments, device):
    data = json.loads(arguments.data.read_text())
    tokens, labels = torch.tensor(data["tokens"], device=device), torch.tensor(data["labels"], device=device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), lr=1e-2)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for step in range(1, arguments.steps + 1):
        total = torch.zeros((), device=device)
        optimizer.zero_grad()
        for chosen in torch.randint(len(labels), (arguments.accumulation, arguments.batch), generator=generator):
            loss = nn.functional.cross_entropy(parallel(tokens[chosen]), labels[chosen]) / arguments.accumulation
            loss.backward()
            total += loss.detach()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            dist.all_reduce(total)
            if dist.get_rank() == 0:
                say(f"step={step} loss={total / dist.get_world_size():.4f}")


def main():
    arguments = parse_arguments()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank = dist.get_rank()
    say(f"host={socket.gethostname()} rank={rank} world_size={dist.get_world_size()}")
    say(f"rank={rank} batch={arguments.batch} accumulation={arguments.accumulation}")

    model = new_model(arguments.width)
    train(model.to(device), arguments, device)

    weights = nn.utils.parameters_to_vector(model.cpu().parameters()).detach().numpy()
    say(f"rank={rank} weights={hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
    if rank == 0:
        torch.save(model.state_dict(), arguments.out)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
