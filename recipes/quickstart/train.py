"""Data-parallel training of a small classifier on three interleaved spirals. Start it with torchrun."""

import argparse
import hashlib
import json
import math
import os
import socket
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CLASSES = 3
REPORT_EVERY = 20


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--global-batch", type=int, default=256, help="examples a step, over all ranks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("outputs"))
    return parser.parse_args()


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


def join_ranks():
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is deterministic only with this
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def sum_over_ranks(tensor):
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total.item()


def spirals(count, generator):
    labels = torch.randint(CLASSES, (count,), generator=generator)
    radius = 0.2 + 1.8 * torch.rand(count, generator=generator)
    angle = 2 * math.pi * labels / CLASSES + 3 * radius + 0.25 * torch.randn(count, generator=generator)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels


def train(model, arguments, generator, device):
    """Every rank draws the same batch and takes its share, so the number of ranks changes only rounding."""
    rank, world_size = dist.get_rank(), dist.get_world_size()
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(parallel.parameters(), lr=arguments.lr)
    for step in range(1, arguments.steps + 1):
        batch = spirals(arguments.global_batch, generator)
        points, labels = (part[rank::world_size].to(device) for part in batch)
        share = nn.functional.cross_entropy(parallel(points), labels, reduction="sum") / arguments.global_batch
        optimizer.zero_grad()
        (share * world_size).backward()  # DistributedDataParallel averages the gradients of the ranks
        optimizer.step()
        if step == 1 or step % REPORT_EVERY == 0:
            loss = sum_over_ranks(share)
            if rank == 0:
                say(f"step={step} loss={loss:.6f}")


@torch.no_grad()
def evaluate(model, generator):
    points, labels = spirals(4096, generator)
    scores = model(points)
    return {
        "test_loss": nn.functional.cross_entropy(scores, labels).item(),
        "test_accuracy": (scores.argmax(dim=1) == labels).float().mean().item(),
    }


def weights_hash(model):
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]


def main():
    arguments = parse_arguments()
    device = join_ranks()
    rank = dist.get_rank()
    total = sum_over_ranks(torch.tensor(rank + 1, device=device))
    say(f"host={socket.gethostname()} rank={rank} world_size={dist.get_world_size()} all_reduce={total}")

    torch.use_deterministic_algorithms(True)
    torch.manual_seed(arguments.seed)
    generator = torch.Generator().manual_seed(arguments.seed)
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    train(model.to(device), arguments, generator, device)

    model.cpu()
    say(f"rank={rank} weights={weights_hash(model)}")
    if rank == 0:
        arguments.out.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), arguments.out / "model.pt")
        (arguments.out / "metrics.json").write_text(json.dumps(evaluate(model, generator), indent=2) + "\n")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
