"""Lightning with no signal code of its own. The first attempt trains until it is requeued."""

import os
import time

import lightning
import torch

FIRST_ATTEMPT = "SLURM_RESTART_COUNT" not in os.environ


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self):
        print(f"starts at step {self.global_step}")
        self.first_step = self.global_step

    def training_step(self, batch, _index):
        if self.global_step == 3 and FIRST_ATTEMPT:
            print("has trained a little")
            time.sleep(1000)
        self.trainer.should_stop = not FIRST_ATTEMPT and self.global_step > self.first_step + 2
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=1000,
    default_root_dir=os.environ["RUNPACK_OUTPUT"],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(4000, 4), batch_size=2))
