"""Tensor, pipeline and data parallel training at once. A stack of residual blocks learns a fixed function."""

import argparse
import hashlib
import os
import socket
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH = 16
MICRO_BATCHES = 2


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


class Block(nn.Module):
    """One stage of the pipeline. Its hidden units are split over the tensor parallel group."""

    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 128, bias=False)
        self.down = nn.Linear(128, WIDTH, bias=False)

    def forward(self, values):
        return values + self.down(self.up(values).relu())


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensor-parallel", type=int, default=1)
    parser.add_argument("--pipeline-parallel", type=int, default=1)
    parser.add_argument("--global-batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("outputs"))
    return parser.parse_args()


def join_ranks(tensor_parallel, pipeline_parallel):
    """Tensor parallel ranks talk the most, so they are neighbours. Pipeline stages are the farthest apart."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    data_parallel = int(os.environ["WORLD_SIZE"]) // (tensor_parallel * pipeline_parallel)
    sizes = (pipeline_parallel, data_parallel, tensor_parallel)
    return device, init_device_mesh(device.type, sizes, mesh_dim_names=("pp", "dp", "tp"))


def average(tensor, mesh):
    dist.all_reduce(tensor, group=mesh.get_group())
    return tensor.div_(mesh.size())


def train(block, arguments, device, mesh):
    pipeline, replicas = mesh["pp"], mesh["dp"]
    stage = PipelineStage(block, pipeline.get_local_rank(), pipeline.size(), device, group=pipeline.get_group())
    schedule = ScheduleGPipe(stage, MICRO_BATCHES, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.Adam(block.parameters(), lr=1e-2)
    generator = torch.Generator().manual_seed(0)
    for step in range(1, arguments.steps + 1):
        batch = torch.randn(arguments.global_batch, WIDTH, generator=generator)
        inputs = batch.chunk(replicas.size())[replicas.get_local_rank()].to(device)
        losses = []
        optimizer.zero_grad()
        schedule.step(*[inputs] * stage.is_first, target=inputs.flip(1).abs(), losses=losses)
        with torch.no_grad():
            for parameter in block.parameters():
                average(parameter.grad.to_local(), replicas)
        optimizer.step()
        if stage.is_last and (step == 1 or step % 10 == 0):
            loss = average(torch.stack(losses).detach().mean(), replicas)
            if dist.get_rank() == dist.get_world_size() - 1:
                say(f"step={step} loss={loss:.4f}")


def main():
    arguments = parse_arguments()
    device, mesh = join_ranks(arguments.tensor_parallel, arguments.pipeline_parallel)
    rank, (stage, replica, part) = dist.get_rank(), mesh.get_coordinate()
    say(f"host={socket.gethostname()} rank={rank} world_size={dist.get_world_size()}")

    torch.manual_seed(stage)
    block = parallelize_module(Block().to(device), mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    train(block, arguments, device, mesh)

    own = {name: weights.to_local().cpu() for name, weights in block.state_dict().items()}
    digest = hashlib.sha256(b"".join(weights.numpy().tobytes() for weights in own.values())).hexdigest()[:16]
    say(f"rank={rank} pp={stage} dp={replica} tp={part} weights={digest}")
    if replica == 0:
        arguments.out.mkdir(parents=True, exist_ok=True)
        torch.save(own, arguments.out / f"stage{stage}-part{part}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
