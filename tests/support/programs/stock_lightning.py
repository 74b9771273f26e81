"""Lightning with its default logger, progress bar and checkpoints."""

import os

import lightning
import torch

if os.environ.get("SEED"):
    lightning.seed_everything(int(os.environ["SEED"]))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def loss(self, batch, name):
        loss = (self.layer(batch)[:, 0] - batch.sum(1)).square().mean()
        self.log(name, loss, prog_bar=True)
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train_loss")

    def validation_step(self, batch):
        self.loss(batch, "val_loss")

    def test_step(self, batch):
        self.loss(batch, "test_loss")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


model, batches = Model(), torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=8)
trainer = lightning.Trainer(max_epochs=2, max_time="00:01:00:00", log_every_n_steps=2)
trainer.fit(model, batches, batches)
trainer.test(model, batches)
