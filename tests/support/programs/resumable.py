"""Data-parallel training that saves on a signal and goes on from its checkpoint.

It waits for the signal at step 10, so that a test decides when time runs out. At its end it trains once more
without a break, for comparison.
"""

import hashlib
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

signals = []
pid = os.getpid()


def on_signal(_number, _frame):
    signals.append(time.time())
    print(f"signal reached {'rank' if os.getpid() == pid else 'a data loader of'} {os.environ['RANK']}")


signal.signal(signal.SIGUSR1, on_signal)
dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), os.environ["RUNPACK_OUTPUT"] + "/checkpoint.pt"


def train(may_pause):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    moments = [torch.zeros_like(parameter) for parameter in model.parameters()]  # torch.optim takes seconds to start
    first = 0
    if may_pause and os.path.exists(checkpoint):
        first, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)

    batches = torch.randn(20, dist.get_world_size(), 8, 4)[first:, rank]
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1)
    for step, batch in enumerate(loader, start=first):
        if may_pause and step == 10 and not first:
            save_at_the_signal(step, model.state_dict(), moments)
        model.zero_grad()
        (model(batch)[:, 0] - batch.sum(1)).square().mean().backward()
        for parameter, moment in zip(model.parameters(), moments, strict=True):
            dist.all_reduce(parameter.grad)
            parameter.data -= 0.005 * moment.mul_(0.9).add_(parameter.grad)

    digest = hashlib.sha256(repr([parameter.tolist() for parameter in model.parameters()]).encode())
    print(f"world={dist.get_world_size()} first={first} weights={digest.hexdigest()[:16]}")


def save_at_the_signal(step, *state):
    print(f"rank {rank} waits at step {step}")
    while not signals:
        time.sleep(0.05)
    time.sleep(1)  # a second signal would arrive in this time
    if rank == 0:
        torch.save((step, *state), checkpoint)
    dist.barrier()
    sys.exit(0)


train(may_pause=True)
train(may_pause=False)
dist.destroy_process_group()
