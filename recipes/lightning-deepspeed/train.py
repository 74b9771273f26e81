"""Lightning with DeepSpeed ZeRO-2. A small network learns to add two digits."""

import argparse
import hashlib
import socket
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the lines of two ranks don't mix


class DeepSpeedOnCpus(DeepSpeedStrategy):
    """DeepSpeed runs on CPUs, but Lightning's strategy insists on CUDA. This leaves out its two checks."""

    @property
    def root_device(self):
        return torch.device("cpu", 0)  # DeepSpeed is handed its index, which a plain "cpu" lacks

    def setup_environment(self):
        DDPStrategy.setup_environment(self)

    def setup_distributed(self):
        self.set_world_ranks()
        self._init_deepspeed_distributed()


class Adder(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.layers = nn.Sequential(
            nn.Embedding(10, 32), nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 19)
        )

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.lr)

    def on_train_start(self):
        say(f"host={socket.gethostname()} rank={self.global_rank} world_size={self.trainer.world_size}")
        say(f"rank={self.global_rank} zero_stage={self.trainer.strategy.model.zero_optimization_stage()}")

    def training_step(self, batch, _index):
        digits, total = batch
        loss = nn.functional.cross_entropy(self.layers(digits), total)
        step = self.global_step + 1
        if step == 1 or step % 10 == 0:
            self.print(f"step={step} loss={self.all_gather(loss).mean():.4f}")
        return loss

    def on_train_end(self):
        weights = nn.utils.parameters_to_vector(self.parameters()).detach().cpu().numpy()
        say(f"rank={self.global_rank} weights={hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-nodes", type=int, default=1)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--precision", default="32-true")
    parser.add_argument("--micro-batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--out", type=Path, default=Path("outputs"))
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    digits = torch.randint(10, (100_000, 2))
    batches = DataLoader(TensorDataset(digits, digits.sum(dim=1)), batch_size=arguments.micro_batch)
    trainer = lightning.Trainer(
        # Both read their config from the file that PL_DEEPSPEED_CONFIG_PATH names.
        strategy=DeepSpeedStrategy() if torch.cuda.is_available() else DeepSpeedOnCpus(),
        num_nodes=arguments.num_nodes,
        devices=arguments.devices,
        precision=arguments.precision,
        max_steps=arguments.steps,
        default_root_dir=arguments.out,
        callbacks=[ModelCheckpoint(arguments.out / "checkpoints", filename="{step}")],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Adder(arguments.lr), batches)


if __name__ == "__main__":
    main()
